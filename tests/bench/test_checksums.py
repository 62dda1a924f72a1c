"""A workload that computes something else on the pool must fail the benchmark. A script stands in for it."""

import json
import subprocess
from pathlib import Path

import pytest
from suite import command, machine, workloads


@pytest.mark.parametrize(
    ("checksum", "status"),
    [("7", 0), ("7${LD_PRELOAD:+1}", 1), ("$$", 1)],
    ids=["the same", "differs under the preload", "differs between runs"],
)
def test_exit_status(checksum: str, status: int, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    program, figures = tmp_path / "pinned_loop", tmp_path / "results.json"
    program.write_text(f"#!/bin/sh\necho checksum {checksum} seconds 1\n")
    program.chmod(0o755)
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", tmp_path / "libcudapool_preload.so"], check=True)
    monkeypatch.setattr(machine, "use_gpu", lambda: "no GPU")
    monkeypatch.setattr(workloads, "BUILD", tmp_path)
    monkeypatch.setattr(command, "BUILD", tmp_path)
    monkeypatch.setattr(command, "find_binaries", lambda: tmp_path)
    monkeypatch.setattr(command, "compile_all", lambda programs, *_: programs)
    monkeypatch.setattr("sys.argv", ["bench/run", "--only", "pinned", "--json", str(figures)])

    assert command.main() == status
    assert list(json.loads(figures.read_text())["failed"]) == (["pinned checksums"] if status else [])
