"""Chooses the driver, and describes the machine that the figures come from."""

import ctypes
import os
import platform
import re
from pathlib import Path

from .programs import BUILD


def processor() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores"


def use_simulated_driver(binaries: Path) -> str:
    link = BUILD / "sim/libcuda.so.1"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(binaries / "libcudapool_sim.so")
    folders = (str(link.parent), os.environ.get("LD_LIBRARY_PATH"))
    os.environ["LD_LIBRARY_PATH"] = ":".join(folder for folder in folders if folder)
    return "the SIMULATED driver, whose times say nothing about a GPU"


def use_gpu() -> str:
    """Also keeps the driver initialised, with no context, so that each harness starts sooner."""
    driver = ctypes.CDLL("libcuda.so.1")
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        raise OSError(f"the CUDA driver returned {status}")
    if "simulated" in name.value.decode().lower():
        raise OSError("the driver on the loader's path is the simulated one")
    driver.cuDriverGetVersion(ctypes.byref(version))
    return f"{name.value.decode()}, CUDA {version.value // 1000}.{version.value % 1000 // 10}"
