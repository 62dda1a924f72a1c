"""A partial run replaces the cases that it measured, and every table keeps the name of its own machine."""

from suite.merging import merge, read_tables
from suite.results import Results
from suite.tables import document


def run(machine: str, time: int, cases: list[str], workloads: list[str]) -> str:
    results = Results(machine, False, seconds={name: {"plain": [time]} for name in workloads})
    for case in cases:
        results.add("cudapool", case, {"ns_per_pair": time})
    return document(results)


def test_no_table_mixes_runs() -> None:
    old = run("old card", 1, ["mixed", "blocking"], ["thrust", "service"])
    new = run("new card", 2, ["blocking"], ["service"])
    merged = merge(old, new)
    assert read_tables(merged) == [
        ("Measured on: new card; one repeat.", [["workload, ms", "plain"], ["service", "2000.00"]]),
        ("Measured on: new card; one repeat.", [["ns per pair", "blocking"], ["cudapool", "2.0"]]),
        ("Measured on: old card; one repeat.", [["workload, ms", "plain"], ["thrust", "1000.00"]]),
        ("Measured on: old card; one repeat.", [["ns per pair", "mixed"], ["cudapool", "1.0"]]),
    ]
    assert merged.count("Measured on") == 2
    assert merge(merged, new) == merged
    assert merge(merged, old) == old
