"""The PyTorch plug-in."""

import functools
import warnings

from . import _adapter
from ._interconnect import prepare_for_mpi

_WITHOUT_ADAPTER = """\
cudapool: PyTorch is on the pool, but without the adapter, because {cause}
These are missing: memory snapshots and history, the profiler's memory columns, out-of-memory observers, \
cudnn.benchmark, mode="reduce-overhead", graphs that share a pool, MemPool, and sending tensors to other processes.
To get them, run cudapool-build-adapter where there is a C++20 compiler."""


@functools.cache
def use_in_pytorch() -> None:
    """Makes PyTorch allocate from the pool, for good. Call it before PyTorch first uses the GPU."""
    import torch

    from . import _pytorch_pluggable, _pytorch_sharing

    if not torch.backends.cuda.is_built():
        raise RuntimeError("cudapool: this PyTorch was built without CUDA")
    if torch.cuda.is_initialized():
        raise RuntimeError("cudapool: call use_in_pytorch() before PyTorch first uses the GPU")

    prepare_for_mpi()
    try:
        _adapter.load().adapter_install()
    except _adapter.BuildError as error:
        _pytorch_pluggable.install()
        warnings.warn(_WITHOUT_ADAPTER.format(cause=error), RuntimeWarning, stacklevel=2)
    else:
        _pytorch_sharing.install()
