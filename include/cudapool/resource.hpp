// The pool as a cuda::mr resource, which is what RMM takes. Needs CCCL 3.1 or later; RMM brings one.
#pragma once
#include <cuda/version>
#if CCCL_VERSION < 3001000
#error "cudapool/resource.hpp needs CCCL 3.1 or later: put RMM's include/rapids before the toolkit's headers"
#endif

#include <cuda/memory_resource>
#include <cuda/stream>

#include "options.hpp"
#include "rmm_error.hpp"

namespace cudapool {
// A stream_ref may hold 0, and CCCL erases the resource's type: each meaning of 0 needs a type of its own.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
inline namespace per_thread_default_stream {
#else
inline namespace legacy_default_stream {
#endif

/// It has no state: every copy draws on the one pool. Device memory comes from the stream's device.
template <kind Kind>
class resource {
  static_assert(Kind != kind::array, "a CUDA array has no address: use cudapool::array2d");
  static constexpr std::size_t natural_alignment = 512;

 public:
  [[nodiscard]] void *allocate(cuda::stream_ref on, std::size_t bytes, std::size_t alignment = natural_alignment) {
    return detail::with_rmm_errors([&]() -> void * {
      const stream order = on.get();
      if (Kind != kind::device || alignment > natural_alignment)
        return cudapool::allocate(Kind, bytes, options().on(order).aligned(alignment));
      void *ptr = nullptr;
      check(pool_malloc_async(&ptr, bytes, order.get()));
      return ptr;
    });
  }
  void deallocate(cuda::stream_ref on, void *ptr, std::size_t, std::size_t = natural_alignment) noexcept {
    detail::warn_on_failure(pool_free_async(ptr, stream(on.get()).get()));
  }

  [[nodiscard]] void *allocate_sync(std::size_t bytes, std::size_t alignment = natural_alignment) {
    return detail::with_rmm_errors([&] { return cudapool::allocate(Kind, bytes, options().aligned(alignment)); });
  }
  void deallocate_sync(void *ptr, std::size_t, std::size_t = natural_alignment) noexcept {
    detail::warn_on_failure(pool_free(ptr));
  }

  bool operator==(const resource &) const noexcept { return true; }
  bool operator!=(const resource &) const noexcept { return false; }
};

template <kind Kind>
constexpr std::enable_if_t<is_device_accessible(Kind)> get_property(const resource<Kind> &,
                                                                    cuda::mr::device_accessible) noexcept {}
template <kind Kind>
constexpr std::enable_if_t<is_host_accessible(Kind)> get_property(const resource<Kind> &,
                                                                  cuda::mr::host_accessible) noexcept {}

using device_resource = resource<kind::device>;
using managed_resource = resource<kind::managed>;
using pinned_resource = resource<kind::pinned>;

}  // inline namespace
}  // namespace cudapool
