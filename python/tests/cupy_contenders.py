"""What a test of the CuPy plug-in can run on: CuPy's own pool, cudapool, or cudapool on the simulated driver."""

import os
import subprocess
import sys

import pytest

OWN = pytest.param("own", marks=pytest.mark.gpu)
PLUGGED_IN = [pytest.param("cudapool", marks=pytest.mark.gpu), "simulated"]


def run_python(program: str, **variables: str) -> str:
    """In a fresh process, which has the same CuPy as the test."""
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout
