"""Reports on a PyTorch program that leaks."""

import subprocess
import sys

import pytest
from traced import LEAKING_LOOP, check_the_leak_is_found, record, report

READ_SNAPSHOT = """
import pickle, sys
from torch.cuda import _memory_viz
snapshot = pickle.load(open(sys.argv[1], "rb"))
print(_memory_viz.segsum(snapshot), _memory_viz.trace(snapshot))
"""


@pytest.mark.parametrize("flags", [["--plug-ins"], []], ids=["plug-in", "preload"])
def test_the_first_growing_call_site_is_the_leaking_line(tmp_path, flags):
    check_the_leak_is_found(tmp_path / "trace.csv", flags)


def test_pytorchs_own_tools_read_the_snapshot(tmp_path):
    trace, snapshot = tmp_path / "trace.csv", tmp_path / "snapshot.pickle"
    # Under the preload, PyTorch's cache frees nothing.
    sizes = [size for size, _ in record(trace, LEAKING_LOOP, "5", "32")]
    report(trace, "--pytorch", snapshot)
    read = subprocess.run([sys.executable, "-c", READ_SNAPSHOT, snapshot], capture_output=True, text=True, check=True)
    assert f"total_allocated: {sum(sizes) / 2**20:.1f}MiB" in read.stdout
    assert read.stdout.count("cudaMalloc(") == len(sizes)
