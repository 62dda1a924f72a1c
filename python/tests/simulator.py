"""The simulated driver's calls and controls, for tests that play a framework's part."""

import contextlib
import ctypes
import dataclasses
from collections.abc import Iterator

MIB = 1 << 20
_NON_BLOCKING = 1
_WRITE = 1
_PROCESSORS = 1
_WITH_DEFAULT_STREAM = 1


@dataclasses.dataclass(frozen=True)
class Stream:
    ptr: int


DEFAULT_STREAM = Stream(0)
PER_THREAD_STREAM = Stream(2)


class Simulator:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.driver.cudapool_sim_last_violation.restype = ctypes.c_char_p
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: object) -> None:
        assert getattr(self.driver, name)(*arguments) == 0, name

    def handle(self, name: str, *arguments: object) -> int:
        """Makes a call whose first parameter receives a handle."""
        result = ctypes.c_void_p()
        self.call(name, ctypes.byref(result), *arguments)
        return result.value or 0

    def set_device(self, device: int) -> None:
        self.call("cuCtxSetCurrent", ctypes.c_void_p(self.handle("cuDevicePrimaryCtxRetain", device)))

    def new_stream(self) -> Stream:
        return Stream(self.handle("cuStreamCreate", _NON_BLOCKING))

    def new_green_context(self) -> ctypes.c_void_p:
        """On the first device."""
        resource = ctypes.create_string_buffer(1024)
        self.call("cuDeviceGetDevResource", 0, resource, _PROCESSORS)
        description = ctypes.c_void_p(self.handle("cuDevResourceGenerateDesc", resource, 1))
        return ctypes.c_void_p(self.handle("cuGreenCtxCreate", description, 0, _WITH_DEFAULT_STREAM))

    @contextlib.contextmanager
    def capture(self, stream: Stream) -> Iterator[None]:
        """In the strictest mode. The graph is destroyed at once."""
        handle, graph = ctypes.c_void_p(stream.ptr), ctypes.c_void_p()
        self.call("cuStreamBeginCapture_v2", handle, 0)
        yield
        self.call("cuStreamEndCapture", handle, ctypes.byref(graph))
        self.call("cuGraphDestroy", graph)

    def write(self, stream: Stream, address: int, size: int) -> None:
        """Queues a kernel. It is a violation if it is not ordered behind the last user of that memory."""
        arguments = ctypes.c_void_p(stream.ptr), ctypes.c_uint64(address), ctypes.c_size_t(size)
        self.call("cudapool_sim_launch", *arguments, _WRITE)
