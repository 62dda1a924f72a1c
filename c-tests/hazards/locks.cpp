// No lock of the pool's is held where it could stop another thread for good.
#include <atomic>
#include <mutex>
#include <thread>

#include "support/all.hpp"

CASE(hits_go_on_while_a_thread_is_stalled_in_the_driver, "sim backings preload") {
  // The growth must not take the idle memory that the hits need: neither by a move, nor by extending it.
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

CASE(event_callback_may_call_the_pool, "sim gpu preload valgrind") {
  cu::open();
  static void *victim = take(KiB);
  static int calls = 0;
  OK(pool_set_event_callback(
      [](const pool_event_t *, void *) {
        if (calls++ > 0) return;
        CHECK_GE(device_stats().allocations, 1);
        OK(pool_free(victim));
        OK(pool_free(allocate(request(POOL_KIND_DEVICE, 64 * MiB))));
        OK(pool_trim(0, 0));
      },
      nullptr));
  give(take(4 * MiB));
  CHECK_GE(calls, 2);
  OK(pool_set_event_callback(nullptr, nullptr));
  check_pool_empties();
}

// As with an interpreter's lock: one thread allocates while holding what another thread's callback needs.
CASE(callbacks_may_take_a_lock_that_an_allocator_holds, "sim gpu backings") {
  const cu::Context context = cu::open();
  static std::recursive_mutex interpreter;
  static std::atomic<int> calls{0};
  static const auto enter = [] {
    std::lock_guard<std::recursive_mutex> held(interpreter);
    return calls++, 0;
  };
  OK(pool_set_event_callback([](const pool_event_t *, void *) { enter(); }, nullptr));
  OK(pool_set_oom_callback([](size_t, pool_kind, int, void *) { return enter(); }, nullptr));
  OK(pool_set_array_callback([](cu::Array, void *) { enter(); }, nullptr));
  set_limit(POOL_LIMIT_HELD, 256 * MiB);

  auto use_everything = [] {
    const pool_array_desc_t desc = {64, 64, format_float, 1, 0};
    cu::Array array;
    void *block;
    give(take(4 * MiB));
    OK(pool_array_malloc(&array, &desc));
    OK(pool_array_free(array));
    CHECK_EQ(pool_malloc(&block, GiB), POOL_ERROR_OUT_OF_MEMORY);
    OK(pool_trim(0, 0));
  };
  std::thread holder([=] {
    OK(cu::CtxSetCurrent(context));
    for (int round = 0; round < 30; round++) {
      std::lock_guard<std::recursive_mutex> held(interpreter);
      sleep_ms(1);
      use_everything();
    }
  });
  for (int round = 0; round < 30; round++) use_everything();
  holder.join();
  CHECK_GE(calls, 60 * 5);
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
