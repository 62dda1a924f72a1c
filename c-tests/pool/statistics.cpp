// Counters, the options table, and the options that change what is counted or printed.
#include <thread>
#include <vector>

#include "support/all.hpp"
#include "support/process.hpp"

CASE(counters_follow_each_call, "sim gpu backings preload") {
  cu::open();
  CHECK_EQ(device_stats().held_bytes, 0);
  void *large = take(32 * MiB), *small = take(KiB);
  const pool_stats_t cold = device_stats();
  CHECK_EQ(cold.active_bytes, 32 * MiB + KiB);
  CHECK_EQ(cold.held_bytes, cold.active_bytes + cold.cached_bytes);
  CHECK_EQ(cold.allocations, 2);
  CHECK_EQ(cold.hits + cold.misses, 2);
  CHECK_GE(cold.misses, 1);
  CHECK_GE(cold.driver_allocations, cold.misses);

  give(large);
  give(small);
  for (int round = 0; round < 10; round++) give(take(round % 2 ? KiB : 32 * MiB));
  const pool_stats_t warm = device_stats();
  CHECK_EQ(warm.active_bytes, 0);
  CHECK_EQ(warm.peak_active_bytes, cold.active_bytes);
  CHECK_EQ(warm.cached_bytes, cold.held_bytes);
  CHECK_EQ(warm.peak_cached_bytes, cold.held_bytes);
  CHECK_EQ(warm.frees, 12);
  CHECK_EQ(warm.hits, cold.hits + 10);
  CHECK_EQ(warm.driver_allocations, cold.driver_allocations);

  void *block;
  CHECK_EQ(try_take(&block, size_t(1) << 50), POOL_ERROR_OUT_OF_MEMORY);
  OK(pool_trim(0, 0));
  const pool_stats_t trimmed = device_stats();
  CHECK_EQ(trimmed.failures, 1);
  CHECK_EQ(trimmed.allocations, 12);
  CHECK_EQ(trimmed.held_bytes, 0);
  CHECK_EQ(trimmed.peak_held_bytes, cold.held_bytes);
  CHECK_EQ(trimmed.driver_frees, trimmed.driver_allocations);
  for (uint64_t reserved : trimmed.reserved) CHECK_EQ(reserved, 0);
}

CASE(peaks_reset_to_the_present, "sim") {
  cu::open();
  take(KiB);
  give(take(64 * MiB));
  give_pinned(take_pinned(MiB));
  OK(pool_trim(0, 0));
  OK(pool_reset_peaks(0));
  CHECK_EQ(device_stats().peak_active_bytes, KiB);
  CHECK_EQ(device_stats().peak_held_bytes, device_stats().held_bytes);
  CHECK_EQ(stats(POOL_KIND_PINNED).peak_active_bytes, MiB);
  OK(pool_reset_peaks(POOL_HOST));
  CHECK_EQ(stats(POOL_KIND_PINNED).peak_active_bytes, 0);
}

CASE(counters_are_exact_once_threads_rest, "sim backings") {
  const cu::Context context = cu::open();
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; i++) {
    threads.emplace_back([=] {
      OK(cu::CtxSetCurrent(context));
      age(new_stream());
      take(2 * MiB);
    });
  }
  for (auto &thread : threads) thread.join();
  const pool_stats_t after = device_stats();
  CHECK_EQ(after.frees, 4 * 600);
  CHECK_EQ(after.allocations, after.frees + 4);
  CHECK_EQ(after.hits + after.misses, after.allocations);
  CHECK_EQ(after.active_bytes, 8 * MiB);
}

CASE(held_bytes_are_what_the_driver_lost, "sim backings") {
  cu::open();
  give(take(KiB));
  OK(pool_trim(0, 0));
  const size_t before = driver_free_bytes();
  for (size_t size = 100; size < GiB; size *= 7) take(size), take_on(nullptr, size);
  CHECK_EQ(before - driver_free_bytes(), device_stats().held_bytes);
}

CASE(ten_pairs, "child") {
  cu::open();
  for (int round = 0; round < 10; round++) give(take(4 * MiB));
}

CASE(summary_is_printed_only_on_request, "sim gpu") {
  cu::open();
  CHECK(run_case("ten_pairs").empty());
  setenv("CUDAPOOL_STATS", "1", 1);
  const std::string summary = run_case("ten_pairs");
  CHECK_CONTAINS(summary.c_str(), "cudapool: ");
  CHECK_CONTAINS(summary.c_str(), "10 allocations");
  CHECK_CONTAINS(summary.c_str(), "90");
}

CASE(disable_sends_every_call_to_the_driver, "sim gpu") {
  setenv("CUDAPOOL_DISABLE", "1", 1);
  cu::open();
  const cu::Stream stream = new_stream();
  for (int round = 0; round < 3; round++) {
    void *block = take(KiB), *base, *ordered = take_on(stream, KiB);
    size_t size;
    OK(cu::MemGetAddressRange(&base, &size, block));
    CHECK_EQ(base, block);
    CHECK_EQ(size, KiB);
    slow_fill(ordered, 1, KiB, stream);
    give_on(stream, ordered);
    give(block);
    CHECK_NE(cu::MemGetAddressRange(&base, &size, block), 0);
    give_pinned(take_pinned(KiB));
  }
  CHECK_EQ(device_stats().hits, 0);
  CHECK_EQ(stats(POOL_KIND_PINNED).held_bytes, 0);
}

static size_t device_limit() {
  size_t limit;
  OK(pool_get_limit(POOL_KIND_DEVICE, 0, POOL_LIMIT_HELD, &limit));
  return limit;
}

CASE(sizes_read_as_people_type_them, "sim") {
  setenv("CUDAPOOL_SIM_MEMORY", "10G", 1);
  setenv("CUDAPOOL_LIMIT", "3G", 1);
  cu::open();
  CHECK_EQ(device_limit(), 3 * GiB);
  const struct {
    const char *name, *text;
    size_t bytes;
  } settings[] = {{"LIMIT", "8GiB", 8 * GiB},
                  {"limit", "512mb", 512 * MiB},
                  {"CUDAPOOL_LIMIT", "1.5 GiB", 1536 * MiB},
                  {"cudapool_Limit", "80%", 8 * GiB},
                  {"LIMIT", "4096", 4096}};
  for (auto &setting : settings) {
    OK(pool_set_option(setting.name, setting.text));
    CHECK_EQ(device_limit(), setting.bytes);
  }
}

CASE(bad_option_is_named_and_changes_nothing, "sim") {
  cu::open();
  OK(pool_set_option("LIMIT", "1G"));
  for (const char *value : {"lots", "-1G", "1GG", "99999999999999999999T", "nan", "\xff"}) {
    INVALID(pool_set_option("LIMIT", value));
    CHECK_CONTAINS(pool_last_error(), "LIMIT");
  }
  CHECK_EQ(device_limit(), GiB);
  INVALID(pool_set_option("FREE", "never"));
  CHECK_CONTAINS(pool_last_error(), "never");
  CHECK_CONTAINS(pool_last_error(), "fence");
  INVALID(pool_set_option("LIMT", "1G"));
  CHECK_CONTAINS(pool_last_error(), "LIMT");
}

CASE(bad_environment_value_warns, "sim") {
  setenv("CUDAPOOL_BACKING", "paper", 1);
  const std::string warning = run_case("ten_pairs");
  CHECK_CONTAINS(warning.c_str(), "CUDAPOOL_BACKING");
  CHECK_CONTAINS(warning.c_str(), "paper");
}
