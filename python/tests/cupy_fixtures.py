"""Runs a test on real CuPy where there is a GPU, and on a stand-in where there is the simulated driver."""

import gc
import importlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cudapool
import pytest
from cupy_contenders import PLUGGED_IN

STAND_INS = Path(__file__).with_name("stand_ins")


@pytest.fixture(params=PLUGGED_IN)
def contender(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture
def any_cupy(contender: str, request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Any:
    if contender != "simulated":
        return request.getfixturevalue("cupy")
    request.getfixturevalue("sim")
    monkeypatch.syspath_prepend(STAND_INS)
    monkeypatch.setenv("PYTHONPATH", str(STAND_INS), prepend=os.pathsep)
    cudapool.use_in_cupy()
    return importlib.import_module("cupy")


@pytest.fixture
def pool(contender: str, any_cupy: Any) -> Iterator[Any]:
    """The empty pool that this thread allocates from."""
    chosen = any_cupy.cuda.MemoryPool() if contender == "own" else any_cupy.get_default_memory_pool()
    gc.collect()
    chosen.free_all_blocks()
    with any_cupy.cuda.using_allocator(chosen.malloc):
        yield chosen
    chosen.set_limit()
