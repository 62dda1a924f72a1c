// Blocks that end together.
#pragma once
#include "tensor.hpp"
#include "usage.hpp"

namespace cudapool {

/// Owns what it allocates, and frees all of it when it ends. The spans that it returns last as long.
class group {
 public:
  /// Allocating past `limit_bytes` throws out_of_memory. The group's end waits for the device.
  explicit group(std::size_t limit_bytes = POOL_UNLIMITED) {
    pool_group_t *handle = nullptr;
    check(pool_group_create(&handle, limit_bytes));
    handle_.reset(handle);
  }
  /// A group that allocates and frees in this stream's order, and never waits.
  group(std::size_t limit_bytes, stream order) : group(limit_bytes) { handle_.get_deleter().order = order; }

  template <class T, kind Kind = kind::device>
  span<T, Kind> allocate(std::size_t count, options how = {}) {
    const pool_request_t request = in_order(how).template request<T>(Kind, count);
    void *ptr = nullptr;
    check(pool_group_allocate(handle_.get(), &ptr, &request, how.stream_handle()));
    return {static_cast<T *>(ptr), count};
  }

  template <class T, kind Kind = kind::device>
  span<T, Kind> allocate_tensor(const shape &extent, options how = {}) {
    const std::size_t count = extent.count<T>();
    const pool_tensor_desc_t desc = extent.describe<T>();
    const pool_request_t request = in_order(how).template request<T>(Kind, 0);
    void *ptr = nullptr;
    check(pool_group_allocate_tensor(handle_.get(), &ptr, &desc, &request, how.stream_handle()));
    return {static_cast<T *>(ptr), count};
  }

  /// Frees one block early. Throws if it is not the group's.
  void deallocate(const void *ptr) {
    void *const block = const_cast<void *>(ptr);
    check(order() ? pool_group_free_async(handle_.get(), block, order()->get())
                  : pool_group_free(handle_.get(), block));
  }

  cudapool::usage usage() const {
    pool_usage_t found;
    check(pool_group_usage(handle_.get(), &found));
    return {"", found.bytes, found.peak_bytes, found.blocks};
  }

 private:
  struct ender {
    void operator()(pool_group_t *handle) const noexcept {
      detail::warn_on_failure(order ? pool_group_destroy_async(handle, order->get()) : pool_group_destroy(handle));
    }
    std::optional<stream> order;
  };

  const std::optional<stream> &order() const noexcept { return handle_.get_deleter().order; }

  /// The group's free would not be ordered behind the work of another stream.
  options &in_order(options &how) const {
    if (!order()) return how;
    if (how.stream() && how.stream() != order())
      throw error(POOL_ERROR_INVALID_VALUE, "a group with a stream allocates only on that stream");
    return how.on(*order());
  }

  std::unique_ptr<pool_group_t, ender> handle_;
};

}  // namespace cudapool
