// The pages backing.
#include <algorithm>
#include <utility>
#include <vector>

#include "support/all.hpp"
#include "support/dice.hpp"

CASE(each_call_gets_its_own_backing, "sim gpu") {
  cu::open();
  CHECK_NE(query(take(MiB)).segment, nullptr);
  CHECK_EQ(query(take_on(nullptr, MiB)).segment, nullptr);
}

CASE(backing_can_be_forced, "sim") {
  cu::open();
  OK(pool_set_option("BACKING", "pages"));
  CHECK_EQ(query(take(MiB)).segment, nullptr);
  OK(pool_set_option("BACKING", "segments"));
  CHECK_NE(query(take_on(nullptr, MiB)).segment, nullptr);
}

CASE(tiny_program_stays_tiny, "sim gpu backings") {
  cu::open();
  take_on(nullptr, 100);
  CHECK_LE(device_stats().held_bytes, 4 * MiB);
  take(100);
  CHECK_LE(device_stats().held_bytes, 8 * MiB);
}

CASE(segments_serve_where_the_device_cannot_map, "sim") {
  setenv("CUDAPOOL_SIM_VIRTUAL_MEMORY", "0", 1);
  cu::open();
  void *block = take_on(nullptr, 4 * MiB);
  CHECK_NE(query(block).segment, nullptr);
  check_usable(block, 4 * MiB);
  CHECK_EQ(sim::live().handles, 0);
}

// Leaves four 64 MiB holes between live blocks, each with a write pending on the stream.
static std::vector<void *> riddle_with_holes(cu::Stream busy) {
  std::vector<void *> holes, kept;
  for (int i = 0; i < 4; i++) {
    holes.push_back(take_on(busy, 64 * MiB));
    kept.push_back(take_on(busy, 64 * MiB));
    fill(kept.back(), 3, KiB, busy);
  }
  delay(busy);
  for (void *hole : holes) {
    for (size_t offset = 0; offset < 64 * MiB; offset += 2 * MiB)
      fill(static_cast<char *>(hole) + offset, 1, KiB, busy);
    give_on(busy, hole);
  }
  return kept;
}

CASE(idle_pages_are_stitched_with_their_pending_work, "sim gpu") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 540 * MiB);
  for (bool aged : {false, true}) {
    for (bool same_stream : {true, false}) {
      const cu::Stream busy = new_stream(), taker = same_stream ? busy : new_stream();
      if (aged) age(busy);
      const std::vector<void *> kept = riddle_with_holes(busy);
      char *large = static_cast<char *>(take_on(taker, 192 * MiB));
      for (size_t offset = 0; offset < 192 * MiB; offset += 2 * MiB) fill(large + offset, 2, KiB, taker);
      synchronize();
      for (size_t offset = 0; offset < 192 * MiB; offset += 2 * MiB) CHECK(holds(large + offset, 2, KiB));
      for (void *block : kept) {
        CHECK(holds(block, 3, KiB));
        give(block);
      }
      give(large);
      check_pool_empties();
    }
  }
  CHECK_LE(device_stats().peak_held_bytes, 540 * MiB);
}

// Replaces a buffer by one that is 2% larger, again and again, and returns how often.
template <class Take, class Give>
static uint64_t grow_a_buffer(cu::Stream stream, Take take, Give give) {
  char *buffer = nullptr;
  uint64_t steps = 0;
  for (size_t size = 32 * MiB, last = 0; size < 512 * MiB; last = size, size += size / 50, steps++) {
    char *larger = static_cast<char *>(take(size));
    for (size_t offset : {size_t{0}, size / 2, size - KiB}) fill(larger + offset, int(steps), KiB, stream);
    if (buffer)
      for (size_t offset : {size_t{0}, last / 2, last - KiB})
        CHECK(holds(buffer + offset, int(steps - 1), KiB, stream));
    give(std::exchange(buffer, larger));
  }
  give(buffer);
  return steps;
}

CASE(growing_buffer_maps_only_what_it_adds, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  const uint64_t steps = grow_a_buffer(
      stream, [&](size_t size) { return take_on(stream, size); }, [&](void *block) { give_on(stream, block); });
  CHECK_GE(device_stats().page_moves, 1);
  CHECK_LE(device_stats().page_moves, steps * 3 / 2);
  CHECK_LE(device_stats().driver_allocations, steps / 2);
  CHECK_LE(device_stats().peak_held_bytes, device_stats().peak_active_bytes * 11 / 10);
  check_pool_empties();
}

CASE(growing_buffer_gets_segments_with_headroom, "sim gpu preload") {
  cu::open();
  const uint64_t steps =
      grow_a_buffer(cu::legacy_stream, [](size_t size) { return take(size); }, [](void *block) { give(block); });
  CHECK_LE(device_stats().driver_allocations, steps / 2);
}

CASE(rising_blocks_that_stay_live_get_no_headroom, "sim gpu preload") {
  cu::open();
  for (size_t size = 200 * MiB; size <= 400 * MiB; size += 10 * MiB) take(size);
  CHECK_EQ(device_stats().cached_bytes, 0);
}

CASE(headroom_leaves_the_rest_of_the_device_to_other_requests, "sim preload") {
  cu::open();
  void *buffer = nullptr;
  for (size_t gibs : {10, 13, 17, 22, 29}) {
    give(buffer);
    buffer = take(gibs * GiB);
  }
  give(take(50 * GiB));
}

CASE(failure_to_lengthen_a_stitch_loses_nothing, "sim") {
  cu::open();
  const cu::Stream stream = new_stream();
  uint64_t failures = 0, calls = 0;
  const auto take_despite_a_fault = [&](size_t size) {
    void *block;
    sim::fail("cuMemSetAccess", 1 + calls++ % 2, POOL_ERROR_INVALID_VALUE, 1);
    const pool_status status = pool_malloc_async(&block, size, stream);
    sim::clear_faults();
    failures += status != POOL_SUCCESS;
    return status == POOL_SUCCESS ? block : take_on(stream, size);
  };
  grow_a_buffer(stream, take_despite_a_fault, [&](void *block) { give_on(stream, block); });
  CHECK_GE(failures, 20);
  check_pool_empties();
  CHECK_EQ(sim::live().handles, 0);
}

CASE(stitching_does_not_wait, "sim gpu") {
  cu::open();
  const cu::Stream gated = new_stream();
  Gate gate(gated);
  riddle_with_holes(gated);
  void *large = take_on(gated, 192 * MiB);
  CHECK_GE(device_stats().page_moves, 1);
  CHECK_LE(device_stats().peak_held_bytes, 560 * MiB);
  gate.open();
  check_usable(large, 192 * MiB, gated);
}

CASE(live_pages_survive_a_reset, "sim gpu") {
  cu::open();
  void *blocks[] = {take_on(nullptr, KiB), take_on(nullptr, 20 * MiB)};
  for (void *block : blocks) fill(block, 8, KiB);
  give_on(nullptr, take_on(nullptr, 64 * MiB));
  synchronize();
  OK(cu::DevicePrimaryCtxReset(0));
  cu::open();
  void *fresh = take_on(nullptr, KiB);
  fill(fresh, 9, KiB);
  for (void *block : blocks) {
    CHECK(holds(block, 8, KiB));
    give_on(nullptr, block);
  }
  give(fresh);
  check_pool_empties();
  if (cu::simulated()) CHECK_EQ(sim::live().handles, 0);
}

// The holes differ in every round and are too small for its large block, so new stitches never stop.
CASE(address_space_is_reclaimed, "sim native") {
  setenv("CUDAPOOL_SIM_MEMORY", "512M", 1);
  cu::open();
  const cu::Stream stream = new_stream();
  Dice dice(1);
  const auto most_reserved_in = [&](int rounds) {
    uint64_t most = 0;
    for (; rounds > 0; rounds--) {
      void *blocks[12];
      for (void *&block : blocks) block = take_on(stream, (30 + dice.below(12)) * MiB);
      for (int index = dice.below(2); index < 12; index += 2) give_on(stream, std::exchange(blocks[index], nullptr));
      const size_t size = (100 + dice.below(50)) * MiB;
      void *large = take_on(stream, size);
      OK(sim::launch(stream, uintptr_t(large), size, CUDAPOOL_SIM_WRITE));
      give_on(stream, large);
      for (void *block : blocks) give_on(stream, block);
      if (dice.one_in(8)) OK(cu::StreamSynchronize(stream));
      most = std::max(most, sim::live().reserved_bytes);
    }
    return most;
  };
  const uint64_t early_reserved = most_reserved_in(400), early_stitched = device_stats().page_moves;
  CHECK_LE(most_reserved_in(1600), early_reserved * 5 / 4);
  CHECK_GE(device_stats().page_moves, 2 * early_stitched + 1);
  check_pool_empties();
  CHECK_EQ(sim::live().mappings, 0);
  CHECK_EQ(sim::live().reservations, 0);
}
