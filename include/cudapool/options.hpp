// Kinds of memory, and the general call.
#pragma once
#include <optional>
#include <utility>

#include "error.hpp"
#include "stream.hpp"

namespace cudapool {

enum class kind : pool_kind {
  device = POOL_KIND_DEVICE,
  managed = POOL_KIND_MANAGED,
  pinned = POOL_KIND_PINNED,
  write_combined = POOL_KIND_WRITE_COMBINED,
  system = POOL_KIND_SYSTEM,
  array = POOL_KIND_ARRAY,
};

constexpr bool is_host_accessible(kind memory) { return memory != kind::device && memory != kind::array; }
constexpr bool is_device_accessible(kind memory) { return memory != kind::system && memory != kind::array; }

constexpr int current_device = POOL_CURRENT_DEVICE;
/// In place of a device's number: the host.
constexpr int host = POOL_HOST;

/// How to allocate: options().on(stream).zeroed().named("weights").
class options {
 public:
  /// Allocates and frees in this stream's order. With no stream, a free waits as cudaFree does.
  options &on(cudapool::stream order) {
    stream_ = order;
    return set(POOL_STREAM_ORDERED);
  }
  options &zeroed() { return set(POOL_ZERO); }
  /// A driver allocation of its own, which can be detached.
  options &exclusive() { return set(POOL_EXCLUSIVE); }
  /// Fail rather than spill to host memory.
  options &no_spill() { return set(POOL_NO_SPILL); }
  options &device(int number) {
    request_.device = number;
    return *this;
  }
  options &aligned(std::size_t alignment) {
    request_.alignment = alignment;
    return *this;
  }
  options &named(std::string name) {
    name_ = std::move(name);
    return *this;
  }
  /// cudaHostAlloc's flags for pinned memory, or cudaMallocManaged's.
  options &driver_flags(std::uint32_t flags) {
    request_.driver_flags = flags;
    return *this;
  }

  const std::optional<cudapool::stream> &stream() const noexcept { return stream_; }
  /// The stream argument for the C interface, which ignores it unless on() was called.
  CUstream_st *stream_handle() const noexcept { return stream_ ? stream_->get() : nullptr; }

  /// The request for the C interface, for elements of type T. It points into this object.
  template <class T = std::byte>
  pool_request_t request(kind memory, std::size_t count) const {
    pool_request_t result = request_;
    result.kind = static_cast<pool_kind>(memory);
    result.size = detail::bytes_of<T>(count);
    result.name = name_.empty() ? nullptr : name_.c_str();
    // The pool's own 512 bytes are enough for all but the rarest type.
    if (alignof(T) > 512 && result.alignment < alignof(T)) result.alignment = alignof(T);
    return result;
  }

 private:
  options &set(std::uint32_t flag) {
    request_.flags |= flag;
    return *this;
  }

  pool_request_t request_ = POOL_REQUEST_INIT;
  std::optional<cudapool::stream> stream_;
  std::string name_;
};

/// Room for `count` elements, which are not constructed. A count of 0 gives a null pointer.
template <class T = std::byte>
[[nodiscard]] T *allocate(kind memory, std::size_t count, const options &how = {}) {
  const pool_request_t request = how.request<T>(memory, count);
  void *ptr = nullptr;
  check(pool_allocate(&ptr, &request, how.stream_handle()));
  return static_cast<T *>(ptr);
}

namespace detail {

inline pool_status free_block(const void *ptr, const std::optional<stream> &order) noexcept {
  void *const block = const_cast<void *>(ptr);
  return order ? pool_free_async(block, order->get()) : pool_free(block);
}

}  // namespace detail

/// Frees a block of any kind, after waiting for the device.
inline void deallocate(const void *ptr) { check(detail::free_block(ptr, std::nullopt)); }
/// Frees a block of any kind in a stream's order.
inline void deallocate(const void *ptr, stream order) { check(detail::free_block(ptr, order)); }

}  // namespace cudapool
