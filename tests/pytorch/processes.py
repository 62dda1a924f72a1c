"""Runs a program in a Python of its own, since the choice of an allocator is for good."""

import os
import subprocess
import sys


def start(program, **variables):
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", program], env=os.environ | variables, stdout=pipe, stderr=pipe, text=True
    )


def run(program, **variables):
    process = start(program, **variables)
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return output.split(), errors
