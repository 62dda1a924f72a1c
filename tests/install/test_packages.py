"""Every kind of installed tree, by every way of using one."""

import shutil
from pathlib import Path

import pytest
import user
from user import library_dir, run, sim_dir


@pytest.fixture(params=["installed", "tarball", "deb", "wheel"])
def prefix(request: pytest.FixtureRequest) -> Path:
    tree: Path = request.getfixturevalue(request.param)
    return tree


def test_find_package(prefix: Path, tmp_path: Path) -> None:
    user.check_cmake_project(tmp_path, sim_dir(prefix), f"-DCMAKE_PREFIX_PATH={prefix}", "-DWANTED_VERSION=0.1")


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="pkg-config is not installed")
def test_pkg_config(prefix: Path, tmp_path: Path) -> None:
    user.check_pkg_config(tmp_path, prefix)


def test_command(prefix: Path, tmp_path: Path) -> None:
    user.check_command(tmp_path, prefix / "bin" / "cudapool", sim_dir(prefix))


def test_every_header_is_there(prefix: Path) -> None:
    def headers(root: Path) -> set[Path]:
        return {path.relative_to(root) for path in (root / "include").rglob("*.h*")}

    # The wheel has one more, against which it builds the PyTorch adapter.
    assert headers(prefix) - {Path("include/cudapool/bridge.hpp")} == headers(user.ROOT)


def test_the_simulated_driver_never_shadows_another(prefix: Path, tmp_path: Path) -> None:
    # A copy stands in for the machine's driver, searched after the package's own folder.
    machine = shutil.copytree(sim_dir(prefix), tmp_path / "machine")
    search = f"{library_dir(prefix)}:{machine}"
    command = prefix / "bin" / "cudapool", "run", "--", user.build_unmodified(tmp_path)
    output = run(*command, LD_LIBRARY_PATH=search, LD_DEBUG="libs", LD_DEBUG_OUTPUT=tmp_path / "loader")
    assert output == f"driver {machine}/libcuda.so.1\n{user.POOLED}"

    # The loader's log would show a copy that the pool loaded for itself.
    searched = "".join(log.read_text() for log in tmp_path.glob("loader.*"))
    assert f"{machine}/libcuda.so.1" in searched
    assert "cudapool/sim" not in searched
    assert [path.parent for path in prefix.rglob("libcuda.*")] == [sim_dir(prefix)]


def test_the_deb_neither_needs_nor_offers_a_driver(deb_file: Path, deb: Path) -> None:
    assert "libc6" in run("dpkg-deb", "--field", deb_file, "Depends")
    assert "cuda" not in run("dpkg-deb", "--field", deb_file, "Depends", "Provides")
    assert "shlibs" not in run("dpkg-deb", "--info", deb_file)
    # So there is nothing in /etc/ld.so.conf.d.
    assert list(deb.parent.iterdir()) == [deb]


def test_the_library_has_its_soname_links(installed: Path) -> None:
    libraries = library_dir(installed)
    assert "[libcudapool.so.0]" in run("readelf", "--dynamic", libraries / "libcudapool.so")
    assert (libraries / "libcudapool.so").readlink() == Path("libcudapool.so.0")
    assert (libraries / "libcudapool.so.0").readlink().name.startswith("libcudapool.so.0.")


def test_a_later_version_is_not_found(installed: Path, tmp_path: Path) -> None:
    options = f"-DCMAKE_PREFIX_PATH={installed}", "-DWANTED_VERSION=99"
    assert 'requested version "99"' in " ".join(user.configure(user.CONSUMER, tmp_path, *options, fails=True).split())
