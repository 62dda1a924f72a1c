// The cache must not stand in the way of memory that the program gets elsewhere.
#include "calls.hpp"

namespace {

void cache(size_t size) {
  give(take(size));
  CHECK_GE(device_stats().held_bytes, size);
}

}  // namespace

CASE(preload_counts_the_cache_as_free, "sim gpu serial") {
  cu::open();
  give(take(KiB));
  constexpr size_t drift = 16 * MiB;
  const size_t before = driver_free_bytes(), half = before / 2;
  void *block = take(half);
  CHECK_LE(driver_free_bytes(), before - half + drift);
  give(block);
  CHECK_GE(device_stats().held_bytes, half);
  CHECK_GE(driver_free_bytes(), before - drift);
  CHECK_LE(driver_free_bytes(), before + drift);
}

CASE(preload_makes_room_for_the_drivers_own_allocations, "sim gpu serial") {
  cu::open();
  const size_t most = driver_free_bytes() / 10 * 9, fifth = driver_free_bytes() / 5 / (2 * MiB) * (2 * MiB);

  cache(most);
  const cu::AllocationProperties on_device{0};
  uint64_t handle;
  OK(cu::call("cuMemCreate", &handle, fifth, &on_device, uint64_t{0}));
  CHECK_EQ(device_stats().held_bytes, 0);
  OK(cu::call("cuMemRelease", handle));

  cache(most);
  void *block;
  OK(pool_set_option("ASYNC", "driver"));
  OK(cu::call("cuMemAllocAsync", &block, fifth, cu::legacy_stream));
  CHECK_EQ(device_stats().held_bytes, 0);
}

CASE(preload_retries_once_and_only_for_memory, "sim") {
  cu::open();
  cu::Stream stream;
  cu::Context context;
  constexpr int unknown = 999;

  cache(4 * MiB);
  sim::fail("cuStreamCreate", 1, unknown, 1);
  CHECK_EQ(cu::StreamCreate(&stream, 0), unknown);
  CHECK_GE(device_stats().held_bytes, 4 * MiB);

  sim::clear_faults();
  sim::fail("cuStreamCreate", 1, cu::out_of_memory, sim::for_good);
  CHECK_EQ(cu::StreamCreate(&stream, 0), cu::out_of_memory);
  CHECK_EQ(sim::clear_faults(), 2);

  cache(4 * MiB);
  OK(cu::CtxSetCurrent(nullptr));
  sim::fail("cuCtxCreate", 1, cu::out_of_memory, 1);
  OK(cu::CtxCreate(&context, 0, 0));
  CHECK_EQ(device_stats(0).held_bytes, 0);
}

CASE(preload_does_not_go_round_the_limit, "sim gpu") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 64 * MiB);
  void *block;
  CHECK_EQ(cu::MemAlloc(&block, 128 * MiB), cu::out_of_memory);
  give(take(32 * MiB));
}
