#include <cstdio>

#include "bridge.hpp"

namespace {

constexpr uintptr_t legacy_stream = 1, per_thread_stream = 2;

bool is_legacy(CUstream_st *stream) { return reinterpret_cast<uintptr_t>(stream) <= legacy_stream; }

// The pool meets the same obstacle as the guard, and puts it into words.
pool_status take_without_context(void **ptr, size_t size, int device, CUstream_st *stream) {
  pool_request_t request = POOL_REQUEST_INIT;
  request.size = size;
  request.device = device;
  request.flags = POOL_STREAM_ORDERED;
  return pool_allocate(ptr, &request, stream);
}

pool_status give(const Lease &lease) {
  if (lease.stream_id != Lease::by_handle) return pool_free_behind(lease.ptr, lease.stream_id);
  const DeviceGuard guard(lease.device, DeviceGuard::Context::primary);
  // CUDA is out of reach in a host function, where the pool can do without it, and while the process ends.
  return guard.entered() || !is_legacy(lease.stream) ? pool_free_async(lease.ptr, lease.stream)
                                                     : pool_free_behind(lease.ptr, 0);
}

}  // namespace

pool_status bridge_take(Lease *lease, size_t size, int device, CUstream_st *stream, bool is_lasting) {
  *lease = {nullptr, stream, 0, device};
  const DeviceGuard guard(device, DeviceGuard::Context::any);
  if (!guard.entered()) return take_without_context(&lease->ptr, size, device, stream);

  // A default stream means another stream in another context, and the per-thread one on another thread.
  const bool keeps_meaning = reinterpret_cast<uintptr_t>(stream) != per_thread_stream && guard.is_primary();
  if (keeps_meaning && (is_lasting || is_legacy(stream))) {
    lease->stream_id = Lease::by_handle;
  } else if (const pool_status status = pool_stream_id(stream, &lease->stream_id)) {
    return status;
  }
  return pool_malloc_async(&lease->ptr, size, stream);
}

void bridge_give(const Lease *lease) {
  if (lease->ptr && give(*lease) != POOL_SUCCESS) {
    std::fprintf(stderr, "cudapool: a framework's block was not freed: %s\n", pool_last_error());
  }
}

// A tensor may be empty, wrap foreign memory, or start inside a block that it borrowed from CuPy.
pool_status bridge_record_stream(void *ptr, int device, CUstream_st *stream) {
  pool_block_t block;
  if (pool_kind_of(ptr) == POOL_KIND_NONE || pool_query(ptr, &block) != POOL_SUCCESS) return POOL_SUCCESS;
  const DeviceGuard guard(device < 0 ? block.device : device, DeviceGuard::Context::any);
  return pool_record_stream(block.base, stream);
}

void bridge_mark_progress(int device, CUstream_st *stream) {
  const DeviceGuard guard(device, DeviceGuard::Context::primary);
  uint64_t unused;
  if (guard.entered()) pool_stream_id(stream, &unused);
}

pool_status bridge_empty_cache() {
  for (int device : devices_in_use()) {
    if (const pool_status status = pool_trim(device, 0)) return status;
  }
  return POOL_SUCCESS;
}
