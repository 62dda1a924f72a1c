"""Allocators take turns at each case, and one that fails does not stop the rest. Scripts stand in for them."""

from suite import turns
from suite.results import Results

HARNESS = """#!/bin/sh
echo ready
while read case; do
    echo "$(basename "$0") $case" >> "$(dirname "$0")/log"
    [ "$(basename "$0") $case" != "cub same-size" ] || { echo no memory >&2; exit 1; }
    echo '{"ns_per_pair": 1}'
done
"""


def test_turns(tmp_path, monkeypatch):
    for program in ("cudapool", "cub"):
        (tmp_path / program).write_text(HARNESS)
        (tmp_path / program).chmod(0o755)
    monkeypatch.setattr(turns, "BUILD", tmp_path)
    results = Results("no GPU", False)
    for repeat in range(2):
        list(turns.measure_repeat(repeat, ["cudapool", "cub"], {"same-size", "mixed"}, tmp_path, results))

    assert (tmp_path / "log").read_text().splitlines() == [
        *("cudapool same-size", "cub same-size", "cudapool mixed", "cub mixed"),
        *("cub same-size", "cudapool same-size", "cub mixed", "cudapool mixed"),
    ]
    assert results.failed == {"cub same-size": "exit status 1: no memory"}
    assert list(results.allocators["cub"]) == ["mixed"]
    assert len(results.repeats["cudapool"]["same-size"]) == 2
