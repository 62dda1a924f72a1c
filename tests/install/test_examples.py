"""The CUDA example is built here. It uses CUDA's runtime, which needs a GPU, so python/tests runs it."""

import difflib
import shutil
from pathlib import Path

import pytest
from user import ROOT, run

EXAMPLE = ROOT / "examples" / "cmake"


@pytest.mark.parametrize("stage", ["before", "after"])
def test_the_cuda_project_builds(stage: str, installed: Path, tmp_path: Path) -> None:
    if not (nvcc := shutil.which("nvcc")):
        pytest.skip("nvcc is not installed")
    # PyPI's nvcc does not find its own libraries.
    libraries = Path(nvcc).parent.parent / "lib"
    options = "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={installed}"
    run("cmake", "-S", EXAMPLE / stage, "-B", tmp_path, *options, LIBRARY_PATH=libraries)
    run("cmake", "--build", tmp_path, LIBRARY_PATH=libraries)
    assert ("libcudapool.so.0" in run("readelf", "--dynamic", tmp_path / "squares")) == (stage == "after")


def test_the_difference_is_a_few_lines() -> None:
    def lines(stage: str) -> list[str]:
        return [line for file in sorted((EXAMPLE / stage).iterdir()) for line in file.read_text().splitlines()]

    assert 0 < sum(line.startswith("+") for line in difflib.ndiff(lines("before"), lines("after"))) <= 5


def test_the_demo_shows_a_saving() -> None:
    without, pooled = run(ROOT / "scripts" / "demo").split("With the pool")
    assert "(0 saved)" in without
    assert " saved)" in pooled
    assert "(0 saved)" not in pooled
