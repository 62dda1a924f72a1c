"""Programs written against a release, taken unchanged from its commit, work with today's code."""

import ast
import shutil
import subprocess
from pathlib import Path

import pytest
from user import POOLED, ROOT, library_dir, run, sim_dir

RELEASES = ["8b0c1a3"]


@pytest.fixture(scope="module", params=RELEASES)
def release(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("release")
    if subprocess.run(["git", "cat-file", "-e", request.param], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"this checkout's history lacks {request.param}")
    run("git", "archive", "--output", folder / "tree.tar", request.param, cwd=ROOT)
    run("tar", "xf", "tree.tar", cwd=folder)
    return folder


@pytest.mark.parametrize("is_rebuilt", [True, False], ids=["today's headers", "released headers"])
@pytest.mark.parametrize(
    ("compiler", "source", "output"),
    [
        ("cc", "install-tests/consumer/linked.c", POOLED),
        ("cc", "examples/report/train.c", ""),
        ("c++", "examples/demo/demo.cpp", " saved)"),
    ],
)
def test_c_and_cpp(
    release: Path, installed: Path, is_rebuilt: bool, compiler: str, source: str, output: str, tmp_path: Path
) -> None:
    headers, libraries = (installed if is_rebuilt else release) / "include", library_dir(installed)
    run(compiler, release / source, f"-I{headers}", f"-L{libraries}", "-lcudapool", "-ldl", "-o", tmp_path / "program")
    trace = tmp_path / "trace.csv"
    assert output in run(
        tmp_path / "program", LD_LIBRARY_PATH=f"{sim_dir(installed)}:{libraries}", CUDAPOOL_TRACE=trace
    )
    assert ",allocate," in trace.read_text()


def test_rust(release: Path, repository: Path, driver: Path) -> None:
    project = release / "examples" / "rust"
    manifest = project / "Cargo.toml"
    manifest.write_text(manifest.read_text().replace('path = "../.."', f'path = "{repository}"'))
    shutil.copy(ROOT / "Cargo.lock", project)
    assert "1000 buffers" in run("cargo", "run", "--release", cwd=project, LD_LIBRARY_PATH=driver)


def python_interface(root: Path) -> dict[str, list[str]]:
    """Each public name, with the arguments of a function or the fields of a class."""
    package = root / "python" / "cudapool"
    nodes = [node for file in package.glob("*.py") for node in ast.parse(file.read_text()).body]
    [public] = [it.value for it in nodes if isinstance(it, ast.Assign) and ast.unparse(it.targets[0]) == "__all__"]
    interface: dict[str, list[str]] = {name: [] for name in ast.literal_eval(public)}
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.name in interface:
            interface[node.name] = [it.arg for it in node.args.args + node.args.kwonlyargs]
        elif isinstance(node, ast.ClassDef) and node.name in interface:
            interface[node.name] = [ast.unparse(it.target) for it in node.body if isinstance(it, ast.AnnAssign)]
    return interface


def test_python(release: Path) -> None:
    released, current = python_interface(release), python_interface(ROOT)
    assert released["set_limit"]
    assert {name: current[name][: len(parts)] for name, parts in released.items()} == released
