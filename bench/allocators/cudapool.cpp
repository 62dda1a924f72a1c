#include <cudapool.h>

#include <cstdlib>
#include <future>

#include "../harness/cases.hpp"

struct Cudapool {
  ~Cudapool() {
    pool_clear();
    pool_reset_peaks(0);
  }
  void *allocate(std::size_t size, bench::Stream stream) {
    void *ptr;
    check(pool_malloc_async(&ptr, size, stream));
    return ptr;
  }
  void deallocate(void *ptr, std::size_t, bench::Stream stream) { check(pool_free_async(ptr, stream)); }
  pool_stats_t stats() const {
    pool_stats_t stats;
    check(pool_stats(0, &stats));
    return stats;
  }
  static void blocking_pair(std::size_t size) {
    void *ptr;
    check(pool_malloc(&ptr, size));
    check(pool_free(ptr));
  }
  static void array_pair(std::size_t side) {
    constexpr std::uint32_t float_format = 0x20;
    const pool_array_desc_t desc{side, side, float_format, 1, 0};
    CUarray_st *array;
    check(pool_array_malloc(&array, &desc));
    check(pool_array_free(array));
  }
  static void check(pool_status status) {
    if (status != POOL_SUCCESS) [[unlikely]]
      throw std::runtime_error(pool_last_error());
  }
};

// This thread and a second one each make a pair of calls. The second then sleeps for as long as the process lives.
static void call_from_two_threads(const bench::Device &device) {
  Cudapool pool;
  const auto pair_on = [&](bench::Stream stream) { pool.deallocate(pool.allocate(1, stream), 1, stream); };
  pair_on(device.stream(0));
  std::promise<void> called;
  const std::future<void> done = called.get_future();
  std::thread([&, called = std::move(called)]() mutable {
    device.make_current();
    pair_on(device.stream(1));
    called.set_value();
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }).detach();
  done.wait();
}

int main() {
  return std::getenv("BENCH_SECOND_THREAD") ? bench::run_cases<Cudapool>(call_from_two_threads)
                                            : bench::run_cases<Cudapool>();
}
