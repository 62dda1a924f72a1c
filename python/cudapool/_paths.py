"""Where the package keeps its native files: an ordinary install tree."""

from pathlib import Path

PREFIX = Path(__file__).resolve().parent / "native"
COMMAND = PREFIX / "bin" / "cudapool"
INCLUDE_DIR = PREFIX / "include"
LIBRARY_DIR = PREFIX / "lib"
CMAKE_DIR = LIBRARY_DIR / "cmake" / "cudapool"
PKGCONFIG_DIR = LIBRARY_DIR / "pkgconfig"
SIM_DIR = LIBRARY_DIR / "cudapool" / "sim"
BRIDGE = LIBRARY_DIR / "libcudapool_bridge.so"
