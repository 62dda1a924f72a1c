"""Allocates from all kinds of Python frames. Each size names a case. Usage: stack_programs.py LIBRARY"""

import ctypes
import sys
import threading

driver = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0


def allocate(size, library=driver):
    driver.cuCtxSetCurrent(context)
    assert library.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size)) == 0  # the call


def größe():
    yield allocate(2)  # a generator


class Layer:
    def __init__(self):
        allocate(3)  # a constructor


allocate(1)  # the top
list(größe())  # a call from C
for _ in range(100):
    Layer()  # specialised
allocate(4, ctypes.PyDLL("libcuda.so.1"))  # with the GIL
thread = threading.Thread(target=allocate, args=(5,))
thread.start()
thread.join()
for line in range(1, 40):
    exec(compile("\n" * (line - 1) + "allocate(100 + line)", f"cell{line}", "exec"))

extension = ctypes.CDLL(sys.argv[1])
for _ in range(2):
    extension.fill_cache(6)  # an extension
# The GIL is held from the thread's start to its end.
ctypes.PyDLL(sys.argv[1]).allocate_on_thread(context, b"worker", 7)  # joins a thread
allocate(8)  # before a pass
extension.allocate_on_thread(context, b"pt_autograd_0", 9)
