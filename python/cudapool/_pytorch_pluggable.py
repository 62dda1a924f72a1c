"""PyTorch's pluggable allocator on the pool. It needs no compiler, but cannot answer all of PyTorch's calls."""

import ctypes

from . import _pytorch_statistics
from ._library import library
from ._paths import BRIDGE

_HOOKS = {
    "set_record_stream_fn": "bridge_torch_record_stream",
    "set_reset_fn": "bridge_torch_empty_cache",
    "set_memory_fraction_fn": "bridge_torch_set_memory_fraction",
    "set_begin_allocate_to_pool": "bridge_torch_capture_begin",
    "set_end_allocate_to_pool_fn": "bridge_torch_capture_end",
}

# c10::Error::Error(SourceLocation, std::string), and the type of c10::OutOfMemoryError. The first name spells out its
# signature, so a PyTorch with another one is not called wrongly: the symbol is just missing.
_ERROR_SYMBOLS = (
    "_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
    "_ZTIN3c1016OutOfMemoryErrorE",
)


def _address(loaded: ctypes.CDLL, symbol: str) -> int | None:
    return ctypes.cast(getattr(loaded, symbol, 0), ctypes.c_void_p).value


def install() -> None:
    import torch

    torch_library = ctypes.CDLL(torch._C.__file__)
    library().bridge_torch_set_error(*(_address(torch_library, symbol) for symbol in _ERROR_SYMBOLS))

    allocator = torch.cuda.memory.CUDAPluggableAllocator(str(BRIDGE), "bridge_torch_allocate", "bridge_torch_free")
    for setter, hook in _HOOKS.items():
        getattr(allocator.allocator(), setter)(_address(library(), hook))
    torch.cuda.memory.change_current_allocator(allocator)
    _pytorch_statistics.install()
