"""CMake projects that build cudapool from its source."""

import shutil
from pathlib import Path

import pytest
from user import BINARIES, ROOT, check_cmake_project, configure, run


def test_fetch_content(repository: Path, driver: Path, tmp_path: Path) -> None:
    check_cmake_project(tmp_path, driver, f"-DFROM_GIT={repository.as_uri()}")


def test_add_subdirectory_offline(repository: Path, driver: Path, tmp_path: Path) -> None:
    vendor, no_crates = tmp_path / "vendor", tmp_path / "cargo-home"
    run("cargo", "vendor", "--locked", "--respect-source-config", vendor, cwd=repository)
    options = f"-DFROM_FOLDER={repository}", f"-DCUDAPOOL_VENDOR_DIR={vendor}"
    build = check_cmake_project(tmp_path, driver, *options, CARGO_HOME=no_crates, CARGO_NET_OFFLINE="true")

    assert run("git", "status", "--porcelain", "--ignored", cwd=repository) == ""
    assert not (build / "cudapool" / "c-tests").exists()
    assert "Linking" not in run("cmake", "--build", build, CARGO_HOME=no_crates)
    run("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_install_with_makefiles(tmp_path: Path) -> None:
    """CMake's default generator. The other tests use Ninja, for which it checks less."""
    build, options = tmp_path / "build", (f"-DCUDAPOOL_PREBUILT={BINARIES}", "-DCUDAPOOL_BUILD_TESTS=OFF")
    run("cmake", "-S", ROOT, "-B", build, "-G", "Unix Makefiles", f"-DCMAKE_INSTALL_PREFIX={tmp_path}", *options)
    run("make", "install", cwd=build)
    assert "Usage" in run(tmp_path / "bin" / "cudapool", "--help")


@pytest.mark.parametrize(
    ("script", "complaint"),
    [(None, "does not run"), ("exit 1", "does not run"), ("echo cargo 1.70.0", "cargo 1.70 is too old")],
)
def test_an_unfit_cargo_is_explained(script: str | None, complaint: str, tmp_path: Path) -> None:
    cargo = tmp_path / "cargo"
    if script:
        cargo.write_text(f"#!/bin/sh\n{script}\n")
        cargo.chmod(0o755)
    message = " ".join(configure(ROOT, tmp_path / "build", f"-DCUDAPOOL_CARGO={cargo}", fails=True).split())
    assert complaint in message
    assert "Install Rust" in message


def test_a_missing_cargo_is_explained(tmp_path: Path) -> None:
    # Once the compiler and the build tool are known, programs are looked for in an empty folder only.
    hide = tmp_path / "hide.cmake"
    hide.write_text(f'set(CMAKE_FIND_ROOT_PATH "{tmp_path}")\nset(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM ONLY)\n')
    assert "cargo was not found" in configure(ROOT, tmp_path / "build", f"-DCMAKE_PROJECT_INCLUDE={hide}", fails=True)
