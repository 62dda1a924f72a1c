#include <cstdio>

#include "bridge.hpp"

pool_status bridge_allocate(void **ptr, size_t size, int device, CUstream_st *stream) {
  const DeviceGuard guard(device);
  if (guard.entered()) return pool_malloc_async(ptr, size, stream);

  // The pool meets the same obstacle, and puts it into words.
  pool_request_t request = POOL_REQUEST_INIT;
  request.size = size;
  request.device = device;
  request.flags = POOL_STREAM_ORDERED;
  return pool_allocate(ptr, &request, stream);
}

void bridge_free(void *ptr, size_t, int device, CUstream_st *stream) {
  const DeviceGuard guard(device);
  // A device that gave a block can be out of reach only because the process is ending.
  if (guard.entered() && pool_free_async(ptr, stream) != POOL_SUCCESS) {
    std::fprintf(stderr, "cudapool: a framework's block was not freed: %s\n", pool_last_error());
  }
}
