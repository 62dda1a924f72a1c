#include <cuda_runtime.h>

#include "../harness/cases.hpp"

// The device's default pool, told never to release memory.
struct CudaAsync {
  CudaAsync() {
    std::uint64_t threshold = UINT64_MAX;
    bench::check(cudaDeviceGetDefaultMemPool(&pool, 0), "cudaDeviceGetDefaultMemPool");
    bench::check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold), "cudaMemPoolSetAttribute");
  }
  ~CudaAsync() {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool, 0);
  }
  void *allocate(std::size_t size, bench::Stream stream) {
    void *ptr;
    bench::check(cudaMallocAsync(&ptr, size, stream), "cudaMallocAsync");
    return ptr;
  }
  void deallocate(void *ptr, std::size_t, bench::Stream stream) {
    bench::check(cudaFreeAsync(ptr, stream), "cudaFreeAsync");
  }
  cudaMemPool_t pool;
};

int main() { return bench::run_cases<CudaAsync>(); }
