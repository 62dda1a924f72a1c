"""Python frames in a trace, under the preload. PYTHONS may list further interpreters to try, as PATH lists folders."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from traced import frame, record

PROGRAM = Path(__file__).with_name("stack_programs.py")
CALL = frame("allocate", PROGRAM, "the call")


@pytest.fixture(scope="module", params=[sys.executable, *filter(None, os.environ.get("PYTHONS", "").split(":"))])
def stacks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stacks")
    options = ["-g", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread"]
    subprocess.run(["cc", *options, PROGRAM.with_name("extension.c"), "-o", folder / "extension.so"], check=True)
    return dict(record(folder / "t.csv", PROGRAM, folder / "extension.so", flags=["--simulate"], python=request.param))


def top(remark):
    return frame("<module>", PROGRAM, remark)


def test_each_frame_has_its_function_file_and_line(stacks):
    assert stacks[1] == f"{CALL} < {top('the top')}"
    assert stacks[2] == f"{CALL} < {frame('größe', PROGRAM, 'a generator')} < {top('a call from C')}"
    assert stacks[3] == f"{CALL} < {frame('__init__', PROGRAM, 'a constructor')} < {top('specialised')}"
    assert stacks[4] == f"{CALL} < {top('with the GIL')}"
    assert stacks[5].startswith(f"{CALL} < run (python3.")


def test_code_at_a_reused_address_is_not_mistaken(stacks):
    for line in range(1, 40):
        assert stacks[100 + line].startswith(f"{CALL} < <module> (cell{line}:{line}) < ")


def test_the_programs_native_frames_come_first(stacks):
    native, python = stacks[6].split(" < ")
    assert native.startswith("fill_cache (extension.c:") and python == top("an extension")


def test_a_thread_does_not_wait_for_the_gil(stacks):
    assert stacks[7].startswith("fill_cache (extension.c:") and ".py" not in stacks[7]


def test_a_backward_pass_whose_call_was_not_seen_follows_the_last_line(stacks):
    assert stacks[9] == f"[backward pass after] < {CALL} < {top('before a pass')}"
