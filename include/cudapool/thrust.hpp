// Thrust's containers and temporary storage, on the pool. Compile with nvcc.
#pragma once
#include <thrust/device_ptr.h>
#include <thrust/device_vector.h>
#include <thrust/system/cuda/execution_policy.h>

#include "error.hpp"
#include "stream.hpp"

namespace cudapool {

/// Stands in for thrust::device_allocator, and like it waits for the device when it frees. It takes
/// no stream, because a container fills and copies on the default stream whatever its allocator says.
template <class T>
struct thrust_allocator {
  using value_type = T;
  using pointer = thrust::device_ptr<T>;
  using const_pointer = thrust::device_ptr<const T>;
  using reference = thrust::device_reference<T>;
  using const_reference = thrust::device_reference<const T>;
  using size_type = std::size_t;
  using difference_type = std::ptrdiff_t;

  thrust_allocator() = default;
  template <class U>
  __host__ __device__ thrust_allocator(const thrust_allocator<U> &) noexcept {}

  pointer allocate(size_type count) {
    void *ptr = nullptr;
    check(pool_malloc(&ptr, detail::bytes_of<T>(count)));
    return pointer(static_cast<T *>(ptr));
  }
  void deallocate(pointer ptr, size_type) noexcept { detail::warn_on_failure(pool_free(ptr.get())); }

  __host__ __device__ bool operator==(const thrust_allocator &) const noexcept { return true; }
  __host__ __device__ bool operator!=(const thrust_allocator &) const noexcept { return false; }
};

template <class T>
using device_vector = thrust::device_vector<T, thrust_allocator<T>>;

namespace detail {

struct scratch_allocator {
  using value_type = char;

  char *allocate(std::size_t size) {
    void *ptr = nullptr;
    check(pool_malloc_async(&ptr, size, order.get()));
    return static_cast<char *>(ptr);
  }
  void deallocate(char *ptr, std::size_t) noexcept { warn_on_failure(pool_free_async(ptr, order.get())); }

  stream order;
};

}  // namespace detail

/// thrust::cuda::par on a stream, with temporary storage from the pool in that stream's order.
inline auto par(stream on = nullptr) { return thrust::cuda::par(detail::scratch_allocator{on}).on(on.get()); }

/// The same for thrust::cuda::par_nosync, whose algorithms wait only if they return a result.
inline auto par_nosync(stream on = nullptr) {
  return thrust::cuda::par_nosync(detail::scratch_allocator{on}).on(on.get());
}

}  // namespace cudapool
