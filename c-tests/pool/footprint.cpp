// Patterns that make pools bloat or thrash. Placement is the same on any driver, so one of them is enough.
#include <thread>
#include <vector>

#include "stress/round.hpp"
#include "support/all.hpp"
#include "support/dice.hpp"

static bool on_pages() {
  const char *backing = getenv("CUDAPOOL_BACKING");
  return !backing || strcmp(backing, "segments") != 0;
}

static void check_held_over_live(int pages_percent, int segments_percent) {
  const pool_stats_t end = device_stats();
  CHECK_LE(end.peak_held_bytes * 100 / end.peak_active_bytes, on_pages() ? pages_percent : segments_percent);
}

// Segments go back only while the device is seen to be idle, as it is between the steps of a real program. The pool may
// look only if it knows of all captures.
static void give_when_idle(cu::Stream stream, void *block) {
  if (!on_pages()) OK(pool_set_option("FREE", "wait"));
  give_on(stream, block);
  synchronize();
}

CASE(stream_that_only_frees_caches_little, "sim gpu backings") {
  cu::open();
  const cu::Stream producer = new_stream(), consumer = new_stream();
  Dice dice(test_round());
  void *queue[64] = {};
  for (int step = 0; step < 20000; step++) {
    void *&block = queue[step % 64];
    if (block) give_on(consumer, block);
    if (step % 8 == 0) OK(cu::StreamSynchronize(consumer));
    block = take_on(producer, 1 + dice.below(MiB));
  }
  const pool_stats_t stats = device_stats();
  CHECK_LE(stats.peak_held_bytes, stats.peak_active_bytes + 24 * MiB);
}

CASE(ever_growing_buffer, "sim backings") {
  cu::open();
  const cu::Stream stream = new_stream();
  void *buffer = nullptr;
  for (size_t size = 8 * MiB; size < 2 * GiB; size += size / 16) {
    void *larger = take_on(stream, size);
    give_when_idle(stream, buffer);
    buffer = larger;
  }
  check_held_over_live(105, 135);
}

CASE(ever_growing_buffer_with_plain_calls, "sim preload recent") {
  cu::open();
  void *buffer = nullptr;
  for (size_t size = 8 * MiB; size < 2 * GiB; size += size / 16) {
    void *larger = take(size);
    give(buffer);
    buffer = larger;
  }
  // Unless it is watched, the pool gives the last buffer but one back in the next free, and not before it grows.
  const int percent = preloaded() ? 110 : 150;
  check_held_over_live(percent, percent);
}

CASE(every_other_block_freed_then_one_large, "sim backings") {
  cu::open();
  const cu::Stream stream = new_stream();
  void *blocks[32];
  for (void *&block : blocks) block = take_on(stream, 128 * MiB);
  for (int i = 0; i < 32; i += 2) give_when_idle(stream, blocks[i]);
  take_on(stream, 2 * GiB);
  check_held_over_live(105, 110);
}

CASE(producer_and_consumer_streams, "sim backings") {
  cu::open();
  const cu::Stream producer = new_stream(), consumer = new_stream();
  for (int round = 0; round < 2000; round++) {
    const size_t size = round % 2 ? 8 * MiB : 256 * KiB;
    void *block = take_on(producer, size);
    OK(sim::launch(producer, uintptr_t(block), size, CUDAPOOL_SIM_WRITE));
    OK(pool_move_to_stream(block, producer, consumer));
    OK(sim::launch(consumer, uintptr_t(block), size, CUDAPOOL_SIM_READ));
    give_on(consumer, block);
    if (round % 8 == 7) OK(cu::StreamSynchronize(consumer));
  }
  // Up to 33 MiB are in flight, of the 8 GiB that pass through.
  CHECK_LE(device_stats().peak_held_bytes, 128 * MiB);
}

CASE(long_lived_small_blocks_between_huge_ones, "sim backings") {
  cu::open();
  const cu::Stream stream = new_stream();
  for (size_t round = 0; round < 40; round++) {
    void *huge = take_on(stream, GiB + round * 32 * MiB);
    give_when_idle(stream, huge);
    take_on(stream, round % 2 ? 4 * KiB : 2 * MiB);
  }
  check_held_over_live(105, 110);
  OK(pool_trim(0, 0));
  CHECK_LE(device_stats().held_bytes, 128 * MiB);
}

CASE(steady_loop_stops_calling_the_driver, "sim backings") {
  cu::open();
  const cu::Stream stream = new_stream();
  auto step = [=] {
    std::vector<void *> saved;
    for (size_t layer = 1; layer <= 12; layer++) {
      void *scratch = take_on(stream, (layer * 53 % 200 + 9) * MiB);
      saved.push_back(take_on(stream, (layer * 29 % 90 + 3) * MiB + 512));
      give_on(stream, scratch);
    }
    for (; !saved.empty(); saved.pop_back()) {
      void *gradient = take_on(stream, saved.size() * 21 * MiB);
      give_on(stream, saved.back());
      give_on(stream, gradient);
    }
    synchronize();
  };
  for (int warm_up = 0; warm_up < 20; warm_up++) step();
  const pool_stats_t warm = device_stats();
  for (int round = 0; round < 20; round++) step();
  CHECK_EQ(device_stats().driver_allocations, warm.driver_allocations);
  CHECK_EQ(device_stats().page_moves, warm.page_moves);
}

// Each of the two heaps would fit in the slack only by taking the other's idle pages.
CASE(loop_of_small_and_large_phases_stops_calling_the_driver, "sim") {
  cu::open();
  const cu::Stream stream = new_stream();
  take_on(stream, GiB);
  auto step = [=] {
    for (const size_t size : {MiB, 16 * MiB}) {
      std::vector<void *> blocks(64 * MiB / size);
      for (void *&block : blocks) block = take_on(stream, size);
      for (void *block : blocks) give_on(stream, block);
      synchronize();
    }
  };
  for (int warm_up = 0; warm_up < 40; warm_up++) step();
  const uint64_t warm = device_stats().driver_allocations;
  for (int round = 0; round < 20; round++) step();
  CHECK_EQ(device_stats().driver_allocations, warm);
}

CASE(lone_stream_grows_in_few_pages, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  for (int count = 0; count < 80; count++) take_on(stream, 24 * MiB);
  const pool_stats_t end = device_stats();
  CHECK_LE(end.driver_allocations, end.held_bytes / (12 * MiB));
  CHECK_LE(end.held_bytes, end.active_bytes + 16 * MiB);
}

// Each job frees its workspace and then a neighbour, on an aged stream that the pool never hears of again.
CASE(finished_memory_is_reused_whichever_stream_freed_it, "sim gpu") {
  const cu::Context context = cu::open();
  const auto job = [=](cu::Stream stream) {
    OK(cu::CtxSetCurrent(context));
    age(stream);
    void *workspace = take_on(stream, GiB), *beside = take_on(stream, 4 * MiB);
    give_on(stream, workspace);
    give_on(stream, beside);
    for (int step = 0; step < 20; step++) give_on(stream, take_on(stream, 4 * MiB));
    OK(cu::StreamSynchronize(stream));
  };
  for (int round = 0; round < 20; round++) {
    const cu::Stream stream = new_stream();
    job(stream);
    OK(cu::StreamDestroy(stream));
    std::thread(job, cu::per_thread_stream).join();
  }
  CHECK_LE(device_stats().peak_held_bytes, (GiB + 4 * MiB) * 1.1 + 64 * MiB);
}

CASE(large_free_on_a_recycled_handle_is_not_stranded, "sim") {
  cu::open();
  const cu::Stream other = new_stream(), dead = new_stream();
  age(dead);
  void *block = take_on(dead, GiB);
  OK(cu::StreamDestroy(dead));
  const cu::Stream heir = new_stream();
  CHECK_EQ(heir, dead);
  give_on(heir, block);
  OK(cu::StreamSynchronize(heir));
  take_on(other, GiB);
  CHECK_LE(device_stats().peak_held_bytes, GiB + 64 * MiB);
}

// The small free joins two ranges that events cover, and the stream then falls silent.
CASE(free_between_covered_ranges_strands_neither, "sim") {
  cu::open();
  const cu::Stream first = new_stream(), second = new_stream();
  for (int count = 0; count < 300; count++) give_on(first, take_on(first, KiB));
  void *const below = take_on(first, 512 * MiB), *const between = take_on(first, 2 * MiB);
  void *const above = take_on(first, 512 * MiB);
  for (void *block : {below, above, between}) give_on(first, block);
  synchronize();
  take_on(second, GiB);
  CHECK_LE(device_stats().peak_held_bytes, GiB + 64 * MiB);
}

// Likewise, but the free names a recycled handle, and the stream that covered the two can record nothing more.
CASE(free_on_a_recycled_handle_strands_no_covered_neighbour, "sim") {
  cu::open();
  const cu::Stream dead = new_stream(), other = new_stream();
  age(dead);
  void *const below = take_on(dead, 512 * MiB), *const between = take_on(dead, 2 * MiB);
  void *const above = take_on(dead, 512 * MiB);
  for (void *block : {below, above}) give_on(dead, block);
  OK(cu::StreamDestroy(dead));
  const cu::Stream heir = new_stream();
  CHECK_EQ(heir, dead);
  give_on(heir, between);
  synchronize();
  take_on(other, GiB);
  CHECK_LE(device_stats().peak_held_bytes, GiB + 64 * MiB);
}

// The last free waits in the thread's cache, and joins two covered ranges only when that is drained.
CASE(drain_strands_no_covered_neighbour, "sim") {
  cu::open();
  const cu::Stream silent = new_stream(), other = new_stream();
  const auto drain = [] {
    size_t releasable;
    OK(pool_releasable(0, &releasable));
  };
  age(silent);
  std::vector<void *> blocks(1024);
  for (void *&block : blocks) block = take_on(silent, MiB);
  void *const between = blocks[512];
  for (void *block : blocks)
    if (block != between) give_on(silent, block);
  drain();
  take_on(silent, 4 * MiB);  // A growth records an event.
  give_on(silent, between);
  drain();
  synchronize();
  for (void *&block : blocks) block = take_on(other, MiB);
  CHECK_LE(device_stats().peak_held_bytes, GiB * 1.1 + 64 * MiB);
}

CASE(block_that_a_dead_stream_used_is_reused, "sim gpu preload recent") {
  if (!preloaded()) OK(pool_set_option("FREE", "wait"));
  cu::open();
  const cu::Stream own = new_stream();
  for (int round = 0; round < 20; round++) {
    const cu::Stream user = new_stream();
    void *block;
    OK(pool_malloc_async(&block, 256 * MiB, own));
    OK(pool_record_stream(block, user));
    OK(pool_free_async(block, own));
    synchronize();
    OK(cu::StreamDestroy(user));
  }
  CHECK_LE(device_stats().peak_held_bytes, 512 * MiB);
}

CASE(slack_of_whole_blocks_has_a_ceiling_and_decays, "sim") {
  cu::open();
  const cu::Stream stream = new_stream();
  Dice dice(1);
  give(take_managed(8 * GiB));
  for (int round = 0; round < 1500; round++) give(take_managed(MiB + dice.below(63 * MiB)));
  CHECK_LE(stats(POOL_KIND_MANAGED).held_bytes, 256 * MiB);
  // No call waits here, so the pool has to by itself.
  OK(pool_reset_peaks(0));
  for (int round = 0; round < 1500; round++) give_on(stream, take_managed(MiB + dice.below(63 * MiB)));
  CHECK_LE(stats(POOL_KIND_MANAGED).peak_held_bytes, 512 * MiB);
}

CASE(slack_is_earned_by_sizes_that_return, "sim preload") {
  cu::open();
  const auto pass = [] {
    for (size_t size = 40; size < 46; size++) give(take_managed(size * MiB));
    return stats(POOL_KIND_MANAGED).driver_allocations;
  };
  for (int warm_up = 0; warm_up < 30; warm_up++) pass();
  const uint64_t warm = pass();
  CHECK_EQ(pass(), warm);
}

CASE(idle_memory_goes_while_a_little_is_used, "sim gpu") {
  OK(pool_set_option("IDLE", "100ms"));
  cu::open();
  const cu::Stream stream = new_stream();
  give_on(stream, take_on(stream, 2 * GiB));
  CHECK(eventually([=] {
    give_on(stream, take_on(stream, 4 * MiB));
    return device_stats().held_bytes <= 128 * MiB;
  }));
}

CASE(many_busy_streams_cost_the_same_for_each, "sim native") {
  cu::open();
  sim::pause();
  const auto calls_for_each = [](uint64_t count) {
    const uint64_t before = sim::calls("*");
    for (uint64_t i = 0; i < count; i++) {
      const cu::Stream stream = new_stream();
      void *block = take_on(stream, 2 * MiB);
      fill(block, 1, 1, stream);
      give_on(stream, block);
    }
    return (sim::calls("*") - before) / count;
  };
  const uint64_t few = calls_for_each(60);
  CHECK_LE(calls_for_each(600), 3 * few);
  sim::resume();
}
