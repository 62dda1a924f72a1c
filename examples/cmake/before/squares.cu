// Fills a new buffer with squares in each batch, and adds up the last ones.
#include <cuda_runtime.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

static void check(int status) {
  if (status == 0) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(static_cast<cudaError_t>(status)));
  std::exit(EXIT_FAILURE);
}

__global__ void square(unsigned long long *values, unsigned count) {
  const unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] = i * i;
}

static unsigned long long last_square(unsigned count) {
  unsigned long long *values, last;
  check(cudaMalloc((void **)&values, count * sizeof *values));
  square<<<(count + 255) / 256, 256>>>(values, count);
  check(cudaGetLastError());
  check(cudaMemcpy(&last, values + count - 1, sizeof last, cudaMemcpyDeviceToHost));
  check(cudaFree(values));
  return last;
}

int main() {
  unsigned long long sum = last_square(1);
  const auto start = std::chrono::steady_clock::now();
  for (unsigned batch = 1; batch <= 1000; ++batch) sum += last_square(batch * 1000);
  const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
  std::printf("sum %llu in %.1f ms\n", sum, elapsed.count());
}
