// The hooks of PyTorch's pluggable allocator, for where the adapter cannot be built. It checks no result, so failure is
// a C++ exception, which it raises in Python.
#include <cxxabi.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>
#include <typeinfo>
#include <unordered_map>
#include <utility>

#include "bridge.hpp"

namespace {

struct SourceLocation {
  const char *function;
  const char *file;
  std::uint32_t line;
};
using ErrorConstructor = void (*)(void *error, SourceLocation, std::string message);
using MempoolId = std::pair<unsigned long long, unsigned long long>;

// Several times the size of c10::Error, to which c10::OutOfMemoryError adds only its name.
constexpr size_t error_room = 4096;
ErrorConstructor construct_error;
std::type_info *out_of_memory_type;

// Users' retry loops and PyTorch's own search for a smaller cuDNN workspace catch this type and no other.
[[noreturn]] void throw_out_of_memory(const std::string &message) {
  if (!construct_error || !out_of_memory_type) throw std::runtime_error(message);
  void *error = abi::__cxa_allocate_exception(error_room);
  construct_error(error, {__func__, "cudapool", 0}, message);
  abi::__cxa_throw(error, out_of_memory_type,
                   [](void *thrown) { static_cast<std::exception *>(thrown)->~exception(); });
}

void check(pool_status status) {
  if (status == POOL_SUCCESS) return;
  const std::string message = std::string("cudapool: ") + pool_last_error();
  // Batch size finders look for these first words.
  if (status == POOL_ERROR_OUT_OF_MEMORY) throw_out_of_memory("CUDA out of memory. " + message);
  throw std::runtime_error(message);
}

// Never destroyed, since tensors outlive static objects.
struct Leases {
  std::mutex mutex;
  std::unordered_map<void *, Lease> by_address;
} &leases = *new Leases;

}  // namespace

// Takes c10::Error's constructor and c10::OutOfMemoryError's type. If either is null, std::runtime_error stands in.
BRIDGE_EXPORT void bridge_torch_set_error(ErrorConstructor constructor, std::type_info *type) {
  construct_error = constructor;
  out_of_memory_type = type;
}

// Nothing here tells PyTorch's own streams from external ones, which may be destroyed before their tensors.
BRIDGE_EXPORT void *bridge_torch_allocate(size_t size, int device, CUstream_st *stream) {
  Lease lease;
  check(bridge_take(&lease, size, device, stream, false, true));
  const std::lock_guard lock(leases.mutex);
  if (lease.ptr) leases.by_address[lease.ptr] = lease;
  return lease.ptr;
}

BRIDGE_EXPORT void bridge_torch_free(void *ptr, size_t, int, CUstream_st *) {
  std::unique_lock lock(leases.mutex);
  const auto entry = leases.by_address.extract(ptr);
  lock.unlock();
  if (entry) bridge_give(&entry.mapped());
}

BRIDGE_EXPORT void bridge_torch_record_stream(void *ptr, CUstream_st *stream) {
  check(bridge_record_stream(ptr, -1, stream));
}

BRIDGE_EXPORT void bridge_torch_empty_cache() { check(bridge_empty_cache()); }

BRIDGE_EXPORT void bridge_torch_set_memory_fraction(double fraction, int device) {
  pool_breakdown_t memory;
  check(pool_breakdown(device, &memory, nullptr, nullptr));
  const auto limit = static_cast<size_t>(fraction * static_cast<double>(memory.total_bytes));
  check(bridge_set_cap(device, fraction < 1 ? limit : POOL_UNLIMITED));
}

// The pool ties blocks to a graph by itself. These two keep a pool_free on another thread from breaking the capture.
BRIDGE_EXPORT void bridge_torch_capture_begin(int, MempoolId, std::function<bool(CUstream_st *)>) {
  check(pool_capture_begin());
}

BRIDGE_EXPORT void bridge_torch_capture_end(int, MempoolId) { pool_capture_end(); }
