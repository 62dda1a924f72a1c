// Green contexts, contexts that end while the pool is busy, shared waits, and frees from host functions.
#include <atomic>
#include <thread>
#include <vector>

#include "support/all.hpp"

namespace {

struct Green {
  Green() { OK(cu::CtxFromGreenCtx(&context, handle)); }
  const cu::GreenContext handle = cu::new_green_context();
  cu::Context context;
};

// Frees the block in a host function, behind the stream's work so far.
void free_in_a_host_function(cu::Stream stream, void *block, bool is_ordered) {
  struct Call {
    cu::Stream stream;
    void *block;
    bool is_ordered;
  };
  const auto run = [](void *data) {
    const Call *call = static_cast<Call *>(data);
    OK(call->is_ordered ? pool_free_async(call->block, call->stream) : pool_free(call->block));
    delete call;
  };
  OK(cu::LaunchHostFunc(stream, run, new Call{stream, block, is_ordered}));
}

}  // namespace

CASE(green_contexts_blocks_outlive_it, "sim gpu backings preload recent") {
  const cu::Context primary = cu::open();
  for (int round = 0; round < 3; round++) {
    const Green green;
    OK(cu::CtxSetCurrent(green.context));
    void *blocks[] = {take(KiB), take_on(cu::legacy_stream, 4 * MiB)};
    for (void *block : blocks) fill(block, 7, KiB);
    synchronize();
    OK(cu::CtxSetCurrent(primary));
    OK(cu::GreenCtxDestroy(green.handle));
    give_pinned(take_pinned(KiB));
    for (void *block : blocks) {
      CHECK(holds(block, 7, KiB));
      give(block);
    }
  }
  check_pool_empties();
}

CASE(free_waits_for_green_and_primary_alike, "sim gpu backings frees preload recent") {
  const cu::Context contexts[] = {cu::open(), Green().context};
  for (int freeing : {0, 1, 0, 1}) {
    OK(cu::CtxSetCurrent(contexts[1 - freeing]));
    void *block = take(4 * MiB);
    const cu::Stream busy = new_stream();
    slow_fill(block, 1, 4 * MiB, busy);
    OK(cu::CtxSetCurrent(contexts[freeing]));
    give(block);
    void *next = take(4 * MiB);
    const cu::Stream own = new_stream();
    fill(next, 2, 4 * MiB, own);
    OK(cu::StreamSynchronize(busy));
    CHECK(holds(next, 2, 4 * MiB, own));
    give(next);
  }
}

CASE(trim_waits_for_a_green_contexts_work, "sim gpu recent") {
  const cu::Context primary = cu::open();
  OK(cu::CtxSetCurrent(Green().context));
  const cu::Stream stream = new_stream();
  void *block = take_on(stream, 4 * MiB);
  slow_fill(block, 1, 4 * MiB, stream);
  give_on(stream, block);
  OK(cu::CtxSetCurrent(primary));
  check_pool_empties();
  OK(cu::StreamQuery(stream));
}

CASE(announced_end_waits_for_the_idle_thread, "sim") {
  cu::open();
  cu::Context context;
  OK(cu::CtxCreate(&context, 0, 0));
  give(take(4 * MiB));
  sim::stall("cuMemFree");
  OK(pool_set_option("IDLE", "50ms"));
  CHECK(eventually([] { return sim::stalled() == 1; }));
  static std::atomic<bool> is_released{false};
  std::thread releaser([] {
    sleep_ms(100);
    is_released = true;
    sim::release();
  });
  const auto destroy = [](void *context) {
    CHECK(is_released);
    return cu::CtxDestroy(static_cast<cu::Context>(context));
  };
  OK(pool_context_end(context, POOL_CURRENT_DEVICE, destroy, context));
  releaser.join();
  CHECK_EQ(device_stats(0).held_bytes, 0);
}

CASE(announced_end_keeps_a_trim_out, "sim") {
  cu::open();
  give(take(4 * MiB));
  static std::thread trimmer;
  const auto reset = [](void *) {
    const uint64_t frees = sim::calls("cuMemFree");
    trimmer = std::thread([] { OK(pool_trim(0, 0)); });
    sleep_ms(100);
    CHECK_EQ(sim::calls("cuMemFree"), frees);
    return cu::DevicePrimaryCtxReset(0);
  };
  OK(pool_context_end(nullptr, 0, reset, nullptr));
  trimmer.join();
  CHECK_EQ(device_stats(0).held_bytes, 0);
  REFUSED(pool_context_end(nullptr, 0, [](void *) { return 101; }, nullptr), 101);
  INVALID(pool_context_end(nullptr, 0, nullptr, nullptr));
}

CASE(threads_that_arrive_during_a_wait_share_the_next, "sim") {
  const cu::Context context = cu::open();
  const cu::Stream stream = new_stream();
  std::vector<void *> blocks(6);
  for (void *&block : blocks) block = take(KiB);
  std::vector<std::thread> threads;
  const auto start_free = [&](void *block) {
    threads.emplace_back([=] {
      OK(cu::CtxSetCurrent(context));
      give(block);
      if (block != blocks[0]) OK(cu::StreamQuery(stream));
    });
  };
  Gate first(new_stream());
  start_free(blocks[0]);
  sleep_ms(100);
  // The wait in flight does not cover this.
  Gate second(stream);
  const uint64_t made = sim::calls("cuMemAlloc");
  for (size_t i = 1; i < blocks.size(); i++) start_free(blocks[i]);
  sleep_ms(300);
  first.open();
  sleep_ms(100);
  second.open();
  for (std::thread &thread : threads) thread.join();
  // Each wait frees a byte, and makes another.
  CHECK_LE(sim::calls("cuMemAlloc") - made, 3);
}

CASE(free_in_a_host_function_is_queued, "sim gpu backings") {
  cu::open();
  const cu::Stream stream = new_stream(), other = new_stream();
  for (bool is_ordered : {true, false}) {
    void *block = take_on(stream, 4 * MiB);
    Gate gate(stream);
    free_in_a_host_function(stream, block, is_ordered);
    // This was queued before the free was called, so the next owner must come after it.
    slow_fill(block, 1, 4 * MiB, stream);
    gate.open();
    CHECK(eventually([] { return device_stats().active_bytes == 0; }));
    void *next = take_on(other, 4 * MiB);
    fill(next, 2, 4 * MiB, other);
    synchronize();
    CHECK(holds(next, 2, 4 * MiB));
    give(next);
    check_pool_empties();
  }
}

CASE(frees_in_host_functions_are_reused_without_a_wait, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  for (int round = 0; round < 100; round++) {
    free_in_a_host_function(stream, take_on(stream, 16 * MiB), true);
    OK(cu::StreamSynchronize(stream));
  }
  CHECK_LE(device_stats().peak_held_bytes, 64 * MiB);
}

CASE(segments_serve_while_there_are_no_addresses, "sim") {
  cu::open();
  const cu::Stream stream = new_stream();
  sim::fail("cuMemAddressReserve", 1, POOL_ERROR_OUT_OF_MEMORY, sim::for_good);
  for (size_t size : {64 * MiB, KiB}) {
    void *block = take_on(stream, size);
    check_usable(block, size, stream);
    CHECK(query(block).segment);
    give_on(stream, block);
  }
  const uint64_t tries = sim::calls("cuMemAddressReserve");
  give_on(stream, take_on(stream, 256 * MiB));
  CHECK_EQ(sim::calls("cuMemAddressReserve"), tries);
  sim::clear_faults();
  check_pool_empties();
  CHECK(!query(take_on(stream, MiB)).segment);
}

CASE(deleter_may_end_its_context, "sim") {
  const cu::Context primary = cu::open();
  static cu::Context context;
  static bool has_ended = false;
  OK(cu::CtxCreate(&context, 0, 0));
  const cu::Stream stream = new_stream();
  void *block;
  OK(cu::MemAlloc(&block, KiB));
  const pool_deleter deleter = [](void *, void *) {
    OK(pool_context_end(context, 0, [](void *) { return has_ended = true, 0; }, nullptr));
  };
  OK(pool_adopt(block, KiB, POOL_KIND_DEVICE, deleter, nullptr));
  Gate gate(stream);
  give_on(stream, block);
  gate.open();
  OK(cu::CtxSetCurrent(primary));
  OK(pool_clear());
  CHECK(has_ended);
}
