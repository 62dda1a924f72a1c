/* Sends this source file's cudaMalloc, cudaFree and their kin to the pool. For C99, C++ and CUDA.
 *
 * Include it after all other headers. Frees pass memory that the pool does not own on to the runtime.
 * Every function is static, so each source file keeps its own meaning of stream 0. See docs/migration.md. */
#ifndef CUDAPOOL_REDIRECT_H
#define CUDAPOOL_REDIRECT_H
#include <cuda_runtime.h>
#include <cudapool.h>

/* Many programs check cudaGetLastError instead of the result. The runtime has no call that sets it,
 * so this makes a call that fails in the same way. */
static inline cudaError_t pool_redirect_result(pool_status status) {
  void *unused;
  if (status == POOL_ERROR_OUT_OF_MEMORY)
    (void)cudaMalloc(&unused, SIZE_MAX);
  else if (status != POOL_SUCCESS)
    (void)cudaMalloc((void **)NULL, 1);
  return (cudaError_t)status;
}

static inline int pool_redirect_owns(const void *ptr) { return ptr && pool_kind_of(ptr) != POOL_KIND_NONE; }

static inline cudaError_t pool_redirect_allocate(void **ptr, size_t size, pool_kind kind, unsigned flags) {
  pool_request_t request = POOL_REQUEST_INIT;
  request.size = size;
  request.kind = kind;
  request.driver_flags = flags;
  return pool_redirect_result(pool_allocate(ptr, &request, NULL));
}

static inline cudaError_t pool_cudaMalloc(void **ptr, size_t size) {
  return pool_redirect_result(pool_malloc(ptr, size));
}

static inline cudaError_t pool_cudaMallocAsync(void **ptr, size_t size, cudaStream_t stream) {
  return pool_redirect_result(pool_malloc_async(ptr, size, stream));
}

static inline cudaError_t pool_cudaMallocPitch(void **ptr, size_t *pitch, size_t width, size_t height) {
  return pool_redirect_result(pool_malloc_pitch(ptr, pitch, width, height));
}

static inline cudaError_t pool_cudaMalloc3D(struct cudaPitchedPtr *out, struct cudaExtent extent) {
  if (!out || !extent.depth || extent.height > SIZE_MAX / extent.depth) return cudaMalloc3D(out, extent);
  out->xsize = extent.width;
  out->ysize = extent.height;
  return pool_cudaMallocPitch(&out->ptr, &out->pitch, extent.width, extent.height * extent.depth);
}

static inline cudaError_t pool_cudaHostAlloc(void **ptr, size_t size, unsigned flags) {
  const pool_kind kind = flags & cudaHostAllocWriteCombined ? POOL_KIND_WRITE_COMBINED : POOL_KIND_PINNED;
  return pool_redirect_allocate(ptr, size, kind, flags);
}

static inline cudaError_t pool_cudaMallocHost(void **ptr, size_t size) { return pool_cudaHostAlloc(ptr, size, 0); }

static inline cudaError_t pool_cudaMallocManaged(void **ptr, size_t size, unsigned flags) {
  if (flags != cudaMemAttachGlobal && flags != cudaMemAttachHost) return cudaMallocManaged(ptr, size, flags);
  return pool_redirect_allocate(ptr, size, POOL_KIND_MANAGED, flags);
}

static inline cudaError_t pool_cudaFree(void *ptr) {
  return pool_redirect_owns(ptr) ? pool_redirect_result(pool_free(ptr)) : cudaFree(ptr);
}

static inline cudaError_t pool_cudaFreeHost(void *ptr) {
  return pool_redirect_owns(ptr) ? pool_redirect_result(pool_free(ptr)) : cudaFreeHost(ptr);
}

static inline cudaError_t pool_cudaFreeAsync(void *ptr, cudaStream_t stream) {
  return pool_redirect_owns(ptr) ? pool_redirect_result(pool_free_async(ptr, stream)) : cudaFreeAsync(ptr, stream);
}

/* Fills in the CUarray_format and the channels, or returns 0 for an element that the pool does not cache. */
static inline int pool_redirect_describe(pool_array_desc_t *desc, const struct cudaChannelFormatDesc *element) {
  const int bits = element->x;
  if (bits != 8 && bits != 16 && bits != 32) return 0;
  if (element->y && element->y != bits) return 0;
  if (element->z != element->w || (element->z && element->z != element->y)) return 0;
  desc->channels = element->z ? 4 : element->y ? 2 : 1;
  desc->format = 0;
  if (element->f == cudaChannelFormatKindUnsigned) desc->format = 0x01 + (uint32_t)bits / 16;
  if (element->f == cudaChannelFormatKindSigned) desc->format = 0x08 + (uint32_t)bits / 16;
  if (element->f == cudaChannelFormatKindFloat && bits != 8) desc->format = bits == 16 ? 0x10 : 0x20;
  return desc->format != 0;
}

static inline cudaError_t pool_cudaMallocArray(cudaArray_t *array, const struct cudaChannelFormatDesc *element,
                                               size_t width, size_t height, unsigned flags) {
  const unsigned pooled_flags = cudaArraySurfaceLoadStore | cudaArrayTextureGather;
  pool_array_desc_t desc = {width, height, 0, 0, flags};
  if (!element || !height || (flags & ~pooled_flags) || !pool_redirect_describe(&desc, element))
    return cudaMallocArray(array, element, width, height, flags);
  return pool_redirect_result(pool_array_malloc((struct CUarray_st **)(void *)array, &desc));
}

static inline cudaError_t pool_cudaFreeArray(cudaArray_t array) {
  if (!pool_redirect_owns(array)) return cudaFreeArray(array);
  return pool_redirect_result(pool_array_free((struct CUarray_st *)array));
}

/* Takes the result of a call that was to begin a capture, after pool_capture_begin. */
static inline cudaError_t pool_redirect_began(cudaError_t result) {
  if (result != cudaSuccess) (void)pool_capture_end();
  return result;
}

static inline cudaError_t pool_cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  const pool_status told = pool_capture_begin();
  if (told != POOL_SUCCESS) return pool_redirect_result(told);
  return pool_redirect_began(cudaStreamBeginCapture(stream, mode));
}

#if CUDART_VERSION >= 12030
static inline cudaError_t pool_cudaStreamBeginCaptureToGraph(cudaStream_t stream, cudaGraph_t graph,
                                                             const cudaGraphNode_t *dependencies,
                                                             const cudaGraphEdgeData *edges, size_t count,
                                                             enum cudaStreamCaptureMode mode) {
  const pool_status told = pool_capture_begin();
  if (told != POOL_SUCCESS) return pool_redirect_result(told);
  return pool_redirect_began(cudaStreamBeginCaptureToGraph(stream, graph, dependencies, edges, count, mode));
}
#undef cudaStreamBeginCaptureToGraph
#define cudaStreamBeginCaptureToGraph pool_cudaStreamBeginCaptureToGraph
#endif

static inline int pool_redirect_is_capturing(cudaStream_t stream) {
  enum cudaStreamCaptureStatus status;
  return cudaStreamIsCapturing(stream, &status) == cudaSuccess && status != cudaStreamCaptureStatusNone;
}

/* A failed call ends a broken capture, but not one that belongs to another stream: the stream's state tells. */
static inline cudaError_t pool_cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  const int was_capturing = pool_redirect_is_capturing(stream);
  const cudaError_t result = cudaStreamEndCapture(stream, graph);
  if (was_capturing && !pool_redirect_is_capturing(stream)) (void)pool_capture_end();
  return result;
}

static inline pool_status pool_redirect_reset(void *unused) {
  (void)unused;
  return (pool_status)cudaDeviceReset();
}

static inline cudaError_t pool_cudaDeviceReset(void) {
  int device = 0;
  const cudaError_t found = cudaGetDevice(&device);
  return found != cudaSuccess ? cudaDeviceReset()
                              : (cudaError_t)pool_context_end(NULL, device, pool_redirect_reset, NULL);
}

/* A free must now also wait for the current device, which can reach the peer's blocks. If access was enabled
 * already, that may have been in code that did not tell the pool. */
static inline cudaError_t pool_cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  int device = 0;
  pool_status told;
  const cudaError_t result = cudaDeviceEnablePeerAccess(peer, flags);
  if (result != cudaSuccess && result != cudaErrorPeerAccessAlreadyEnabled) return result;
  told = (pool_status)cudaGetDevice(&device);
  if (told == POOL_SUCCESS) told = pool_context_add(NULL);
  if (told == POOL_SUCCESS) told = pool_enable_peer_access(peer, device);
  return told != POOL_SUCCESS ? pool_redirect_result(told) : result;
}

/* The pool stands in for the memory pool that cudaMallocAsync would use, so it gives the same devices access. */
static inline cudaError_t pool_cudaMemPoolSetAccess(cudaMemPool_t memory_pool, const struct cudaMemAccessDesc *access,
                                                    size_t count) {
  int devices = 0, device;
  size_t i;
  cudaError_t result = cudaMemPoolSetAccess(memory_pool, access, count);
  if (result == cudaSuccess) result = cudaGetDeviceCount(&devices);
  for (device = 0; device < devices && result == cudaSuccess; device++) {
    cudaMemPool_t current = NULL;
    int has_pools = 0;
    result = cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, device);
    if (result == cudaSuccess && has_pools) result = cudaDeviceGetMemPool(&current, device);
    for (i = 0; i < count && result == cudaSuccess && current == memory_pool; i++)
      if (access[i].location.type == cudaMemLocationTypeDevice && access[i].flags != cudaMemAccessFlagsProtNone)
        result = pool_redirect_result(pool_enable_peer_access(device, access[i].location.id));
  }
  return result;
}

/* The runtime would give the handle of the whole segment, which opens to another block's bytes. */
static inline cudaError_t pool_cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *ptr) {
  if (!pool_redirect_owns(ptr)) return cudaIpcGetMemHandle(handle, ptr);
  return pool_redirect_result(pool_ipc_get_mem_handle(handle, ptr));
}

static inline cudaError_t pool_cudaIpcOpenMemHandle(void **ptr, cudaIpcMemHandle_t handle, unsigned int flags) {
  if (flags != cudaIpcMemLazyEnablePeerAccess) return cudaIpcOpenMemHandle(ptr, handle, flags);
  return pool_redirect_result(pool_ipc_open_mem_handle(ptr, &handle));
}

/* A file without this header may have opened the block. */
static inline cudaError_t pool_cudaIpcCloseMemHandle(void *ptr) {
  const pool_status status = pool_ipc_close(ptr);
  return status == POOL_ERROR_INVALID_VALUE ? cudaIpcCloseMemHandle(ptr) : pool_redirect_result(status);
}

#ifdef __cplusplus
/* The runtime's C++ overloads and default arguments. */
template <class T>
static inline void **pool_redirect_untyped(T **ptr) {
  return static_cast<void **>(static_cast<void *>(ptr));
}
template <class T>
static inline cudaError_t pool_cudaMalloc(T **ptr, size_t size) {
  return pool_cudaMalloc(pool_redirect_untyped(ptr), size);
}
template <class T>
static inline cudaError_t pool_cudaMallocAsync(T **ptr, size_t size, cudaStream_t stream) {
  return pool_cudaMallocAsync(pool_redirect_untyped(ptr), size, stream);
}
/* A program that names one of the driver's pools gets that pool. */
template <class T>
static inline cudaError_t pool_cudaMallocAsync(T **ptr, size_t size, cudaMemPool_t pool, cudaStream_t stream) {
  return cudaMallocFromPoolAsync(pool_redirect_untyped(ptr), size, pool, stream);
}
template <class T>
static inline cudaError_t pool_cudaMallocPitch(T **ptr, size_t *pitch, size_t width, size_t height) {
  return pool_cudaMallocPitch(pool_redirect_untyped(ptr), pitch, width, height);
}
template <class T>
static inline cudaError_t pool_cudaHostAlloc(T **ptr, size_t size, unsigned flags) {
  return pool_cudaHostAlloc(pool_redirect_untyped(ptr), size, flags);
}
template <class T>
static inline cudaError_t pool_cudaMallocHost(T **ptr, size_t size, unsigned flags = 0) {
  return pool_cudaHostAlloc(pool_redirect_untyped(ptr), size, flags);
}
template <class T>
static inline cudaError_t pool_cudaMallocManaged(T **ptr, size_t size, unsigned flags = cudaMemAttachGlobal) {
  return pool_cudaMallocManaged(pool_redirect_untyped(ptr), size, flags);
}
static inline cudaError_t pool_cudaMallocArray(cudaArray_t *array, const cudaChannelFormatDesc *element, size_t width,
                                               size_t height = 0) {
  return pool_cudaMallocArray(array, element, width, height, 0);
}
#endif

/* Under the per-thread default stream the runtime has made macros of these. */
#undef cudaMallocAsync
#undef cudaFreeAsync
#undef cudaStreamBeginCapture
#undef cudaStreamEndCapture

#define cudaMalloc pool_cudaMalloc
#define cudaMallocAsync pool_cudaMallocAsync
#define cudaMallocPitch pool_cudaMallocPitch
#define cudaMalloc3D pool_cudaMalloc3D
#define cudaHostAlloc pool_cudaHostAlloc
#define cudaMallocHost pool_cudaMallocHost
#define cudaMallocManaged pool_cudaMallocManaged
#define cudaMallocArray pool_cudaMallocArray
#define cudaFree pool_cudaFree
#define cudaFreeHost pool_cudaFreeHost
#define cudaFreeAsync pool_cudaFreeAsync
#define cudaFreeArray pool_cudaFreeArray
#define cudaStreamBeginCapture pool_cudaStreamBeginCapture
#define cudaStreamEndCapture pool_cudaStreamEndCapture
#define cudaDeviceReset pool_cudaDeviceReset
#define cudaDeviceEnablePeerAccess pool_cudaDeviceEnablePeerAccess
#define cudaMemPoolSetAccess pool_cudaMemPoolSetAccess
#define cudaIpcGetMemHandle pool_cudaIpcGetMemHandle
#define cudaIpcOpenMemHandle pool_cudaIpcOpenMemHandle
#define cudaIpcCloseMemHandle pool_cudaIpcCloseMemHandle
#endif
