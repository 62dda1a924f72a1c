"""As much of CuPy as its plug-in touches, on the simulated driver. Its own pool is always empty."""

import collections
import contextlib
import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_size_t)
_host_calls: dict[int, tuple[Callable[[Any], object], object]] = {}


def _call(name: str, *arguments: object) -> None:
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments) == 0, name


def _result(name: str, *arguments: object) -> int:
    result = ctypes.c_size_t()
    _call(name, ctypes.byref(result), *arguments)
    return result.value


def _get_device() -> int:
    _call("cuInit", 0)
    if not _result("cuCtxGetCurrent"):
        _set_device(0)
    return _result("cuCtxGetDevice")


def _set_device(device: int) -> None:
    _call("cuInit", 0)
    _call("cuCtxSetCurrent", ctypes.c_void_p(_result("cuDevicePrimaryCtxRetain", device)))


def _memory_info() -> tuple[int, int]:
    total = ctypes.c_size_t()
    return _result("cuMemGetInfo_v2", ctypes.byref(total)), total.value


@_HostFunction
def _run_host_call(key: int) -> None:
    function, argument = _host_calls.pop(key)
    function(argument)


class ExternalStream:
    def __init__(self, ptr: int) -> None:
        self.ptr = ptr

    def __enter__(self) -> Any:
        _local.streams.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _local.streams.pop()

    def synchronize(self) -> None:
        _call("cuStreamSynchronize", ctypes.c_void_p(self.ptr))

    def launch_host_func(self, function: Callable[[Any], object], argument: object) -> None:
        call = function, argument
        _host_calls[id(call)] = call
        _call("cuLaunchHostFunc", ctypes.c_void_p(self.ptr), _run_host_call, ctypes.c_size_t(id(call)))


class Stream(ExternalStream):
    _foreign_stream_ref: object = None

    def __init__(self) -> None:
        _get_device()
        super().__init__(_result("cuStreamCreate", 0))

    @classmethod
    def from_external(cls, lender: Any) -> "Stream":
        stream = cls.__new__(cls)
        stream.ptr, stream._foreign_stream_ref = lender.__cuda_stream__()[1], lender
        return stream

    def __del__(self) -> None:
        if self._foreign_stream_ref is None:
            # CUDA's runtime needs the context, which a host function cannot reach.
            _get_device()
            _call("cuStreamDestroy_v2", ctypes.c_void_p(self.ptr))


class _Local(threading.local):
    def __init__(self) -> None:
        self.streams = [ExternalStream(0)]
        self.hooks: dict[str, MemoryHook] = collections.OrderedDict()
        self.allocator: Any = None


class MemoryHook:
    name = "MemoryHook"

    def __enter__(self) -> Any:
        _local.hooks[self.name] = self
        return self

    def __exit__(self, *_: object) -> None:
        del _local.hooks[self.name]


class BaseMemory:
    __slots__ = ("device_id", "ptr", "size")


class MemoryPointer:
    def __init__(self, mem: BaseMemory, offset: int) -> None:
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


class OutOfMemoryError(MemoryError):
    def __init__(self, size: int, total: int, limit: int) -> None:
        super().__init__(f"Out of memory allocating {size:,} bytes ({total:,} so far, limit set to: {limit:,} bytes).")


class MemoryPool:
    # Like an extension type, it has no __dict__.
    __slots__ = ("_limits",)

    def __init__(self) -> None:
        self._limits = collections.defaultdict(lambda: int(os.environ.get("CUPY_GPU_MEMORY_LIMIT", "0")))

    def used_bytes(self) -> int:
        return 0

    free_bytes = total_bytes = n_free_blocks = used_bytes

    def free_all_blocks(self, stream: object = None) -> None:
        _get_device()

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        self._limits[_get_device()] = int(size or (fraction or 0) * _memory_info()[1])

    def get_limit(self) -> int:
        return self._limits[_get_device()]


@contextlib.contextmanager
def _using_allocator(allocator: Any) -> Iterator[None]:
    before, _local.allocator = _local.allocator, allocator
    try:
        yield
    finally:
        _local.allocator = before


def get_default_memory_pool() -> MemoryPool:
    return _default_pool


_local = _Local()
_default_pool = MemoryPool()
_allocators: list[Any] = [None]
cuda = SimpleNamespace(
    BaseMemory=BaseMemory,
    ExternalStream=ExternalStream,
    MemoryHook=MemoryHook,
    MemoryPointer=MemoryPointer,
    MemoryPool=MemoryPool,
    Stream=Stream,
    alloc=lambda size: cuda.get_allocator()(size),
    get_allocator=lambda: _local.allocator or _allocators[-1],
    get_current_stream=lambda device=-1: _local.streams[-1],
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    memory_hook=SimpleNamespace(get_memory_hooks=lambda: _local.hooks, _has_memory_hooks=lambda: True),
    runtime=SimpleNamespace(
        deviceSynchronize=lambda: _call("cuCtxSynchronize"),
        getDevice=_get_device,
        memGetInfo=_memory_info,
        setDevice=_set_device,
        streamCreate=lambda: _result("cuStreamCreate", 0),
        streamDestroy=lambda stream: _call("cuStreamDestroy_v2", ctypes.c_void_p(stream)),
    ),
    set_allocator=_allocators.append,
    using_allocator=_using_allocator,
)
