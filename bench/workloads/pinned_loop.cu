// Takes a 4 MiB pinned staging buffer for each message, as code with no buffer pool of its own does.
#include <chrono>
#include <cstdio>
#include <cstdlib>

static unsigned stage(unsigned message) {
  volatile unsigned *buffer = nullptr;
  if (cudaMallocHost((void **)&buffer, 4 << 20) != cudaSuccess) std::abort();
  buffer[0] = message;
  const unsigned staged = buffer[0];
  if (cudaFreeHost((void *)buffer) != cudaSuccess) std::abort();
  return staged;
}

int main() {
  unsigned checksum = stage(0);
  const auto start = std::chrono::steady_clock::now();
  for (unsigned i = 1; i <= 200; i++) checksum += stage(i);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::printf("checksum %u seconds %.7f\n", checksum, seconds.count());
}
