#include <cuda_runtime.h>

#include "../harness/cases.hpp"

struct CudaMalloc {
  static constexpr bool has_no_cache = true;

  static void *allocate(std::size_t size, bench::Stream) {
    void *ptr;
    bench::check(cudaMalloc(&ptr, size), "cudaMalloc");
    return ptr;
  }
  static void deallocate(void *ptr, std::size_t, bench::Stream) { bench::check(cudaFree(ptr), "cudaFree"); }
  static void blocking_pair(std::size_t size) { deallocate(allocate(size, nullptr), size, nullptr); }
  static void array_pair(std::size_t side) {
    const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaArray_t array;
    bench::check(cudaMallocArray(&array, &format, side, side), "cudaMallocArray");
    bench::check(cudaFreeArray(array), "cudaFreeArray");
  }
};

int main() { return bench::run_cases<CudaMalloc>(); }
