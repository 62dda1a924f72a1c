"""The things that a user starts from: a repository, an installed tree, the packages and a wheel."""

import shutil
import sys
from pathlib import Path

import pytest
from user import BINARIES, ROOT, configure, run, sim_dir


@pytest.fixture(scope="session")
def repository(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The working tree, with its uncommitted changes, as a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", "--initial-branch=main", cwd=copy)
    run("git", "add", "--all", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "--no-gpg-sign", "--message=Copy", cwd=copy)
    return copy


@pytest.fixture(scope="session")
def build_tree(tmp_path_factory: pytest.TempPathFactory) -> Path:
    build = tmp_path_factory.mktemp("build")
    configure(ROOT, build, f"-DCUDAPOOL_PREBUILT={BINARIES}", "-DCUDAPOOL_BUILD_TESTS=OFF")
    run("cmake", "--build", build)
    return build


@pytest.fixture(scope="session")
def installed(build_tree: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Installed in one place, then moved to another."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", build_tree, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="session")
def driver(installed: Path) -> Path:
    return sim_dir(installed)


@pytest.fixture(scope="session")
def tarball(build_tree: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("tarball")
    run("cpack", "-G", "TGZ", cwd=build_tree)
    [archive] = build_tree.glob("*.tar.gz")
    run("tar", "--extract", "--strip-components=1", "--file", archive, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def deb_file(build_tree: Path) -> Path:
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("making a .deb needs dpkg-dev")
    run("cpack", "-G", "DEB", cwd=build_tree)
    [package] = build_tree.glob("*.deb")
    return package


@pytest.fixture(scope="session")
def deb(deb_file: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("deb")
    run("dpkg-deb", "--extract", deb_file, folder)
    return folder / "usr"


@pytest.fixture(scope="session")
def wheel_environment(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A virtual environment that holds the wheel alone. It is installed with no index, so it has no dependency."""
    folder = tmp_path_factory.mktemp("wheel")
    prebuilt = f"--config-settings=cmake.define.CUDAPOOL_PREBUILT={BINARIES}"
    run(sys.executable, "-m", "pip", "wheel", "--wheel-dir", folder, prebuilt, ROOT)
    [wheel] = folder.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    run(sys.executable, "-m", "pip", "--python", folder / "venv", "install", "--no-index", wheel)
    return folder / "venv"


@pytest.fixture(scope="session")
def wheel(wheel_environment: Path) -> Path:
    return Path(run(wheel_environment / "bin" / "cudapool-config", "--prefix").strip())
