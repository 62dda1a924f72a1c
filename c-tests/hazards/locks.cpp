// No lock of the pool's is held where it could stop another thread for good.
#include <atomic>
#include <thread>

#include "support/all.hpp"

CASE(hits_go_on_while_a_thread_is_stalled_in_the_driver, "sim backings preload") {
  OK(pool_set_option("FREE", "wait"));
  // The growth must not take the idle memory that the hits need: neither by a stitch, nor by extending it.
  OK(pool_set_option("SLACK", "100%"));
  const cu::Context context = cu::open();
  const cu::Stream stream = new_stream();
  void *idle[] = {take(16 * MiB), take_on(stream, 16 * MiB)};
  take(32 * MiB), take_on(stream, 32 * MiB);
  for (void *block : idle) give(block);
  auto hit = [=] {
    for (size_t size : {KiB, 4 * MiB}) {
      give(take(size));
      give_on(stream, take_on(stream, size));
    }
  };
  for (int warm_up = 0; warm_up < 3; warm_up++) hit();

  sim::stall("cuMemAlloc");
  sim::stall("cuMemCreate");
  std::thread grower([=] {
    OK(cu::CtxSetCurrent(context));
    take(GiB);
  });
  CHECK(eventually([] { return sim::stalled() == 1; }));
  for (int round = 0; round < 50; round++) hit();
  CHECK_EQ(sim::stalled(), 1);
  sim::release();
  grower.join();
}

// Sets off each kind of callback, and needs each of the pool's locks.
static void use_everything() {
  const pool_array_desc_t desc = {64, 64, format_float, 1, 0};
  cu::Array array;
  void *block;
  give(take(4 * MiB));
  give_on(cu::legacy_stream, take_on(cu::legacy_stream, KiB));
  OK(pool_array_malloc(&array, &desc));
  OK(pool_array_free(array));
  CHECK_EQ(pool_malloc(&block, GiB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_GE(device_stats().failures, 1);
  OK(pool_trim(0, 0));
}

static void check_callbacks_may(void (*action)()) {
  static void (*const act)() = action;
  static std::atomic<bool> acting{false};
  static int calls = 0;
  static const auto enter = [] {
    if (acting.exchange(true)) return 0;
    calls++;
    act();
    acting = false;
    return 0;
  };
  OK(pool_set_event_callback([](const pool_event_t *, void *) { enter(); }, nullptr));
  OK(pool_set_oom_callback([](size_t, pool_kind, int, void *) { return enter(); }, nullptr));
  OK(pool_set_array_callback([](cu::Array, void *) { enter(); }, nullptr));
  set_limit(POOL_LIMIT_HELD, 256 * MiB);
  use_everything();
  // Three allocations, three frees and a failure; running out of memory; the array's end.
  CHECK_GE(calls, 8);
  check_pool_empties();
}

CASE(callbacks_may_call_the_pool, "sim gpu backings preload valgrind") {
  cu::open();
  check_callbacks_may(use_everything);
}

// As with an interpreter's lock: the callback cannot go on until a thread that is using the pool has finished.
CASE(callbacks_may_wait_for_a_thread_that_allocates, "sim gpu backings") {
  cu::open();
  check_callbacks_may([] { std::thread(use_everything).join(); });
}

CASE(free_from_a_host_function_returns, "sim gpu backings frees preload") {
  cu::open();
  const cu::Stream stream = new_stream();
  static std::atomic<int> returned{0};
  const auto free = [](void *block) {
    try_give(block);
    returned++;
  };
  constexpr int rounds = 20;
  for (int round = 0; round < rounds; round++) {
    OK(cu::LaunchHostFunc(stream, free, take(round % 2 ? KiB : 4 * MiB)));
    give(take((round + 1) * 16 * MiB));
    if (round % 4 == 0) OK(pool_trim(0, 0));
  }
  synchronize();
  CHECK_EQ(returned, rounds);
  check_usable(take(KiB), KiB);
}
