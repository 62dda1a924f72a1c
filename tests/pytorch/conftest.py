"""The real PyTorch on the simulated driver. `scripts/test pytorch` provides what these tests need."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

RELEASES = Path(os.environ["PYTORCH_RELEASES"])


@pytest.fixture(scope="session", autouse=True)
def _simulated_pytorch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pytorch")
    headers = Path(shutil.which("nvcc")).resolve().parent.parent / "include"
    drivers = os.environ["LD_LIBRARY_PATH"].split(":")[0]
    options = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f"-isystem{headers}", f"-L{drivers}"]
    source = Path(__file__).with_name("runtime.cpp")
    subprocess.run(["c++", *options, source, "-o", folder / "runtime.so", "-lcuda"], check=True)
    os.environ |= {
        "LD_PRELOAD": str(folder / "runtime.so"),
        "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{RELEASES / 'oldest'}",
        "XDG_CACHE_HOME": str(folder / "cache"),
        "CUDAPOOL_CONTROL_DIR": str(folder / "sockets"),
        "CUDAPOOL_IDLE": "0",
        "CUDAPOOL_SIM_DEVICES": "2",
    }
