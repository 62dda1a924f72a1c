// Kernels that write a stamp to a block and count the words that differ from it.
#pragma once

#include <cuda_runtime.h>

#include "support/all.hpp"

static __device__ unsigned long long wrong_words;

static __global__ void stamp_words(unsigned *words, size_t count, unsigned stamp, long long delay_cycles) {
  for (const long long start = clock64(); clock64() - start < delay_cycles;) {
  }
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) words[i] = stamp;
}

static __global__ void verify_words(const unsigned *words, size_t count, unsigned stamp) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    if (words[i] != stamp) atomicAdd(&wrong_words, 1ull);
}

// Tens of milliseconds.
constexpr long long slow = 50'000'000;

// The grids are small, so that kernels on different streams run side by side.
static inline void stamp(void *block, size_t size, unsigned value, cudaStream_t stream, long long delay_cycles = 0) {
  stamp_words<<<16, 256, 0, stream>>>(static_cast<unsigned *>(block), size / 4, value, delay_cycles);
  OK(cudaGetLastError());
}

static inline void verify(const void *block, size_t size, unsigned value, cudaStream_t stream) {
  verify_words<<<16, 256, 0, stream>>>(static_cast<const unsigned *>(block), size / 4, value);
  OK(cudaGetLastError());
}

static inline unsigned long long wrong_stamps() {
  unsigned long long count;
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpyFromSymbol(&count, wrong_words, sizeof count));
  return count;
}

// Loads the kernels now, since loading one waits for the device and would hide a missing wait.
static inline void start_kernels() {
  cu::open();
  if (cu::simulated()) skip("the simulated driver runs no kernels");
  stamp(nullptr, 0, 0, nullptr);
  verify(nullptr, 0, 0, nullptr);
  CHECK_EQ(wrong_stamps(), 0);
}
