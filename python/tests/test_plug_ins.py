"""`cudapool run --plug-ins`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cudapool
import pytest
from cudapool._paths import COMMAND

pytest_plugins = ["cupy_fixtures"]

KEPT = re.compile("cudapool: PyTorch keeps its own allocator: .+\n")
POOLED_BY_CUPY = "import cupy, cudapool; pointer = cupy.cuda.alloc(512); print(cudapool.stats().active_bytes)"


def run(program: str, *path: Path, flags: tuple[str, ...] = ("--plug-ins",)) -> subprocess.CompletedProcess[str]:
    """With a `path`, that is all of PYTHONPATH: the Python cannot find the package by itself."""
    variables = os.environ | ({"PYTHONPATH": os.pathsep.join(map(str, path))} if path else {})
    command = [COMMAND, "run", *flags, "--", sys.executable, "-c", program]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120, check=False)


def output(program: str, *path: Path, flags: tuple[str, ...] = ("--plug-ins",)) -> str:
    result = run(program, *path, flags=flags)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture
def cpu_torch(tmp_path: Path) -> Path:
    """A folder with a PyTorch that the plug-in cannot use."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "nn.py").touch()
    (tmp_path / "torch" / "__init__.py").write_text(
        "from types import SimpleNamespace as Space\n"
        "from . import nn\n"
        "backends = Space(cuda=Space(is_built=lambda: False))\n"
    )
    return tmp_path


@pytest.mark.usefixtures("any_cupy")
@pytest.mark.parametrize(
    "program",
    [
        POOLED_BY_CUPY,
        f"import cudapool; cudapool.use_in_cupy(); {POOLED_BY_CUPY}",
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {POOLED_BY_CUPY!r}], check=True)",
    ],
    ids=["unedited", "edited", "child"],
)
def test_cupy_is_put_on_the_pool(program: str) -> None:
    assert output(program) == "512\n"


@pytest.mark.gpu
@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("edit", ["", "cudapool.use_in_pytorch()"])
def test_pytorch_is_put_on_the_pool(edit: str) -> None:
    program = f"""
import cudapool
{edit}
import torch
torch.zeros(1, device="cuda")
before = cudapool.stats().active_bytes
tensor = torch.empty(1024, dtype=torch.uint8, device="cuda")
print(cudapool.stats().active_bytes - before)
"""
    result = run(program)
    assert (result.returncode, result.stdout) == (0, "1024\n"), result.stderr


@pytest.mark.parametrize(
    "statement",
    ["import torch", "import torch.nn, torch", "import importlib.util as u; u.find_spec('torch'); import torch"],
)
def test_a_plug_in_runs_once_after_the_import_and_may_fail(cpu_torch: Path, statement: str) -> None:
    result = run(
        f"{statement}; print(type(torch.__loader__).__name__, type(torch.__spec__.loader).__name__)", cpu_torch
    )
    assert (result.returncode, result.stdout) == (0, "SourceFileLoader SourceFileLoader\n")
    assert KEPT.fullmatch(result.stderr)


def test_nothing_is_turned_on_without_the_flag_or_an_import(cpu_torch: Path) -> None:
    assert output("import sys, torch; print('cudapool' in sys.modules)", cpu_torch, flags=()) == "False\n"
    program = "import importlib.util, sys; importlib.util.find_spec('torch'); print('torch' in sys.modules)"
    assert output(program, cpu_torch) == "False\n"


def test_a_frameworks_own_failure_is_unchanged(tmp_path: Path) -> None:
    (tmp_path / "cupy.py").write_text("raise ImportError('broken')")
    assert output("try: import cupy\nexcept ImportError as error: print(error)", tmp_path) == "broken\n"


def test_the_users_sitecustomize_and_path_are_kept(cpu_torch: Path) -> None:
    (cpu_torch / "sitecustomize.py").write_text("import torch\nprint('mine')")
    program = "import sitecustomize, sys; print(sitecustomize.__file__, sys.path)"
    result = run(program, cpu_torch)
    assert result.stdout == output(program, cpu_torch, flags=()) and KEPT.fullmatch(result.stderr)
    assert result.stdout.startswith("mine\n")


def test_the_package_is_the_commands_own(tmp_path: Path) -> None:
    assert Path(output("import cudapool; print(cudapool.__file__)", tmp_path).strip()).samefile(cudapool.__file__)


def test_a_command_outside_the_package_says_what_to_install(tmp_path: Path) -> None:
    for file in COMMAND, cudapool.LIBRARY_DIR / "libcudapool_preload.so":
        shutil.copy(file, tmp_path)
    command = [tmp_path / "cudapool", "run", "--plug-ins", "--", "echo", "ran"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (2, "") and "install the package with pip" in result.stderr
