"""Runs a Python program with its stacks traced, and reads the trace."""

import csv
import json
import subprocess
import sys
from pathlib import Path

from cudapool._paths import COMMAND

LEAKING_LOOP = Path(__file__).with_name("leaking_loop.py")


def record(trace, *arguments, flags=(), python=sys.executable):
    """Returns the stack of each allocation, by its size."""
    command = [COMMAND, "run", "--trace", trace, "--trace-stacks", *flags, "--", python, *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)
    assert ended.returncode == 0, ended.stderr
    with open(trace, newline="", encoding="utf-8") as file:
        return [(int(row["Size"]), row["Stack"]) for row in csv.DictReader(file) if row["Action"] == "allocate"]


def report(*arguments):
    return subprocess.run([COMMAND, "report", *arguments], capture_output=True, text=True, check=True).stdout


def frame(function, program, remark):
    """How a stack shows the line of `program` that ends in this comment."""
    lines = program.read_text(encoding="utf-8").splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"# {remark}"))
    return f"{function} ({program.name}:{number})"


def check_the_leak_is_found(trace, flags):
    steps, mib = 50, 4 if flags else 32
    stacks = [stack for _, stack in record(trace, LEAKING_LOOP, str(steps), str(mib), flags=flags)]
    leak = frame("remember", LEAKING_LOOP, "the leak")
    assert any(stack.startswith(f"{leak} < train (") for stack in stacks)
    if flags:
        passes = [stack for stack in stacks if stack.startswith("[backward pass")]
        assert len(passes) >= steps
        assert all(frame("train", LEAKING_LOOP, "the backward pass") in stack for stack in passes)

    first, *_ = json.loads(report(trace, "--json"))["budgets"][0]["growing"]
    assert first["call_site"] == leak
    assert 0.9 * steps * mib <= first["bytes"] >> 20 <= steps * mib
