"""The package's own calls."""

import dataclasses
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cudapool
import pytest
from cudapool import _control
from framework_block import Block
from simulator import DEFAULT_STREAM, MIB

on_sim = pytest.mark.usefixtures("sim")


def test_importing_loads_no_framework_and_no_driver() -> None:
    # The hook sees attempts too, so this holds whether or not the frameworks are installed.
    script = """
import sys
asked = set()
sys.addaudithook(lambda event, arguments: event == "import" and asked.add(arguments[0]))
import cudapool
assert "ctypes" in asked and not asked & {"torch", "cupy", "numpy"}, asked
assert "libcuda.so" not in open("/proc/self/maps").read()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_fields_and_codes_match_the_header() -> None:
    header = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", (cudapool.INCLUDE_DIR / "cudapool.h").read_text())
    [body] = re.findall(r"struct pool_stats_t \{([^}]*)\}", header)
    assert re.findall(r"(\w+)[,;]", body) == [field.name for field in dataclasses.fields(cudapool.Stats)]
    for prefix, codes in ("KIND", _control._KINDS), ("LIMIT", _control._LIMITS):
        for name, code in codes.items():
            assert re.search(rf"#define POOL_{prefix}_{name.upper().replace('-', '_')} {code}\b", header)


@on_sim
def test_stats_follow_a_block_until_it_is_trimmed() -> None:
    before = cudapool.stats()
    block = Block(8 * MIB, 0, DEFAULT_STREAM)
    assert cudapool.stats().active_bytes == before.active_bytes + 8 * MIB
    assert cudapool.stats(1).active_bytes == cudapool.stats(kind="pinned").active_bytes == 0
    del block
    assert cudapool.stats().frees == before.frees + 1
    assert cudapool.stats().cached_bytes >= 8 * MIB
    cudapool.trim()
    cudapool.reset_peaks()
    assert cudapool.stats().peak_held_bytes == 0


@on_sim
def test_a_limit_refuses_and_ends_with_its_block() -> None:
    with pytest.raises(cudapool.OutOfMemoryError, match=r"cudapool: .*(?i:limit)") as refusal, cudapool.limit(64 * MIB):
        assert cudapool.get_limit() == 64 * MIB
        Block(128 * MIB, 0, DEFAULT_STREAM)
    assert isinstance(refusal.value, MemoryError)
    assert cudapool.get_limit() is None
    assert Block(128 * MIB, 0, DEFAULT_STREAM).ptr


@on_sim
def test_scopes_nest_and_end_on_an_exception() -> None:
    blocks = []
    with pytest.raises(KeyError), cudapool.scope("model"):
        blocks.append(Block(MIB, 0, DEFAULT_STREAM))
        with cudapool.scope("optimizer"):
            blocks.append(Block(2 * MIB, 0, DEFAULT_STREAM))
            raise KeyError
    blocks.append(Block(4 * MIB, 0, DEFAULT_STREAM))
    assert cudapool.scope_usage("model") == cudapool.Usage(3 * MIB, 3 * MIB, 2)
    assert "model/optimizer" in str(cudapool.snapshot())
    blocks.clear()
    assert cudapool.scope_usage("model/optimizer") == cudapool.Usage(0, 2 * MIB, 0)


@on_sim
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: cudapool.stats(7), cudapool.Error, "7"),
        (lambda: Block(MIB, 7, DEFAULT_STREAM), cudapool.Error, "7"),
        (lambda: cudapool.stats(1 << 32), ValueError, "not a device"),
        (lambda: cudapool.trim(keep_bytes=-1), ValueError, "not a size"),
        (lambda: cudapool.set_limit(1 << 64), ValueError, "not a size"),
        (lambda: cudapool.set_limit(8e9), TypeError, "float"),  # type: ignore[arg-type]
        (lambda: cudapool.stats(kind="tape"), ValueError, "'tape' is not one of"),  # type: ignore[arg-type]
        (lambda: cudapool.scope_usage("a\0b"), ValueError, "NUL"),
        (lambda: cudapool.set_option("LIMIT", 8 << 30), TypeError, "not a str"),  # type: ignore[arg-type]
        (lambda: cudapool.set_option("SLACK", "plenty"), cudapool.Error, "plenty"),
    ],
)
def test_bad_input_is_named(call: Callable[[], Any], error: type[Exception], words: str) -> None:
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(("setting", "sockets"), [("", 1), ("auto", 1), ("0", 0)])
@pytest.mark.usefixtures("sim")
def test_the_helper_is_on_unless_turned_off(
    tmp_path_factory: pytest.TempPathFactory, setting: str, sockets: int
) -> None:
    folder = tmp_path_factory.mktemp("sockets")
    program = (
        "import glob, framework_block, simulator; framework_block.Block(512, 0, simulator.DEFAULT_STREAM);"
        f"print(len(glob.glob('{folder}/*.sock')))"
    )
    variables = os.environ | {"CUDAPOOL_CONTROL": setting, "CUDAPOOL_CONTROL_DIR": str(folder)}
    found = subprocess.check_output([sys.executable, "-c", program], env=variables, cwd=Path(__file__).parent)
    assert int(found) == sockets
    assert not list(folder.iterdir())


@on_sim
def test_a_block_spills_and_comes_home() -> None:
    cudapool.trim(0)
    cudapool.set_spill("64M")
    try:
        with cudapool.limit(cudapool.stats(0).held_bytes + 8 * MIB, 0):
            block = Block(32 * MIB, 0, DEFAULT_STREAM)
            assert cudapool.stats(0).spilled_bytes == cudapool.bring_home(0) == 24 * MIB
        assert cudapool.bring_home(0) == 0
        del block
    finally:
        cudapool.set_spill(None)
    assert cudapool.stats(0).host_page_bytes == 0
    with pytest.raises(cudapool.Error, match="cannot afford"):
        cudapool.set_spill(1 << 50)
