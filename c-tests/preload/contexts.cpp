// Contexts that come and go behind the pool's back.
#include <atomic>
#include <thread>

#include "calls.hpp"

namespace {

template <class End>
void check_forgotten_after(const char *call, End end) {
  fprintf(stderr, "%s\n", call);
  void *live = take(MiB), *cached = take(4 * MiB), *pinned = take_pinned(KiB);
  check_usable(live, MiB);
  give(cached);
  give_pinned(pinned);
  OK(end());
  for (void *block : {live, cached, pinned}) CHECK_EQ(pool_kind_of(block), POOL_KIND_NONE);
  CHECK_EQ(device_stats(0).held_bytes, 0);
}

}  // namespace

CASE(preload_follows_every_way_of_ending_a_context, "sim gpu") {
  // Releases come first, while there is only one reference to drop.
  for (const char *call : {"cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxReset_v2",
                           "cuDevicePrimaryCtxReset"}) {
    cu::open();
    check_forgotten_after(call, [=] { return cu::call(call, 0); });
  }
  for (const char *call : {"cuCtxDestroy_v2", "cuCtxDestroy"}) {
    cu::Context context;
    OK(cu::CtxCreate(&context, 0, 0));
    check_forgotten_after(call, [=] { return cu::call(call, context); });
  }
}

CASE(preload_keeps_blocks_over_a_release_that_is_not_the_last, "sim gpu") {
  cu::open();
  cu::open();
  void *block = take(KiB);
  fill(block, 7, KiB);
  OK(cu::call("cuDevicePrimaryCtxRelease_v2", 0));
  CHECK(holds(block, 7, KiB));
  give(block);
  CHECK_EQ(device_stats().frees, 1);
}

CASE(preload_follows_a_last_release_that_races_with_a_green_contexts_end, "sim") {
  cu::open();
  const cu::GreenContext green = cu::new_green_context();
  check_forgotten_after("cuGreenCtxDestroy", [=] {
    sim::stall("cuGreenCtxDestroy");
    std::thread destroying([=] { OK(cu::GreenCtxDestroy(green)); });
    CHECK(eventually([] { return sim::stalled() == 1; }));
    std::thread resuming([] { sleep_ms(200), sim::release(); });
    const int status = cu::DevicePrimaryCtxRelease(0);
    destroying.join(), resuming.join();
    return status;
  });
}

CASE(preload_waits_for_no_unrelated_context, "sim gpu") {
  const cu::Context first = cu::open();
  void *device = take(KiB), *pinned = take_pinned(KiB), *managed = take_managed(KiB);
  const cu::Stream captured = new_stream();
  cu::Context second;
  OK(cu::CtxCreate(&second, 0, 0));
  void *theirs = take(KiB);
  Gate gate(new_stream());
  OK(cu::CtxSetCurrent(first));
  give(device), give_pinned(pinned), give(managed);

  std::thread waiting([=] {
    OK(cu::CtxSetCurrent(second));
    give(theirs);
  });
  sleep_ms(50);
  cu::Graph graph;
  OK(cu::StreamBeginCapture(captured, cu::capture_relaxed));
  OK(cu::StreamEndCapture(captured, &graph));
  gate.open();
  waiting.join();
}

// The driver's free waits for such a copy, since the block's own context takes part in it.
CASE(preload_waits_for_another_contexts_copy, "gpu") {
  const cu::Context first = cu::open();
  void *source = take(KiB);
  fill(source, 1, KiB);
  synchronize();
  cu::Context second;
  OK(cu::CtxCreate(&second, 0, 0));
  void *target = take(KiB);
  const cu::Stream stream = new_stream();
  OK(cu::LaunchHostFunc(stream, [](void *) { sleep_ms(200); }, nullptr));
  OK(cu::MemcpyAsync(target, source, KiB, stream));
  OK(cu::CtxSetCurrent(first));
  give(source);
  fill(take(KiB), 2, KiB, new_stream());
  synchronize();
  OK(cu::CtxSetCurrent(second));
  CHECK(holds(target, 1, KiB, stream));
}

CASE(preload_frees_while_other_contexts_come_and_go, "sim gpu") {
  cu::open();
  std::atomic<bool> is_over{false};
  std::thread other([&] {
    for (int round = 0; round < (cu::simulated() ? 300 : 3); round++) {
      cu::Context context;
      OK(cu::CtxCreate(&context, 0, 0));
      give(take(4 * MiB));
      OK(cu::CtxDestroy(context));
    }
    is_over = true;
  });
  while (!is_over) {
    give(take(KiB));
    give_pinned(take_pinned(KiB));
    OK(pool_clear());
  }
  other.join();
}

CASE(preload_costs_devices_that_are_no_peers_nothing, "sim") {
  cu::want_two_devices();
  const auto calls_for_a_pair = [] {
    give(take(MiB));
    const uint64_t before = sim::calls("*");
    give(take(MiB));
    return sim::calls("*") - before;
  };
  cu::open(0);
  const uint64_t alone = calls_for_a_pair();
  cu::open(1);
  calls_for_a_pair();
  cu::open(0);
  CHECK_EQ(calls_for_a_pair(), alone);
}

// A capture may spread to another context's streams, so no free anywhere may synchronise meanwhile.
CASE(preload_synchronises_no_context_during_a_capture, "sim") {
  cu::open();
  const cu::Stream captured = new_stream();
  OK(cu::StreamBeginCapture(captured, cu::capture_relaxed));
  cu::Context second;
  OK(cu::CtxCreate(&second, 0, 0));
  give(take(KiB));
  CHECK_EQ(sim::calls("cuCtxSynchronize"), 0);
}

CASE(preload_lets_announced_resets_nest_on_two_devices_at_once, "sim") {
  cu::want_two_devices();
  const auto reset_often = [](int device) {
    const auto reset = [](void *device) { return cu::DevicePrimaryCtxReset(*static_cast<int *>(device)); };
    for (int round = 0; round < 200; round++) {
      cu::open(device);
      take(KiB);
      OK(pool_context_end(nullptr, device, reset, &device));
      CHECK_EQ(device_stats(device).held_bytes, 0);
    }
  };
  cu::open();
  std::thread other(reset_often, 1);
  reset_often(0);
  other.join();
}
