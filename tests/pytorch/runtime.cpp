// The CUDA runtime's calls that PyTorch makes around its allocator, on the simulated driver, which the real runtime
// refuses. It is preloaded. No kernel runs.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace {

thread_local int current_device;

CUcontext primary(int device) {
  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, device);
  return context;
}

CUresult bind(int device) {
  CUcontext context;
  cuInit(0);
  if (const CUresult status = cuDevicePrimaryCtxRetain(&context, device)) return status;
  current_device = device;
  return cuCtxSetCurrent(context);
}

void bind_if_unbound() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  if (!context) bind(current_device);
}

CUdeviceptr address(const void *ptr) { return reinterpret_cast<CUdeviceptr>(ptr); }
CUdeviceptr *output(void **ptr) { return reinterpret_cast<CUdeviceptr *>(ptr); }

CUresult describe(cudaDeviceProp &it, int device) {
  it = {};
  it.major = 9, it.multiProcessorCount = 132, it.warpSize = 32;
  it.maxThreadsPerBlock = 1024, it.maxThreadsPerMultiProcessor = 2048, it.sharedMemPerBlock = 48 << 10;
  std::fill_n(it.maxGridSize, 3, 65535), std::fill_n(it.maxThreadsDim, 3, 1024);
  return cuDeviceTotalMem(&it.totalGlobalMem, device);
}

}  // namespace

#define ANSWER(signature, ...) \
  extern "C" cudaError_t signature { return static_cast<cudaError_t>((__VA_ARGS__)); }
#define IN_CONTEXT(signature, ...) ANSWER(signature, bind_if_unbound(), __VA_ARGS__)

// cuda.h declares only a later version.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, cudaStreamCaptureStatus *, unsigned long long *, CUgraph *,
                                              const CUgraphNode **, size_t *);

// clang-format off
ANSWER(cudaGetLastError(), 0)
ANSWER(cudaPeekAtLastError(), 0)
ANSWER(cudaDriverGetVersion(int *version), cuDriverGetVersion(version))
ANSWER(cudaRuntimeGetVersion(int *version), cuDriverGetVersion(version))
ANSWER(cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version, unsigned long long flags,
                                        cudaDriverEntryPointQueryResult *found),
       cuGetProcAddress(name, out, version, flags, reinterpret_cast<CUdriverProcAddressQueryResult *>(found)))

ANSWER(cudaGetDeviceCount(int *count), cuInit(0), cuDeviceGetCount(count))
ANSWER(cudaGetDevice(int *device), *device = current_device, 0)
ANSWER(cudaSetDevice(int device), bind(device))
ANSWER(cudaGetDeviceProperties(cudaDeviceProp *out, int device), describe(*out, device))
ANSWER(cudaDeviceGetAttribute(int *value, cudaDeviceAttr, int), *value = 1, 0)
ANSWER(cudaDeviceCanAccessPeer(int *can, int, int), *can = std::getenv("DEVICES_ARE_PEERS") != nullptr, 0)
IN_CONTEXT(cudaDeviceEnablePeerAccess(int peer, unsigned flags), cuCtxEnablePeerAccess(primary(peer), flags))
ANSWER(cudaDeviceGetStreamPriorityRange(int *least, int *greatest), *least = 0, *greatest = -5, 0)
IN_CONTEXT(cudaDeviceSynchronize(), cuCtxSynchronize())

IN_CONTEXT(cudaMalloc(void **ptr, size_t size), cuMemAlloc(output(ptr), size))
IN_CONTEXT(cudaFree(void *ptr), cuMemFree(address(ptr)))
IN_CONTEXT(cudaHostAlloc(void **ptr, size_t size, unsigned flags), cuMemHostAlloc(ptr, size, flags))
IN_CONTEXT(cudaFreeHost(void *ptr), cuMemFreeHost(ptr))
IN_CONTEXT(cudaMemGetInfo(size_t *free_bytes, size_t *total), cuMemGetInfo(free_bytes, total))
IN_CONTEXT(cudaMemsetAsync(void *ptr, int value, size_t size, CUstream on), cuMemsetD8Async(address(ptr), value, size, on))
IN_CONTEXT(cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind, CUstream on),
           cuMemcpyAsync(address(to), address(from), size, on))
IN_CONTEXT(cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t size, CUstream on),
           cuMemcpyPeerAsync(address(to), primary(to_device), address(from), primary(from_device), size, on))
IN_CONTEXT(cudaIpcGetMemHandle(cudaIpcMemHandle_t *out, void *ptr),
           cuIpcGetMemHandle(reinterpret_cast<CUipcMemHandle *>(out), address(ptr)))
IN_CONTEXT(cudaIpcOpenMemHandle(void **ptr, cudaIpcMemHandle_t handle, unsigned flags),
           cuIpcOpenMemHandle(output(ptr), __builtin_bit_cast(CUipcMemHandle, handle), flags))
IN_CONTEXT(cudaIpcCloseMemHandle(void *ptr), cuIpcCloseMemHandle(address(ptr)))

IN_CONTEXT(cudaStreamCreateWithPriority(CUstream *out, unsigned flags, int), cuStreamCreate(out, flags))
IN_CONTEXT(cudaStreamSynchronize(CUstream stream), cuStreamSynchronize(stream))
IN_CONTEXT(cudaStreamWaitEvent(CUstream stream, CUevent event, unsigned flags), cuStreamWaitEvent(stream, event, flags))
IN_CONTEXT(cudaEventCreateWithFlags(CUevent *out, unsigned), cuEventCreate(out, CU_EVENT_DISABLE_TIMING))
IN_CONTEXT(cudaEventRecord(CUevent event, CUstream stream), cuEventRecord(event, stream))
IN_CONTEXT(cudaEventRecordWithFlags(CUevent event, CUstream stream, unsigned), cuEventRecord(event, stream))
IN_CONTEXT(cudaEventQuery(CUevent event), cuEventQuery(event))
IN_CONTEXT(cudaEventSynchronize(CUevent event), cuEventSynchronize(event))
IN_CONTEXT(cudaEventDestroy(CUevent event), cuEventDestroy(event))
// The simulated driver shares no events, so the receiver gets one that has finished.
ANSWER(cudaIpcGetEventHandle(cudaIpcEventHandle_t *out, CUevent), *out = {}, 0)
IN_CONTEXT(cudaIpcOpenEventHandle(CUevent *out, cudaIpcEventHandle_t), cuEventCreate(out, CU_EVENT_DISABLE_TIMING))

IN_CONTEXT(cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode),
           cuThreadExchangeStreamCaptureMode(reinterpret_cast<CUstreamCaptureMode *>(mode)))
IN_CONTEXT(cudaStreamBeginCapture(CUstream stream, cudaStreamCaptureMode mode),
           cuStreamBeginCapture(stream, static_cast<CUstreamCaptureMode>(mode)))
IN_CONTEXT(cudaStreamEndCapture(CUstream stream, CUgraph *out), cuStreamEndCapture(stream, out))
IN_CONTEXT(cudaStreamIsCapturing(CUstream stream, cudaStreamCaptureStatus *out),
           cuStreamIsCapturing(stream, reinterpret_cast<CUstreamCaptureStatus *>(out)))
IN_CONTEXT(cudaStreamGetCaptureInfo(CUstream stream, cudaStreamCaptureStatus *status, unsigned long long *id,
                                    CUgraph *graph, const CUgraphNode **last, const cudaGraphEdgeData **, size_t *count),
           cuStreamGetCaptureInfo_v2(stream, status, id, graph, last, count))
ANSWER(cudaGraphGetNodes(CUgraph, CUgraphNode *, size_t *count), *count = 1, 0)
IN_CONTEXT(cudaGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long),
           cuGraphInstantiateWithFlags(out, graph, 0))
IN_CONTEXT(cudaGraphLaunch(CUgraphExec graph, CUstream stream), cuGraphLaunch(graph, stream))
IN_CONTEXT(cudaGraphDestroy(CUgraph graph), cuGraphDestroy(graph))
IN_CONTEXT(cudaGraphExecDestroy(CUgraphExec graph), cuGraphExecDestroy(graph))
// clang-format on

// Anything but 0 makes `<<<...>>>` skip its kernel.
extern "C" unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, CUstream) { return 1; }
