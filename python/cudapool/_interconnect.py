"""Chooses memory that MPI and UCX can send. Within a node they use the driver's IPC, which refuses pages."""

import contextlib
import functools
import os
import re
import sys
from pathlib import Path

from ._control import is_chosen, set_option, snapshot
from ._imports import when_imported

# Open MPI; MPICH, Intel MPI and Slurm; PMIx; MVAPICH; Cray's PALS.
_LAUNCHER_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID")
# Vendors and wheels add to a library's name, as in libmpi_cray.so and libucp-1a2b3c4d.so.
_LIBRARY = re.compile(rb"/lib(mpi|mpich|ucp)([-_][^/\n]*)?\.so")
_MODULES = ("mpi4py", "ucp", "ucxx", "nixl")


def _has_library() -> bool:
    with contextlib.suppress(OSError):
        return bool(_LIBRARY.search(Path("/proc/self/maps").read_bytes()))
    return False


def _use_segments() -> None:
    if is_chosen("BACKING"):
        return
    set_option("BACKING", "segments")
    if any(budget["pages"] for budget in snapshot()["budgets"]):
        print(
            "cudapool: MPI or UCX may refuse GPU memory that was allocated before it was imported. "
            "Import it first, or set CUDAPOOL_BACKING=segments",
            file=sys.stderr,
        )


@functools.cache
def prepare_for_mpi() -> None:
    """Sets BACKING=segments, now or at a later import, if the process may use MPI or UCX. It starts no driver."""
    if any(name in os.environ for name in _LAUNCHER_VARIABLES) or _has_library():
        _use_segments()
    else:
        for module in _MODULES:
            when_imported(module, _use_segments)
