"""The commands that pip installs."""

import argparse
import os
import signal
import sys

from . import _adapter, _paths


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


def build_adapter() -> None:
    parser = argparse.ArgumentParser(
        prog="cudapool-build-adapter",
        description="Build the adapter for the installed PyTorch now, and not at its first use. It needs no GPU.",
    )
    parser.add_argument("--user", action="store_true", help="put it into your own cache, and not into the package")
    folder = _adapter.user_folder() if parser.parse_args().user else _adapter.package_folder()
    try:
        print(_adapter.build(folder))
    except (ImportError, _adapter.BuildError) as error:
        sys.exit(f"cudapool: the adapter was not built: {error}")
