// What each FREE mode makes the host wait for.
#include <thread>

#include "support/all.hpp"

static void check_free_waits(void *block, void (*free)(void *)) {
  const cu::Stream busy = new_stream();
  slow_fill(block, 1, 512, busy);
  free(block);
  OK(cu::StreamQuery(busy));
}

CASE(free_makes_the_host_wait, "sim gpu preload") {
  cu::open();
  check_free_waits(take(KiB), give);
  // The driver does not wait for a stream-ordered block, and so neither does the preload.
  if (!preloaded()) check_free_waits(take_on(cu::legacy_stream, 4 * MiB), give);
}

// CUDA's headers say only that cuMemFree may wait, and FREE=driver rests on it.
CASE(one_byte_free_waits, "sim gpu") {
  OK(pool_set_option("FREE", "driver"));
  cu::open();
  for (int round = 0; round < 4; round++) check_free_waits(take(KiB), give);
  if (cu::simulated()) CHECK_EQ(sim::calls("cuCtxSynchronize"), 0);
}

CASE(one_byte_free_waits_on_a_full_device, "sim gpu serial") {
  OK(pool_set_option("FREE", "driver"));
  cu::open();
  const cu::Stream busy = new_stream();
  void *blocks[] = {take(KiB), take(KiB), take(KiB)};
  slow_fill(blocks[0], 1, KiB, busy);
  synchronize();
  for (size_t size = 64 * GiB; size >= 512; size /= 2)
    for (void *ballast; cu::MemAlloc(&ballast, size) == 0;) {
    }
  for (void *block : blocks) {
    slow_fill(block, 1, KiB, busy);
    give(block);
    OK(cu::StreamQuery(busy));
  }
}

CASE(fence_lets_the_host_run_on, "sim gpu backings recent") {
  OK(pool_set_option("FREE", "fence"));
  cu::open();
  int version;
  OK(cu::DriverGetVersion(&version));
  if (version < 12050) skip("the driver has no context-wide events");
  const cu::Stream gated = new_stream(), other = new_stream();
  void *block = take(KiB);
  Gate gate(gated);
  fill(block, 1, KiB, gated);
  give(block);
  CHECK_EQ(take(KiB), block);
  fill(block, 2, KiB, other);
  CHECK_EQ(cu::StreamQuery(other), cu::not_ready);
  gate.open();
  CHECK(holds(block, 2, KiB, other));
}

CASE(threads_that_keep_freeing_in_turn_wait_and_do_not_fence, "sim recent") {
  OK(pool_set_option("FREE", "fence"));
  const cu::Context context = cu::open();
  const auto fences_in = [&](int frees, bool alternates) {
    const uint64_t before = sim::calls("cuCtxWaitEvent");
    for (int count = 0; count < frees; count++) {
      void *block = take(KiB);
      const auto free_it = [&] {
        OK(cu::CtxSetCurrent(context));
        give(block);
      };
      alternates &&count % 2 ? std::thread(free_it).join() : free_it();
    }
    return sim::calls("cuCtxWaitEvent") - before;
  };
  CHECK_EQ(fences_in(100, false), 100);
  CHECK_EQ(fences_in(100, true), 9);
  fences_in(200, false);
  CHECK_EQ(fences_in(100, false), 100);
}

CASE(host_visible_frees_wait_in_every_mode, "sim gpu frees preload") {
  cu::open();
  check_free_waits(take_pinned(KiB), give_pinned);
  check_free_waits(take_managed(KiB), give);
}

CASE(failed_wait_leaves_the_block_live, "sim frees") {
  constexpr int launch_failed = 719;
  cu::open();
  const cu::Stream busy = new_stream();
  void *block = take(KiB);
  sim::pause();
  fill(block, 1, KiB, busy);
  for (const char *wait : {"cuCtxSynchronize", "cuCtxRecordEvent", "cuMemFree"})
    sim::fail(wait, 1, launch_failed, sim::for_good);
  REFUSED(pool_free(block), launch_failed);
  sim::clear_faults();
  CHECK_EQ(query(block).base, block);
  CHECK_NE(take(KiB), block);
  give(block);
}
