"""What a user does with cudapool, in a folder outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONSUMER = ROOT / "tests" / "install" / "consumer"
BINARIES = Path(os.environ.get("CUDAPOOL_BINARIES", ROOT / "target" / "release"))
# Of the consumers' 100 allocations, all but the first come from the cache.
POOLED = "pooled 99\n"

# Routes that compile the Rust share one target folder and do not optimise, which saves minutes.
QUICK_CARGO = {
    "CARGO_TARGET_DIR": str(BINARIES.parent / "install-tests"),
    "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
    "CARGO_PROFILE_RELEASE_LTO": "off",
    "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16",
}


def run(*command: str | Path, cwd: Path | None = None, fails: bool = False, **variables: str | Path) -> str:
    """Returns what the command printed: on stderr if it is meant to fail. A warning from CMake fails the test."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("LD_LIBRARY_PATH", "PYTHONPATH")}
    env = inherited | QUICK_CARGO | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd or "/", env=env, capture_output=True, text=True, timeout=1200)
    assert (done.returncode != 0) == fails, f"{command} exited with {done.returncode}\n{done.stdout}{done.stderr}"
    assert not re.search(r"^ *CMake .*Warning", done.stderr, re.MULTILINE), f"{command} warned\n{done.stderr}"
    return done.stderr if fails else done.stdout


def configure(source: Path, build: Path, *options: str, fails: bool = False) -> str:
    return run("cmake", "-S", source, "-B", build, "-G", "Ninja", *options, fails=fails)


def library_dir(prefix: Path) -> Path:
    [library] = prefix.rglob("libcudapool.so.0")
    return library.parent


def sim_dir(prefix: Path) -> Path:
    return library_dir(prefix) / "cudapool" / "sim"


def check_cmake_project(folder: Path, driver: Path, *options: str, **variables: str | Path) -> Path:
    """Builds the consumer project and runs a program through each target. Returns its build folder."""
    build = folder / "build"
    configure(shutil.copytree(CONSUMER, folder / "consumer"), build, *options)
    run("cmake", "--build", build, cwd=None, fails=False, **variables)
    assert run(build / "linked", LD_LIBRARY_PATH=driver) == POOLED
    assert run(build / "interposed", LD_LIBRARY_PATH=driver).endswith(POOLED)
    assert "[libcudapool_preload.so]" in run("readelf", "--dynamic", build / "indirect")
    return build


def check_pkg_config(folder: Path, prefix: Path) -> None:
    libraries = library_dir(prefix)
    flags = run("pkg-config", "--cflags", "--libs", "cudapool", PKG_CONFIG_PATH=libraries / "pkgconfig")
    run("cc", CONSUMER / "linked.c", "-o", folder / "linked", *shlex.split(flags))
    assert run(folder / "linked", LD_LIBRARY_PATH=f"{sim_dir(prefix)}:{libraries}") == POOLED


def build_unmodified(folder: Path) -> Path:
    run("cc", CONSUMER / "unmodified.c", "-o", folder / "unmodified", "-ldl")
    return folder / "unmodified"


def check_command(folder: Path, command: Path, driver: Path) -> None:
    """Records a program that knows nothing of the pool, then replays and reports its trace."""
    program, trace, report = build_unmodified(folder), folder / "trace.csv", folder / "report.html"
    assert run(program, LD_LIBRARY_PATH=driver).endswith("pooled 0\n")
    assert run(command, "run", "--", program, LD_LIBRARY_PATH=driver, CUDAPOOL_TRACE=trace).endswith(POOLED)
    assert json.loads(run(command, "replay", trace, "--simulate", "--json"))["allocations"] == 100
    run(command, "report", trace, "-o", report)
    assert "<html" in report.read_text()
