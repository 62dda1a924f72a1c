"""The examples that need a GPU, run against the installed package."""

import re
import runpy
import subprocess
from pathlib import Path

import cudapool
import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("torch", "cupy")]

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_pytorch_with_cupy(capsys: pytest.CaptureFixture[str]) -> None:
    runpy.run_path(str(EXAMPLES / "pytorch_with_cupy.py"), run_name="__main__")
    assert re.match(f"total {128 << 20}\npytorch used up to 25. MiB\ncupy used up to 25. MiB", capsys.readouterr().out)


def test_the_cuda_project(tmp_path: Path) -> None:
    options = "-G", "Ninja", f"-Dcudapool_DIR={cudapool.CMAKE_DIR}"
    subprocess.run(["cmake", "-S", EXAMPLES / "cmake" / "after", "-B", tmp_path, *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    expected = sum((batch * 1000 - 1) ** 2 for batch in range(1, 1001))
    assert subprocess.check_output([tmp_path / "squares"], text=True).startswith(f"sum {expected} in ")
