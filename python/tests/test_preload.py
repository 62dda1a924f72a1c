"""Unmodified Python programs under the preload, on a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest
from cudapool._paths import COMMAND

pytestmark = pytest.mark.gpu


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("backing", ["auto", "pages"])
def test_torch_multiprocessing_shares_tensors(backing: str) -> None:
    program = [sys.executable, str(Path(__file__).with_name("share_tensors.py"))]
    command = [str(COMMAND), "run", "--stats", "--backing", backing, "--", *program]
    result = subprocess.run(command, capture_output=True, text=True, timeout=90, check=False)
    assert (result.returncode, result.stdout) == (0, "shared 100 tensors\n"), result.stderr
    assert "hit rate" in result.stderr
