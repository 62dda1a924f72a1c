// Idle memory is never the reason that a request fails.
#include <atomic>
#include <thread>

#include "support/all.hpp"

CASE(small_blocks_do_not_pin_a_huge_one, "sim gpu backings preload serial") {
  cu::open();
  const size_t percent = driver_free_bytes() / 100;
  give(take(60 * percent));
  void *kept[] = {take(512), take(300 * KiB), take(3 * MiB), take(40 * MiB)};
  check_usable(take(61 * percent), 61 * percent);
  for (void *block : kept) check_usable(block, 512);
}

static void take_over_pending_block(cu::Stream busy, size_t size, bool ordered) {
  const cu::Stream other = new_stream();
  void *pending = take_on(busy, size);
  slow_fill(pending, 1, MiB, busy);
  give_on(busy, pending);
  void *block = ordered ? take_on(other, size) : take(size);
  fill(block, 2, MiB, other);
  synchronize();
  CHECK(holds(block, 2, MiB));
  give(block);
}

CASE(only_fit_is_pending_under_a_limit, "sim gpu backings preload") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 100 * MiB);
  for (bool aged : {false, true}) {
    for (bool ordered : {true, false}) {
      const cu::Stream busy = new_stream();
      if (aged) age(busy);
      take_over_pending_block(busy, 64 * MiB, ordered);
    }
  }
  CHECK_LE(device_stats().peak_held_bytes, 100 * MiB);
}

CASE(only_fit_is_pending_on_a_full_device, "sim gpu backings serial") {
  cu::open();
  take_over_pending_block(new_stream(), driver_free_bytes() / 10 * 6, true);
}

CASE(backings_give_way_to_each_other, "sim gpu serial") {
  cu::open();
  const size_t size = driver_free_bytes() / 10 * 6;
  const cu::Stream stream = new_stream();
  give(take(size));
  give_on(stream, take_on(stream, size));
  check_usable(take(size), size);
}

CASE(other_threads_caches_are_drained_before_failing, "sim gpu backings preload") {
  const cu::Context context = cu::open();
  set_limit(POOL_LIMIT_HELD, 64 * MiB);
  std::atomic<int> step{0};
  std::thread hoarder([&] {
    OK(cu::CtxSetCurrent(context));
    const cu::Stream stream = new_stream();
    age(stream);
    void *blocks[32];
    for (void *&block : blocks) block = take_on(stream, 256 * KiB);
    for (void *block : blocks) give_on(stream, block);
    give(take(KiB));
    step = 1;
    while (step != 2) sleep_ms(1);
  });
  while (step != 1) sleep_ms(1);
  check_usable(take(64 * MiB), 64 * MiB);
  step = 2;
  hoarder.join();
}

// A driver's free waits for the device, which can take any time.
CASE(request_waits_for_memory_that_another_thread_is_returning, "sim preload") {
  const cu::Context context = cu::open();
  set_limit(POOL_LIMIT_HELD, 100 * MiB);
  give(take(64 * MiB));
  sim::stall("cuMemFree");
  std::thread trimmer([] { OK(pool_trim(0, 0)); });
  CHECK(eventually([] { return sim::stalled() == 1; }));
  std::thread taker([=] {
    OK(cu::CtxSetCurrent(context));
    check_usable(take(64 * MiB), 64 * MiB);
  });
  sleep_ms(300);
  sim::release();
  trimmer.join();
  taker.join();
}

CASE(pinning_wastes_under_one_percent, "sim gpu preload") {
  cu::open();
  give_pinned(take_pinned(GiB + 1));
  CHECK_GE(stats(POOL_KIND_PINNED).peak_held_bytes, GiB + 1);
  CHECK_LE(stats(POOL_KIND_PINNED).peak_held_bytes, GiB + GiB / 100);
}
