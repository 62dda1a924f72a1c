// One process of the neighbours section. It does what each line of its input says, and answers with a number.
#include <cudapool.h>

#include <chrono>
#include <cstdlib>
#include <iostream>

#include "../harness/driver.hpp"

namespace {

using Clock = std::chrono::steady_clock;
Clock::time_point exit_began;

double nanoseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

// Allocates and frees 60% of the card through the driver's interface. -1 if that is refused.
double take_turn() {
  static const auto allocate = bench::find_in_driver<void **, std::size_t>("cuMemAlloc_v2");
  static const auto release = bench::find_in_driver<void *>("cuMemFree_v2");
  std::size_t total;
  bench::call_driver("cuDeviceTotalMem_v2", &total, 0);
  const auto start = Clock::now();
  void *block;
  if (allocate(&block, total / 10 * 6) != 0) return -1;
  bench::check(release(block), "cuMemFree");
  return nanoseconds_since(start);
}

void pair(bench::Stream stream) {
  void *block;
  bench::check(pool_malloc_async(&block, 4096, stream), "pool_malloc_async");
  bench::check(pool_free_async(block, stream), "pool_free_async");
}

// The mean over a whole second, so that what the helper does in one is counted.
double time_pairs(bench::Stream stream) {
  constexpr int batch = 10000;
  const auto start = Clock::now();
  double pairs = 0;
  for (; nanoseconds_since(start) < 1e9; pairs += batch)
    for (int i = 0; i < batch; i++) pair(stream);
  return nanoseconds_since(start) / pairs;
}

double time_first_call() {
  const auto start = Clock::now();
  void *block;
  bench::check(pool_malloc(&block, 4096), "pool_malloc");
  return nanoseconds_since(start);
}

}  // namespace

int main() {
  const bench::Device device;
  // It runs after the exit handlers of a pool that starts later.
  std::atexit([] { std::cout << nanoseconds_since(exit_began) << std::endl; });
  std::cout << 0 << std::endl;
  for (std::string order; std::cin >> order;)
    std::cout << (order == "turn"    ? take_turn()
                  : order == "pairs" ? time_pairs(device.stream(0))
                                     : time_first_call())
              << std::endl;
  exit_began = Clock::now();
}
