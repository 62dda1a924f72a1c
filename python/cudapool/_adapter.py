"""Builds the adapter in adapter/ against the installed PyTorch, once for each version."""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from ._library import library
from ._paths import BRIDGE, INCLUDE_DIR, LIBRARY_DIR

SOURCES = Path(__file__).with_name("adapter")
# The releases that it is checked against. A later one is tried all the same.
OLDEST, NEWEST = "2.11", "2.16"
_LINES_SHOWN = 5


class BuildError(RuntimeError):
    """There is no adapter for this PyTorch, and none can be built."""


def _cuda_headers(packages: Path) -> list[Path]:
    """PyTorch's own come first. They lack the `crt` folder, which a toolkit has, and so does Triton."""
    nvcc = shutil.which("nvcc")
    toolkits = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parent.parent, "/usr/local/cuda"]
    folders = sorted(packages.glob("nvidia/cu[0-9]*/include")) + sorted(packages.glob("nvidia/cuda_*/include"))
    folders += [Path(toolkit, "include") for toolkit in toolkits if toolkit]
    return [folder for folder in (*folders, packages / "triton/backends/nvidia/include") if folder.is_dir()]


def compile_command(torch_folder: Path) -> list[str]:
    """It lacks the output and the libraries."""
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    options = ["-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", f"-I{INCLUDE_DIR}"]
    headers = [f"-isystem{folder}" for folder in (torch_folder / "include", *_cuda_headers(torch_folder.parent))]
    return [*compiler, *options, *headers, str(SOURCES / "allocator.cpp")]


def _file_name() -> str:
    import torch

    digest = hashlib.sha256(f"{torch.version.git_version} {torch.version.cuda} {os.uname().machine}".encode())
    for source in (*sorted(SOURCES.iterdir()), INCLUDE_DIR / "cudapool.h", INCLUDE_DIR / "cudapool/bridge.hpp"):
        digest.update(source.read_bytes())
    return f"torch-{torch.__version__}-{digest.hexdigest()[:16]}.so"


def _compile(output: Path) -> None:
    import torch

    folder = Path(torch.__file__).parent
    # All of these are loaded before the adapter is, so it needs no path to them.
    libraries = [f"-L{folder / 'lib'}", "-lc10_cuda", "-lc10", f"-L{LIBRARY_DIR}", f"-l:{BRIDGE.name}", "-lcudapool"]
    command = [*compile_command(folder), "-shared", "-o", str(output), *libraries]
    if not shutil.which(command[0]):
        raise BuildError(f"there is no C++ compiler called {command[0]}")
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        lines = result.stderr.splitlines()
        errors = "\n".join(([line for line in lines if "error" in line] or lines)[:_LINES_SHOWN])
        raise BuildError(f"it is written for PyTorch {OLDEST} to {NEWEST}, and with {torch.__version__}:\n{errors}")


def build(folder: Path) -> Path:
    """Of many processes that come at once, one builds it and the others wait."""
    built = folder / _file_name()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with built.with_suffix(".lock").open("a") as lock:
            # Some network file systems have no locks. Each process then builds its own, and the last rename wins.
            with contextlib.suppress(OSError):
                fcntl.lockf(lock, fcntl.LOCK_EX)
            if not built.exists():
                unfinished = built.with_suffix(f".{os.uname().nodename}-{os.getpid()}")
                _compile(unfinished)
                unfinished.replace(built)
    except OSError as error:
        raise BuildError(f"{folder} cannot be written: {error.strerror}") from error
    return built


def package_folder() -> Path:
    """One that is built here serves every user of the installation."""
    return LIBRARY_DIR / "cudapool" / "adapters"


def user_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "cudapool")


@functools.cache
def load() -> ctypes.CDLL:
    found = (folder / _file_name() for folder in (package_folder(), user_folder()))
    path = next(filter(os.path.exists, found), None) or build(user_folder())
    library()
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(f"it cannot be loaded: {error}") from error
