"""The commands that pip installs."""

import argparse
import os
import signal
import sys

from . import _paths


def cudapool() -> None:
    """Becomes the native command, which has to stay beside its libraries."""
    # Python ignores these two, and a program that the command runs would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(_paths.COMMAND, ["cudapool", *sys.argv[1:]])


def config() -> None:
    parser = argparse.ArgumentParser(prog="cudapool-config", description="Print where cudapool's native files are.")
    choice = parser.add_mutually_exclusive_group(required=True)
    for flag, path, meaning in [
        ("--prefix", _paths.PREFIX, "the whole tree, for CMAKE_PREFIX_PATH"),
        ("--cmake-dir", _paths.CMAKE_DIR, "the CMake package, for cudapool_DIR"),
        ("--pkgconfig-dir", _paths.PKGCONFIG_DIR, "cudapool.pc, for PKG_CONFIG_PATH"),
        ("--include-dir", _paths.INCLUDE_DIR, "the headers"),
        ("--library-dir", _paths.LIBRARY_DIR, "the library and the preload"),
        ("--sim-dir", _paths.SIM_DIR, "the simulated driver, for LD_LIBRARY_PATH"),
    ]:
        choice.add_argument(flag, dest="path", action="store_const", const=path, help=meaning)
    print(parser.parse_args().path)
