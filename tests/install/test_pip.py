"""What pip adds to an installed tree."""

import sys
from pathlib import Path

import pytest
from user import check_command, run


def check_environment(environment: Path, folder: Path) -> None:
    programs = environment / "bin"
    driver = Path(run(programs / "cudapool-config", "--sim-dir").strip())
    check_command(folder, programs / "cudapool", driver)
    script = "import cudapool; cudapool.set_limit(1 << 30, 0); print(cudapool.get_limit(0))"
    assert run(programs / "python", "-c", script, LD_LIBRARY_PATH=driver) == f"{1 << 30}\n"


def test_from_a_wheel(wheel_environment: Path, tmp_path: Path) -> None:
    check_environment(wheel_environment, tmp_path)


def test_from_a_git_url(repository: Path, tmp_path: Path) -> None:
    environment = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(sys.executable, "-m", "pip", "--python", environment, "install", f"git+{repository.as_uri()}")
    check_environment(environment, tmp_path)


@pytest.mark.parametrize(
    ("flag", "file"),
    [
        ("--cmake-dir", "cudapool-config.cmake"),
        ("--pkgconfig-dir", "cudapool.pc"),
        ("--include-dir", "cudapool.h"),
        ("--library-dir", "libcudapool_preload.so"),
        ("--prefix", "../py.typed"),
    ],
)
def test_places_are_printed(wheel_environment: Path, flag: str, file: str) -> None:
    assert (Path(run(wheel_environment / "bin" / "cudapool-config", flag).strip()) / file).is_file()


def test_a_program_does_not_inherit_pythons_ignored_signals(wheel_environment: Path) -> None:
    ignored = "grep", "SigIgn", "/proc/self/status"
    assert run(wheel_environment / "bin" / "cudapool", "run", "--", *ignored) == run(*ignored)


def test_python_shares_a_library_that_is_already_loaded(wheel_environment: Path, installed: Path, driver: Path) -> None:
    [other_copy] = installed.rglob("libcudapool.so.0")
    script = (
        "import ctypes, sys, cudapool\n"
        "ctypes.CDLL(sys.argv[1]).pool_malloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(512))\n"
        "print(cudapool.stats(0).allocations)"
    )
    assert run(wheel_environment / "bin" / "python", "-c", script, other_copy, LD_LIBRARY_PATH=driver) == "1\n"
