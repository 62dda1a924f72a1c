// Repeats a step of cudaMallocAsync, a kernel, cudaFreeAsync and a synchronise, at the driver's default settings.
//
// Usage: async_step MIB [kept]. With `kept` one block serves all steps, which leaves the kernel and the synchronise.
#include <chrono>
#include <cstdio>
#include <cstdlib>

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(1);
}

// It touches both ends of the block, and is short, so that it hides none of the allocator's time.
__global__ void add(unsigned *sum, volatile unsigned *block, size_t count, unsigned value) {
  block[0] = block[count - 1] = value;
  *sum += block[0] + block[count - 1];
}

int main(int argc, char **argv) {
  constexpr unsigned warm_up_steps = 300, steps = 2000;
  const size_t size = argc > 1 ? std::strtoull(argv[1], nullptr, 10) << 20 : 0;
  const bool is_kept = argc > 2;
  if (size == 0) {
    std::fprintf(stderr, "usage: %s MIB [kept]\n", argv[0]);
    return 2;
  }
  cudaStream_t stream;
  unsigned *sum, *block;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaMalloc(&sum, sizeof *sum));
  check(cudaMemsetAsync(sum, 0, sizeof *sum, stream));
  if (is_kept) check(cudaMalloc(&block, size));
  const auto step = [&](unsigned value) {
    if (!is_kept) check(cudaMallocAsync(&block, size, stream));
    add<<<1, 1, 0, stream>>>(sum, block, size / sizeof *block, value);
    if (!is_kept) check(cudaFreeAsync(block, stream));
    check(cudaStreamSynchronize(stream));
  };
  for (unsigned i = 0; i < warm_up_steps; i++) step(i);
  const auto start = std::chrono::steady_clock::now();
  for (unsigned i = 0; i < steps; i++) step(i);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  unsigned checksum;
  check(cudaMemcpy(&checksum, sum, sizeof checksum, cudaMemcpyDeviceToHost));
  std::printf("checksum %u seconds %.7f\n", checksum, seconds.count());
}
