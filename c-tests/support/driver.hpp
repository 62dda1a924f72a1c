// The driver API without a toolkit: cu::MemAlloc(...) calls cuMemAlloc_v2 in whichever libcuda.so.1
// the loader finds, so one binary runs on the simulated and the real driver, and under the preload.
// Device addresses are written as void *, which is passed as a CUdeviceptr is.
#pragma once

#include <cstddef>
#include <cstdint>

struct CUarray_st;
struct CUctx_st;
struct CUevent_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgreenCtx_st;
struct CUmemPoolHandle_st;
struct CUstream_st;

namespace cu {

using Array = CUarray_st *;
using Context = CUctx_st *;
using Event = CUevent_st *;
using Graph = CUgraph_st *;
using GraphExec = CUgraphExec_st *;
using GreenContext = CUgreenCtx_st *;
using MemoryPool = CUmemPoolHandle_st *;
using Stream = CUstream_st *;

struct IpcHandle {
  unsigned char bytes[64];
};

struct ArrayDescriptor {
  size_t width, height;
  unsigned format, channels;
};

// CUmemPoolProps, for device memory.
struct PoolProperties {
  int allocation_type = 1, handle_types = 0, location_type = 1, device = 0;
  void *security = nullptr;
  size_t max_size = 0;
  unsigned char rest[56] = {};
};

// The CUmemPool_attribute values that count bytes.
enum PoolFigure { release_threshold = 4, reserved, reserved_high, used, used_high };

// CUdevResource, with room for it to grow.
struct Resource {
  alignas(8) unsigned char bytes[256];
};

inline const Stream legacy_stream = reinterpret_cast<Stream>(1);
inline const Stream per_thread_stream = reinterpret_cast<Stream>(2);
constexpr unsigned non_blocking = 1;
constexpr int capture_global = 0, capture_thread_local = 1, capture_relaxed = 2;
constexpr int not_ready = 600, capture_unsupported = 900, capture_invalidated = 901;

// Null if there is no driver or it lacks the symbol.
void *find(const char *symbol);
void *require(const char *symbol);
bool simulated();
// Makes the device's primary context current; skips the test if there is no such device.
Context open(int device = 0);
// A green context with all of device 0's multiprocessors. It needs a driver for CUDA 12.4.
GreenContext new_green_context();
// Sets the simulated driver up with two devices. Call it before anything else.
void want_two_devices();

template <class Signature>
struct Call;
template <class Result, class... Arguments>
struct Call<Result(Arguments...)> {
  const char *symbol;
  void *address = nullptr;
  Result operator()(Arguments... arguments) {
    void *function = __atomic_load_n(&address, __ATOMIC_RELAXED);
    if (!function) __atomic_store_n(&address, function = require(symbol), __ATOMIC_RELAXED);
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }
};

#define DRIVER_CALL(name, version, ...) \
  inline Call<int(__VA_ARGS__)> name { "cu" #name version }
DRIVER_CALL(Init, "", unsigned);
DRIVER_CALL(DriverGetVersion, "", int *);
DRIVER_CALL(DeviceGetCount, "", int *);
DRIVER_CALL(DevicePrimaryCtxRetain, "", Context *, int);
DRIVER_CALL(DevicePrimaryCtxRelease, "_v2", int);
DRIVER_CALL(DevicePrimaryCtxReset, "_v2", int);
DRIVER_CALL(DevicePrimaryCtxGetState, "", int, unsigned *, int *);
DRIVER_CALL(CtxCreate, "_v2", Context *, unsigned, int);
DRIVER_CALL(CtxDestroy, "_v2", Context);
DRIVER_CALL(CtxGetCurrent, "", Context *);
DRIVER_CALL(CtxSetCurrent, "", Context);
DRIVER_CALL(CtxSynchronize, "", void);
DRIVER_CALL(CtxEnablePeerAccess, "", Context, unsigned);
DRIVER_CALL(DeviceGetDevResource, "", int, Resource *, int);
DRIVER_CALL(DevResourceGenerateDesc, "", void **, Resource *, unsigned);
DRIVER_CALL(GreenCtxCreate, "", GreenContext *, void *, int, unsigned);
DRIVER_CALL(GreenCtxDestroy, "", GreenContext);
DRIVER_CALL(CtxFromGreenCtx, "", Context *, GreenContext);
DRIVER_CALL(StreamCreate, "", Stream *, unsigned);
DRIVER_CALL(StreamDestroy, "_v2", Stream);
DRIVER_CALL(StreamQuery, "", Stream);
DRIVER_CALL(StreamSynchronize, "", Stream);
DRIVER_CALL(StreamWaitEvent, "", Stream, Event, unsigned);
DRIVER_CALL(StreamWaitValue32, "_v2", Stream, void *, uint32_t, unsigned);
DRIVER_CALL(StreamBeginCapture, "_v2", Stream, int);
DRIVER_CALL(StreamIsCapturing, "", Stream, int *);
DRIVER_CALL(StreamEndCapture, "", Stream, Graph *);
DRIVER_CALL(LaunchHostFunc, "", Stream, void (*)(void *), void *);
DRIVER_CALL(EventCreate, "", Event *, unsigned);
DRIVER_CALL(EventDestroy, "_v2", Event);
DRIVER_CALL(EventRecord, "", Event, Stream);
DRIVER_CALL(GraphInstantiateWithFlags, "", GraphExec *, Graph, unsigned long long);
DRIVER_CALL(GraphLaunch, "", GraphExec, Stream);
DRIVER_CALL(GraphDestroy, "", Graph);
DRIVER_CALL(GraphExecDestroy, "", GraphExec);
DRIVER_CALL(MemAlloc, "_v2", void **, size_t);
DRIVER_CALL(MemAllocPitch, "_v2", void **, size_t *, size_t, size_t, unsigned);
DRIVER_CALL(MemAllocAsync, "", void **, size_t, Stream);
DRIVER_CALL(MemAllocFromPoolAsync, "", void **, size_t, MemoryPool, Stream);
DRIVER_CALL(MemPoolCreate, "", MemoryPool *, const PoolProperties *);
DRIVER_CALL(MemPoolDestroy, "", MemoryPool);
DRIVER_CALL(MemPoolGetAttribute, "", MemoryPool, int, void *);
DRIVER_CALL(MemPoolSetAttribute, "", MemoryPool, int, const void *);
DRIVER_CALL(MemPoolTrimTo, "", MemoryPool, size_t);
DRIVER_CALL(DeviceGetDefaultMemPool, "", MemoryPool *, int);
DRIVER_CALL(DeviceGetMemPool, "", MemoryPool *, int);
DRIVER_CALL(DeviceSetMemPool, "", int, MemoryPool);
DRIVER_CALL(MemAllocManaged, "", void **, size_t, unsigned);
DRIVER_CALL(MemHostAlloc, "", void **, size_t, unsigned);
DRIVER_CALL(MemHostGetFlags, "", unsigned *, void *);
DRIVER_CALL(MemHostGetDevicePointer, "_v2", void **, void *, unsigned);
DRIVER_CALL(MemHostRegister, "_v2", void *, size_t, unsigned);
DRIVER_CALL(MemHostUnregister, "", void *);
DRIVER_CALL(MemRetainAllocationHandle, "", unsigned long long *, void *);
DRIVER_CALL(MemFree, "_v2", void *);
DRIVER_CALL(MemFreeAsync, "", void *, Stream);
DRIVER_CALL(MemFreeHost, "", void *);
DRIVER_CALL(MemGetInfo, "_v2", size_t *, size_t *);
DRIVER_CALL(MemGetAddressRange, "_v2", void **, size_t *, void *);
DRIVER_CALL(MemAdvise, "", void *, size_t, int, int);
DRIVER_CALL(MemRangeGetAttribute, "", void *, size_t, int, void *, size_t);
DRIVER_CALL(PointerGetAttribute, "", void *, int, void *);
DRIVER_CALL(PointerGetAttributes, "", unsigned, const int *, void **, void *);
DRIVER_CALL(PointerSetAttribute, "", const void *, int, void *);
DRIVER_CALL(MemsetD8Async, "", void *, unsigned char, size_t, Stream);
DRIVER_CALL(MemcpyAsync, "", void *, const void *, size_t, Stream);
DRIVER_CALL(MemcpyDtoHAsync, "_v2", void *, const void *, size_t, Stream);
DRIVER_CALL(ArrayCreate, "_v2", Array *, const ArrayDescriptor *);
DRIVER_CALL(ArrayDestroy, "", Array);
DRIVER_CALL(ArrayGetDescriptor, "_v2", void *, Array);
DRIVER_CALL(IpcGetMemHandle, "", IpcHandle *, void *);
DRIVER_CALL(IpcOpenMemHandle, "_v2", void **, IpcHandle, unsigned);
DRIVER_CALL(IpcCloseMemHandle, "", void *);
#undef DRIVER_CALL

inline bool has_host_pages() {
  int version = 0;
  return DriverGetVersion(&version) == 0 && version >= 12020;
}

}  // namespace cu
