#include <cstdio>

#include "bridge.hpp"
#include "captures.hpp"
#include "driver.hpp"

namespace {

pool_status give_in_primary(const Lease &lease) {
  const DeviceGuard guard(lease.device, DeviceGuard::Context::primary);
  // CUDA is out of reach in a host function, where the pool can do without it, and while the process ends.
  return guard.entered() || !is_legacy(lease.stream) ? pool_free_async(lease.ptr, lease.stream)
                                                     : pool_free_behind(lease.ptr, 0);
}

// To a framework the default stream is one stream, but each context of the device has its own, green ones too. So a
// block also waits for that of the context in which it is dropped.
pool_status give_on_legacy(const Lease &lease) {
  const DeviceGuard guard(lease.device, DeviceGuard::Context::any);
  const bool is_from_primary = lease.stream_id == Lease::by_handle;
  if (is_from_primary && guard.is_primary()) return pool_free_async(lease.ptr, lease.stream);

  uint64_t here = 0;
  const bool has_moved =
      guard.entered() && pool_stream_id(lease.stream, &here) == POOL_SUCCESS && here != lease.stream_id;
  if (has_moved && pool_record_stream(lease.ptr, lease.stream) != POOL_SUCCESS) return pool_free_behind(lease.ptr, 0);
  const pool_status status = is_from_primary ? give_in_primary(lease) : pool_free_behind(lease.ptr, lease.stream_id);
  // The pool can record the event that the block now waits for only in a call that names this stream.
  if (has_moved) pool_stream_id(lease.stream, &here);
  return status;
}

pool_status give(const Lease &lease) {
  if (is_legacy(lease.stream)) return give_on_legacy(lease);
  // Only a free that names the capturing stream lets the graph use the block again.
  const bool is_handle_good = lease.stream_id == Lease::by_handle || (lease.capture && is_capture_open(lease.capture));
  return is_handle_good ? give_in_primary(lease) : pool_free_behind(lease.ptr, lease.stream_id);
}

}  // namespace

pool_status bridge_take(Lease *lease, size_t size, int device, CUstream_st *stream, bool is_lasting, bool may_spill) {
  *lease = {nullptr, stream, 0, device};
  const DeviceGuard guard(device, DeviceGuard::Context::any);
  pool_request_t request = POOL_REQUEST_INIT;
  request.size = size;
  request.flags = POOL_STREAM_ORDERED | (may_spill ? 0 : POOL_SPILL_LATER);
  if (!guard.entered()) {
    // The pool meets the same obstacle as the guard, and puts it into words.
    request.device = device;
    return pool_allocate(&lease->ptr, &request, stream);
  }

  // A default stream means another stream in another context, and the per-thread one on another thread.
  const bool keeps_meaning = !is_per_thread(stream) && guard.is_primary();
  if (keeps_meaning && (is_lasting || is_legacy(stream))) {
    lease->stream_id = Lease::by_handle;
  } else if (const pool_status status = pool_stream_id(stream, &lease->stream_id)) {
    return status;
  } else if (lease->stream_id == 0 && guard.is_primary()) {
    lease->capture = watch_capture(device, stream);
  }
  return pool_allocate(&lease->ptr, &request, stream);
}

bool bridge_try_take(Lease *lease, size_t size, int device, CUstream_st *stream, bool is_lasting) {
  if (is_per_thread(stream) || !(is_lasting || is_legacy(stream)) || !is_primary_current(device)) return false;
  *lease = {pool_hook_try_malloc_async(size, stream), stream, Lease::by_handle, device};
  return lease->ptr;
}

int bridge_try_give(const Lease *lease) {
  if (lease->stream_id != Lease::by_handle || !is_primary_current(lease->device)) return POOL_TRY_REFUSED;
  return pool_hook_try_free_async(lease->ptr, lease->stream);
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

bool bridge_hold_back(const Lease *lease, CUstream_st *stream) {
  const DeviceGuard guard(lease->device, DeviceGuard::Context::any);
  uint64_t id = 0;
  return guard.entered() && pool_stream_id(stream, &id) == POOL_SUCCESS && id != 0 &&
         pool_record_stream(lease->ptr, stream) == POOL_SUCCESS;
}

void bridge_mark_progress(int device, CUstream_st *stream) {
  const DeviceGuard guard(device, DeviceGuard::Context::primary);
  uint64_t unused;
  if (guard.entered()) pool_stream_id(stream, &unused);
}
