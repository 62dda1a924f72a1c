"""Frameworks that do not call cudaMalloc, under the preload, on a GPU."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
from cudapool._paths import COMMAND
from framework_programs import GIB, MIB

pytestmark = pytest.mark.gpu

# Loaded code lies outside the limit.
CODE = 128 * MIB


def run(program: str, modules: list[str], flags: list[str], **variables: str) -> tuple[Any, str]:
    """Returns what the program printed, and its standard error."""
    if not (shutil.which("nvidia-smi") and all(map(importlib.util.find_spec, modules))):
        pytest.skip(f"needs a GPU and {', '.join(modules)}")
    script = Path(__file__).with_name("framework_programs.py")
    command = [str(COMMAND), "run", "--stats", *flags, "--", sys.executable, str(script), program]
    result = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=90, check=False
    )
    print(result.stdout, *re.findall("^cudapool: .*", result.stderr, re.MULTILINE), sep="\n")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


def check_filled_the_limit(figures: Any, errors: str) -> None:
    assert 10 <= figures["arrays"] <= 16
    assert GIB <= figures["taken"] <= 2 * GIB + CODE
    assert figures["sum"] == 32 * MIB
    assert re.search(r"peak (1\.\d\d|2\.00) GiB in all, limit 2\.00 GiB", errors)


def test_jax_sizes_itself_to_the_limit() -> None:
    figures, errors = run("jax_fills", ["jax"], ["--limit", "2G"])
    check_filled_the_limit(figures, errors)
    assert "CUDAPOOL_LIMIT refused" not in errors
    assert "JAX has a cache of its own" in errors


def test_expandable_segments_stop_at_the_limit() -> None:
    figures, errors = run(
        "pytorch_fills", ["torch"], ["--limit", "2G"], PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True"
    )
    check_filled_the_limit(figures, errors)
    assert figures["total"] == 2 * GIB
    assert errors.count("CUDAPOOL_LIMIT refused") == 1
    assert "PyTorch has a cache of its own" in errors


def test_four_frameworks_share_a_gibibyte() -> None:
    figures, _ = run(
        "four_take_turns",
        ["jax", "numba", "torch", "cupy"],
        [],
        XLA_PYTHON_CLIENT_ALLOCATOR="cuda_async",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
        NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT="0",
    )
    assert figures["results"] == [1] * 12
    assert figures["pooled"] >= GIB
    assert figures["pooled"] + figures["unpooled"] < 1.5 * GIB
