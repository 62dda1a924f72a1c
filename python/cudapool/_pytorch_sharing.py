"""Lets a process that has not chosen the plug-in receive the pool's tensors."""

from typing import Any

from torch.multiprocessing import reductions

from . import _adapter

_pytorchs_rebuild = reductions.rebuild_cuda_tensor


def rebuild_cuda_tensor(*arguments: Any, **named: Any) -> Any:
    """A tensor's pickle names this function, so the receiver imports it."""
    _adapter.load().adapter_install_importer()
    return _pytorchs_rebuild(*arguments, **named)


def install() -> None:
    reductions.rebuild_cuda_tensor = rebuild_cuda_tensor
