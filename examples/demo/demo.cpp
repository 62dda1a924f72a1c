// A batch job whose scratch buffers change size with every batch. It prints how often the driver was asked for memory.
//   --probe    only find out whether there is a GPU
//   --untimed  leave the time out
#include <cudapool.h>

#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string_view>

namespace {

constexpr int batches = 2000;
constexpr double mebibyte = 1 << 20;

void check(pool_status status) {
  if (status == POOL_SUCCESS) return;
  std::fprintf(stderr, "%s\n", pool_last_error());
  std::exit(EXIT_FAILURE);
}

void run_batch(std::size_t rows) {
  void *keys, *values, *scratch;
  check(pool_malloc(&keys, rows * 4));  // in place of cudaMalloc
  check(pool_malloc(&values, rows * 16));
  check(pool_malloc(&scratch, rows * 24));
  for (void *block : {scratch, values, keys}) check(pool_free(block));  // in place of cudaFree
}

}  // namespace

int main(int argc, char **argv) {
  const std::string_view flag = argc > 1 ? argv[1] : "";

  // The first call starts the driver, which is no part of what is compared.
  run_batch(1);
  if (flag == "--probe") return EXIT_SUCCESS;

  std::mt19937 random(1);
  std::uniform_int_distribution<std::size_t> rows(10'000, 2'000'000);
  const auto start = std::chrono::steady_clock::now();
  for (int batch = 0; batch < batches; ++batch) run_batch(rows(random));
  const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;

  pool_stats_t stats;
  check(pool_stats(POOL_CURRENT_DEVICE, &stats));
  std::printf("  allocations          %8" PRIu64 "\n", stats.allocations);
  std::printf("  asked of the driver  %8" PRIu64 "  (%" PRIu64 " saved)\n", stats.driver_allocations,
              stats.allocations - stats.driver_allocations);
  std::printf("  peak in use          %8.1f MiB\n", stats.peak_active_bytes / mebibyte);
  std::printf("  peak held            %8.1f MiB\n", stats.peak_held_bytes / mebibyte);
  if (flag != "--untimed") std::printf("  time                 %8.1f ms\n", elapsed.count());
}
