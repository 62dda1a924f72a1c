"""The crate, and the Rust example."""

import shutil
from pathlib import Path

from user import ROOT, run


def test_git_dependency(repository: Path, driver: Path, tmp_path: Path) -> None:
    project = shutil.copytree(repository / "examples" / "rust", tmp_path / "example")
    manifest = project / "Cargo.toml"
    by_path = manifest.read_text()
    manifest.write_text(by_path.replace('path = "../.."', f'git = "{repository.as_uri()}"'))
    shutil.copy(ROOT / "Cargo.lock", project)
    assert "1000 buffers" in run("cargo", "run", "--release", cwd=project, LD_LIBRARY_PATH=driver)
    assert f"git+{repository.as_uri()}" in (project / "Cargo.lock").read_text()


def test_package(repository: Path) -> None:
    # Cargo builds what it has packed, so a file that the package lacks fails here.
    run("cargo", "package", "--locked", "--package", "cudapool", cwd=repository, CARGO_PROFILE_DEV_DEBUG="false")


def test_beside_a_cudarc_of_another_version(repository: Path, tmp_path: Path) -> None:
    project = shutil.copytree(repository / "examples" / "rust", tmp_path / "example")
    manifest = project / "Cargo.toml"
    ours = f'path = "{repository}", default-features = false }}'
    theirs = 'cudarc = { version = "0.19", default-features = false, features = ["cuda-13000"] }'
    manifest.write_text(manifest.read_text().replace('path = "../.." }', f"{ours}\n{theirs}"))
    shutil.copy(ROOT / "Cargo.lock", project)
    run("cargo", "check", cwd=project)
    assert 'cudarc feature "cuda-13000"' in run("cargo", "tree", "--edges", "features", cwd=project)
