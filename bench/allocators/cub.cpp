#include <cuda_runtime.h>

#include <cub/util_allocator.cuh>

#include "../harness/cases.hpp"

// Power-of-two bins from 512 bytes up, with no bound on the cache.
struct Cub {
  void *allocate(std::size_t size, bench::Stream stream) {
    void *ptr;
    bench::check(cache.DeviceAllocate(&ptr, size, stream), "DeviceAllocate");
    return ptr;
  }
  void deallocate(void *ptr, std::size_t, bench::Stream) { bench::check(cache.DeviceFree(ptr), "DeviceFree"); }
  cub::CachingDeviceAllocator cache{2, 9, 40};
};

int main() { return bench::run_cases<Cub>(); }
