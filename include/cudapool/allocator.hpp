// The kinds that the host can reach, for standard containers. A free waits as its CUDA twin does.
#pragma once
#include <memory_resource>

#include "options.hpp"

namespace cudapool {

/// std::vector<float, cudapool::allocator<float, kind::pinned>>
template <class T, kind Kind>
struct allocator {
  static_assert(is_host_accessible(Kind), "a standard container touches its memory on the host");

  using value_type = T;
  template <class U>
  struct rebind {
    using other = allocator<U, Kind>;
  };

  allocator() = default;
  template <class U>
  allocator(const allocator<U, Kind> &) noexcept {}

  [[nodiscard]] T *allocate(std::size_t count) { return cudapool::allocate<T>(Kind, count); }
  void deallocate(T *ptr, std::size_t) noexcept { detail::warn_on_failure(pool_free(ptr)); }

  template <class U>
  bool operator==(const allocator<U, Kind> &) const noexcept {
    return true;
  }
  template <class U>
  bool operator!=(const allocator<U, Kind> &) const noexcept {
    return false;
  }
};

template <class T>
using pinned_allocator = allocator<T, kind::pinned>;
template <class T>
using managed_allocator = allocator<T, kind::managed>;
template <class T>
using system_allocator = allocator<T, kind::system>;

/// std::pmr::vector<float> samples(cudapool::pmr_resource<kind::pinned>()). Valid for the life of the process.
template <kind Kind>
std::pmr::memory_resource *pmr_resource() {
  static_assert(is_host_accessible(Kind), "a standard container touches its memory on the host");

  class resource final : public std::pmr::memory_resource {
    void *do_allocate(std::size_t bytes, std::size_t alignment) override {
      // A memory_resource never returns null, even for no bytes.
      return cudapool::allocate(Kind, bytes ? bytes : 1, options().aligned(alignment));
    }
    void do_deallocate(void *ptr, std::size_t, std::size_t) override { detail::warn_on_failure(pool_free(ptr)); }
    bool do_is_equal(const memory_resource &other) const noexcept override { return this == &other; }
  };
  static resource *const instance = new resource;
  return instance;
}

}  // namespace cudapool
