"""A process that may use MPI or UCX gets memory that the driver's IPC accepts."""

import subprocess
import sys
from pathlib import Path

import pytest
from cupy_contenders import run_python

pytest_plugins = ["cupy_fixtures"]

BACKING = """
import cudapool
from cudapool._interconnect import prepare_for_mpi
{before}
prepare_for_mpi()
prepare_for_mpi()
{after}
print(cudapool.snapshot()["options"]["BACKING"])
assert "libcuda.so" not in open("/proc/self/maps").read()
"""

# What UCX's cuda_ipc transport and Open MPI's smcuda ask of a buffer.
EXPORT = """
import ctypes, cudapool, cupy
cudapool.use_in_cupy()
cupy.cuda.runtime.setDevice(0)
pointer = cupy.cuda.alloc(64 << 20)
driver, base, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64(), ctypes.c_size_t()
driver.cuMemGetAddressRange_v2(ctypes.byref(base), ctypes.byref(size), ctypes.c_uint64(pointer.ptr))
is_whole = base.value + size.value >= pointer.ptr + pointer.mem.size
print(is_whole and driver.cuIpcGetMemHandle(ctypes.create_string_buffer(64), base) == 0)
"""


def backing(before: str = "", after: str = "", **variables: str) -> str:
    return run_python(BACKING.format(before=before, after=after), **variables).strip()


def importing(module: str, folder: Path) -> str:
    (folder / f"{module}.py").touch()
    return f"import sys; sys.path.insert(0, {str(folder)!r}); import {module}"


def test_a_plain_process_keeps_the_default() -> None:
    assert backing() == "auto"


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"])
def test_a_launcher_is_noticed(variable: str) -> None:
    assert backing(**{variable: "0"}) == "segments"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("libmpi.so.40", "segments"), ("libucp-1a2b3c4d.so.0", "segments"), ("libmpint.so", "auto")],
)
def test_a_loaded_library_is_noticed(tmp_path: Path, name: str, expected: str) -> None:
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", tmp_path / name], check=True)
    assert backing(before=f"import ctypes; ctypes.CDLL({str(tmp_path / name)!r})") == expected


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("module", ["mpi4py", "ucp", "ucxx", "nixl"])
def test_an_import_is_noticed(tmp_path: Path, module: str, moment: str) -> None:
    assert backing(**{moment: importing(module, tmp_path)}) == "segments"


def test_the_users_choice_stands(tmp_path: Path) -> None:
    assert backing(PMI_RANK="0", CUDAPOOL_BACKING="auto") == "auto"
    assert backing(before="cudapool.set_option('cudapool_backing', 'pages')", PMI_RANK="0") == "pages"
    assert backing(after=f"cudapool.set_option('BACKING', 'auto'); {importing('ucp', tmp_path)}") == "auto"


@pytest.mark.usefixtures("any_cupy")
def test_a_ranks_arrays_can_be_exported() -> None:
    assert run_python(EXPORT, PMI_RANK="0") == "True\n"
    assert run_python(EXPORT, PMI_RANK="0", CUDAPOOL_BACKING="pages") == "False\n"


@pytest.mark.usefixtures("any_cupy")
def test_a_late_import_warns_and_serves_later_arrays(tmp_path: Path) -> None:
    late = f"import cudapool, cupy; cudapool.use_in_cupy(); cupy.cuda.alloc(64 << 20); {importing('mpi4py', tmp_path)}"
    result = subprocess.run([sys.executable, "-c", late + EXPORT], capture_output=True, text=True, check=True)
    assert result.stdout == "True\n" and result.stderr.count("allocated before it was imported") == 1
