"""Finds cudapool, the CUDA toolkit and the peers, and says how to compile each measured program."""

import importlib.util
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ROOT = BENCH.parent
STAGE = ROOT / ".stage"
BUILD = ROOT / "build-bench"


class Absent(Exception):
    """Something that a program needs is not installed."""


def find_binaries() -> Path:
    """The staged binaries, for a machine without cargo; otherwise a release build."""
    if (STAGE / "libcudapool.so").exists():
        return STAGE
    subprocess.run(["cargo", "build", "--release", "--workspace", "--locked"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"


def toolkit() -> Path:
    search = f"{os.environ['PATH']}:{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
    nvcc = shutil.which("nvcc", path=search)
    if not nvcc:
        raise Absent("there is no nvcc on PATH or in CUDA_HOME")
    return Path(nvcc).resolve().parent.parent


def linked(folder: Path, *libraries: str) -> list[str]:
    search = [f"-L{folder}", "-Xlinker", f"-rpath={folder}"]
    return search + [f"-l{library}" for library in libraries]


def runtime_flags() -> list[str]:
    cuda = toolkit()
    headers = [f"-isystem{cuda}/include/cccl", f"-isystem{cuda}/include"]
    return [*headers, f"-L{cuda}/lib64", f"-L{cuda}/lib", "-lcudart_static", "-lrt"]


def rmm_flags() -> list[str]:
    wheels = sorted(STAGE.glob("peers/*.whl"))
    if not wheels:
        raise Absent("bench/fetch-peers downloads it")
    for wheel in wheels:
        unpacked = BUILD / "peers" / f"{wheel.name}.unpacked"
        if not unpacked.exists():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(BUILD / "peers")
            unpacked.touch()
    rmm, logger = BUILD / "peers/librmm", BUILD / "peers/rapids_logger"
    return [
        *(f"-isystem{path}" for path in (rmm / "include", rmm / "include/rapids", logger / "include")),
        *linked(rmm / "lib64", "rmm"),
        # librmm.so finds the logger only if the program has already loaded it.
        "-Wl,--no-as-needed",
        *linked(logger / "lib64", "rapids_logger"),
    ]


def package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if not spec or not spec.origin:
        raise Absent(f"this Python has no {name}")
    return Path(spec.origin).parent


def pytorch_flags() -> list[str]:
    torch = package_folder("torch")
    if not (torch / "lib/libc10_cuda.so").exists():
        raise Absent("this PyTorch is built without CUDA")
    libraries = linked(torch / "lib", "c10_cuda", "c10")
    return [f"-isystem{torch}/include", *libraries, "-Wl,--allow-shlib-undefined"]


def cuda_library_flags(name: str) -> list[str]:
    """One of NVIDIA's libraries, from the toolkit or else from a wheel."""
    wheels = importlib.util.find_spec("nvidia")
    folders = [toolkit() / "lib64", toolkit() / "lib"]
    for root in (wheels and wheels.submodule_search_locations) or []:
        folders += Path(root).glob("*/lib")
    for folder in folders:
        if library := min(folder.glob(f"lib{name}.so*"), default=None):
            # Unlike the newer tag, the old one also serves what the library itself needs.
            return [*linked(folder, f":{library.name}"), "-Xlinker", "--disable-new-dtags"]
    raise Absent(f"there is no lib{name} in the toolkit or in this Python")


def write_pooled_pipeline() -> Path:
    """The Thrust workload, changed only to use cudapool's allocator and execution policy."""
    text = (BENCH / "workloads/thrust_pipeline.cu").read_text()
    text = text.replace("thrust::device_vector<", "cudapool::device_vector<")
    text = re.sub(r"thrust::\w+\(", r"\g<0>cudapool::par(), ", text)
    source = BUILD / "thrust_pooled.cu"
    source.write_text("#include <cudapool/thrust.hpp>\n" + text)
    return source


def compile_command(program: str, binaries: Path) -> list[str]:
    cudapool = [f"-I{ROOT}/include", *linked(binaries, "cudapool")]
    source = BENCH / ("workloads" if program == "neighbour" else "allocators") / f"{program}.cpp"
    if source.exists():
        flags = cudapool
        if program not in ("cudapool", "queries", "neighbour"):
            # A peer's own copy of a CUDA header must come before the toolkit's.
            flags = {"rmm": rmm_flags, "pytorch": pytorch_flags}.get(program, list)()
            flags += runtime_flags()
        compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-O2", "-DNDEBUG", "-Wall", "-Wextra"]
        return [*compiler, str(source), *flags, "-pthread", "-ldl"]
    cuda = toolkit()
    nvcc = [f"{cuda}/bin/nvcc", "-std=c++17", "-O2", "-arch=native", f"-L{cuda}/lib"]
    if program == "thrust_pooled":
        return [*nvcc, str(write_pooled_pipeline()), *cudapool]
    if program.startswith("service"):
        flags = [*cuda_library_flags("cublas"), *cuda_library_flags("cufft")]
        flags += ["-DLINKED", *cudapool] if program == "service_linked" else []
        return [*nvcc, str(BENCH / "workloads/service.cu"), *flags]
    return [*nvcc, str(BENCH / f"workloads/{program}.cu")]
