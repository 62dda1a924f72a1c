"""Programs built against any earlier release of this SONAME must keep working."""

import re
import subprocess
from pathlib import Path

import pytest
from record import HEADER, header_facts, library_facts, present_facts, recorded_facts


def names(facts: set[str], kind: str) -> set[str]:
    return {fact.split()[1].rstrip(":") for fact in facts if fact.startswith(kind)}


def broken_by(pattern: str, replacement: str) -> set[str]:
    """The recorded facts that an edit of the header would break."""
    edited, edits = re.subn(pattern, replacement, HEADER.read_text())
    assert edits > 0
    return {fact for fact in recorded_facts() - header_facts(edited) if not fact.startswith("symbol")}


def test_every_recorded_fact_holds() -> None:
    assert sorted(recorded_facts() - present_facts()) == []


def test_every_fact_is_recorded() -> None:
    assert sorted(present_facts() - recorded_facts()) == [], "run tests/abi/record.py to record the additions"


def test_the_library_exports_just_what_the_header_declares() -> None:
    assert names(recorded_facts(), "symbol") == names(recorded_facts(), "function")


@pytest.mark.parametrize(
    ("pattern", "replacement", "fact"),
    [
        (r"pool_status pool_trim\(int", "pool_status pool_trim(long", "function pool_trim"),
        (r"\bpool_clear\(", "pool_empty(", "function pool_clear"),
        (r"void \(\*pool_deleter\)", "int (*pool_deleter)", "function pool_adopt"),
        (r"uint64_t active_bytes", "uint64_t first; uint64_t active_bytes", "field pool_stats_t.held_bytes"),
        (r"uint32_t driver_flags", "int32_t driver_flags", "field pool_request_t.driver_flags"),
        (r"\} pool_stats_t;", "uint64_t last; } pool_stats_t;", "struct pool_stats_t"),
        (r"#define POOL_KIND_PINNED 2", "#define POOL_KIND_PINNED 9", "constant POOL_KIND_PINNED"),
    ],
)
def test_an_incompatible_header_is_caught(pattern: str, replacement: str, fact: str) -> None:
    assert any(broken.startswith(f"{fact}:") for broken in broken_by(pattern, replacement))


def test_a_field_may_come_out_of_the_reserved_ones() -> None:
    assert broken_by(r"uint64_t reserved\[(\d+)\]", r"uint64_t added; uint64_t reserved[\1 - 1]") == set()


def test_a_lost_symbol_is_caught(tmp_path: Path) -> None:
    source = "".join(f"void {name}(void) {{}}\n" for name in names(recorded_facts(), "symbol") - {"pool_trim"})
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "less.so"], input=source, text=True, check=True)
    assert names(recorded_facts() - library_facts(tmp_path / "less.so"), "symbol") == {"pool_trim"}
