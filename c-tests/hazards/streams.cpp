// A block is never handed out while earlier work may still touch it, and no allocation waits needlessly.
#include <thread>
#include <vector>

#include "support/all.hpp"
#include "support/graph.hpp"

// Fills a new block on a stream of its own. Earlier work that was not ordered before it would overwrite it.
static void check_new_block_survives(void *block, size_t size, cu::Stream stream) {
  fill(block, 2, size, stream);
  synchronize();
  CHECK(holds(block, 2, size));
  give(block);
}

CASE(free_waits_for_slow_work, "sim gpu backings frees preload") {
  cu::open();
  on_each_path([](cu::Stream busy, size_t size) {
    void *block = take(size);
    slow_fill(block, 1, size, busy);
    give(block);
    CHECK_EQ(take(size), block);
    check_new_block_survives(block, size, new_stream());
  });
}

CASE(free_covers_a_destroyed_stream, "sim gpu frees") {
  cu::open();
  on_each_path([](cu::Stream busy, size_t size) {
    void *block = take(size);
    slow_fill(block, 1, size, busy);
    OK(cu::StreamDestroy(busy));
    give(block);
    check_new_block_survives(take(size), size, new_stream());
  });
}

static uint64_t id_of(cu::Stream stream) {
  uint64_t id;
  OK(pool_stream_id(stream, &id));
  return id;
}

CASE(a_free_by_id_gives_the_stream_its_block_back_at_once, "sim gpu backings") {
  cu::open();
  for (const cu::Stream stream : {new_stream(), cu::legacy_stream, cu::per_thread_stream}) {
    void *block = take_on(stream, 4 * MiB);
    const uint64_t id = id_of(stream);
    slow_fill(block, 1, 4 * MiB, stream);
    std::thread([=] { OK(pool_free_behind(block, id)); }).join();
    CHECK_EQ(pool_free_behind(block, id), POOL_ERROR_INVALID_VALUE);
    CHECK_EQ(take_on(stream, 4 * MiB), block);
    check_new_block_survives(block, 4 * MiB, stream);
  }
}

CASE(a_free_by_id_covers_a_destroyed_or_unknown_stream, "sim gpu backings") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 96 * MiB);
  for (int round = 0; round < 3; round++) {
    const cu::Stream busy = new_stream();
    void *block = take_on(busy, 64 * MiB);
    const uint64_t ids[] = {id_of(busy), 0, UINT64_MAX};
    slow_fill(block, 1, 64 * MiB, busy);
    OK(cu::StreamDestroy(busy));
    OK(pool_free_behind(block, ids[round]));
    const cu::Stream next = new_stream();
    check_new_block_survives(take_on(next, 64 * MiB), 64 * MiB, next);
  }
}

CASE(a_capturing_stream_has_no_id, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  CHECK_NE(id_of(stream), 0);
  CHECK_EQ(pool_stream_id(stream, nullptr), POOL_ERROR_INVALID_VALUE);
  OK(cu::StreamBeginCapture(stream, cu::capture_global));
  CHECK_EQ(id_of(stream), 0);
  void *block = take_on(stream, MiB);
  fill(block, 1, MiB, stream);
  OK(pool_free_behind(block, 0));
  const cu::GraphExec graph = finish_capture(stream);
  OK(pool_clear());
  CHECK_NE(take_on(stream, MiB), block);
  OK(cu::GraphLaunch(graph, stream));
  synchronize();
}

CASE(threads_see_no_foreign_stamp, "sim gpu backings frees preload") {
  const cu::Context context = cu::open();
  std::vector<std::thread> threads;
  for (int stamp = 1; stamp <= 6; stamp++) {
    threads.emplace_back([=] {
      OK(cu::CtxSetCurrent(context));
      const cu::Stream stream = new_stream();
      for (unsigned round = 0; round < 320; round++) {
        const size_t size = round % 40 == 7 ? MiB + stamp * KiB : 300 + round * stamp % 5 * 3000;
        const bool ordered = round % 16 != 0;
        void *block = ordered ? take_on(stream, size) : take(size);
        fill(block, stamp, size, stream);
        CHECK(holds(block, stamp, size, stream));
        fill(block, 0xee, size, stream);
        ordered ? give_on(stream, block) : give(block);
      }
    });
  }
  for (auto &thread : threads) thread.join();
  check_pool_empties();
}

CASE(trim_right_after_a_pending_free, "sim gpu backings preload") {
  cu::open();
  on_each_path([](cu::Stream busy, size_t size) {
    void *block = take_on(busy, size);
    slow_fill(block, 1, size, busy);
    give_on(busy, block);
    OK(pool_trim(0, 0));
    CHECK_EQ(device_stats().held_bytes, 0);
  });
}

CASE(recycled_stream_handle_is_a_new_stream, "sim gpu backings preload") {
  cu::open();
  on_each_path([](cu::Stream busy, size_t size) {
    void *block = take_on(busy, size);
    slow_fill(block, 1, size, busy);
    give_on(busy, block);
    OK(cu::StreamDestroy(busy));
    cu::Stream recycled = new_stream();
    for (int tries = 0; recycled != busy && tries < 32; tries++) recycled = new_stream();
    if (cu::simulated()) CHECK_EQ(recycled, busy);
    check_new_block_survives(take_on(recycled, size), size, recycled);
  });
}

CASE(per_thread_streams_are_distinct, "sim gpu backings preload") {
  static const cu::Context context = cu::open();
  for (bool aged : {false, true}) {
    for (size_t size : {4 * KiB, 4 * MiB}) {
      std::thread([=] {
        OK(cu::CtxSetCurrent(context));
        if (aged) age(cu::per_thread_stream);
        void *block = take_on(cu::per_thread_stream, size);
        slow_fill(block, 1, size, cu::per_thread_stream);
        give_on(cu::per_thread_stream, block);
      }).join();
      check_new_block_survives(take_on(cu::per_thread_stream, size), size, cu::per_thread_stream);
      OK(pool_clear());
    }
  }
}

CASE(allocation_never_waits_for_a_gated_stream, "sim gpu backings frees preload") {
  cu::open();
  on_each_path([](cu::Stream gated, size_t size) {
    const cu::Stream other = new_stream();
    for (void *idle : {take(8 * size), take(80 * MiB)}) give(idle);
    void *block = take_on(gated, size);
    Gate gate(gated);
    fill(block, 1, size, gated);
    give_on(gated, block);

    // The larger ones grow the pool past its slack, where it would like to give idle memory back.
    void *blocks[] = {take_on(other, size), take(size), take_on(other, 100 * MiB), take(200 * MiB)};
    fill(blocks[0], 2, size, other);
    OK(cu::StreamSynchronize(other));
    CHECK_EQ(cu::StreamQuery(gated), cu::not_ready);
    gate.open();
    synchronize();
    CHECK(holds(blocks[0], 2, size));
    for (void *taken : blocks) give(taken);
  });
}

CASE(same_stream_reuses_at_once, "sim gpu backings") {
  cu::open();
  on_each_path([](cu::Stream stream, size_t size) {
    void *block = take_on(stream, size);
    Gate gate(stream);
    fill(block, 1, size, stream);
    give_on(stream, block);
    CHECK_EQ(take_on(stream, size), block);
    gate.open();
    check_new_block_survives(block, size, stream);
  });
}

CASE(other_stream_reuses_finished_work, "sim gpu backings preload") {
  cu::open();
  const cu::Stream first = new_stream(), second = new_stream();
  void *block = take_on(first, 64 * MiB);
  slow_fill(block, 1, KiB, first);
  give_on(first, block);
  OK(cu::StreamSynchronize(first));
  const uint64_t held = device_stats().held_bytes;
  check_new_block_survives(take_on(second, 64 * MiB), KiB, second);
  CHECK_EQ(device_stats().peak_held_bytes, held);
}

CASE(pending_work_survives_split_and_merge, "sim gpu backings preload") {
  cu::open();
  on_each_path([](cu::Stream busy, size_t size) {
    const cu::Stream idle = new_stream(), third = new_stream();
    give_on(busy, take_on(busy, 4 * size));
    void *left = take_on(busy, 2 * size), *right = take_on(busy, 2 * size);
    synchronize();
    slow_fill(left, 1, 2 * size, busy);
    give_on(busy, left);
    give_on(idle, right);
    OK(cu::StreamSynchronize(idle));

    void *whole = take_on(idle, 4 * size), *part = take_on(third, size);
    fill(whole, 2, 4 * size, idle);
    check_new_block_survives(part, size, third);
    CHECK(holds(whole, 2, 4 * size));
    give(whole);
  });
}

CASE(free_on_another_thread_keeps_order, "sim gpu backings preload") {
  static const cu::Context context = cu::open();
  on_each_path([](cu::Stream busy, size_t size) {
    const cu::Stream own = new_stream();
    void *block = take_on(own, size);
    std::thread([=] {
      OK(cu::CtxSetCurrent(context));
      slow_fill(block, 1, size, busy);
      give_on(busy, block);
    }).join();
    check_new_block_survives(take_on(own, size), size, own);
  });
}

static void share_with(cu::Stream other, size_t size, bool destroy_it) {
  const cu::Stream own = new_stream();
  void *block = take_on(own, size);
  OK(pool_record_stream(block, other));
  // Work queued after the mark and before the free counts too.
  slow_fill(block, 1, size, other);
  if (destroy_it) OK(cu::StreamDestroy(other));
  give_on(own, block);
  check_new_block_survives(take_on(own, size), size, own);
}

CASE(recorded_stream_parks_the_block, "sim gpu backings") {
  cu::open();
  on_each_path([](cu::Stream other, size_t size) { share_with(other, size, false); });
  on_each_path([](cu::Stream other, size_t size) { share_with(other, size, true); });
  check_pool_empties();
}

CASE(moved_block_follows_its_old_stream, "sim gpu") {
  cu::open();
  on_each_path([](cu::Stream from, size_t size) {
    const cu::Stream to = new_stream();
    void *block = take_on(from, size);
    slow_fill(block, 1, size, from);
    OK(pool_move_to_stream(block, from, to));
    CHECK(holds(block, 1, size, to));
    give_on(to, block);
    check_new_block_survives(take_on(to, size), size, to);
  });
}

CASE(stream_id_may_be_the_first_call, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  uint64_t id;
  OK(pool_stream_id(stream, &id));
  OK(pool_free_behind(take_on(stream, KiB), id));
}

CASE(tries_record_no_event_and_keep_stream_order, "sim") {
  cu::open();
  sim::pause();
  const cu::Stream stream = new_stream(), other = new_stream();
  CHECK(!pool_hook_try_malloc_async(KiB, stream));
  for (size_t size : {KiB, 64 * MiB}) {
    int done = 0;
    for (int round = 0; round < 1000; round++) {
      const uint64_t before = sim::calls("cuEventRecord");
      void *block = pool_hook_try_malloc_async(size, stream);
      CHECK_EQ(sim::calls("cuEventRecord"), before);
      if (!block) block = take_on(stream, size);
      fill(block, 1, size, stream);
      const uint64_t between = sim::calls("cuEventRecord");
      const bool is_freed = pool_hook_try_free_async(block, stream) != POOL_TRY_REFUSED;
      CHECK_EQ(sim::calls("cuEventRecord"), between);
      if (!is_freed) OK(pool_free_async(block, stream));
      done += is_freed;
    }
    CHECK_GE(done, 50);
    fill(take_on(other, size), 2, size, other);
  }
  CHECK_EQ(device_stats().allocations - device_stats().frees, 2);
}

CASE(tried_frees_ask_for_the_event_that_lets_other_streams_reuse_a_block, "sim") {
  cu::open();
  constexpr size_t size = 256 * MiB;
  uint64_t id;
  int due = 0;
  for (int turn = 0; turn < 6; turn++) {
    const cu::Stream stream = new_stream();
    // A stream's first frees are refused, since each of them records an event.
    for (int round = 0; round < 1000; round++) give_on(stream, take_on(stream, KiB));
    void *block = take_on(stream, size);
    const int tried = pool_hook_try_free_async(block, stream);
    if (tried == POOL_TRY_REFUSED) give_on(stream, block);
    if (tried == POOL_TRY_EVENT_DUE) OK(pool_stream_id(stream, &id));
    due += tried == POOL_TRY_EVENT_DUE;
    synchronize();
  }
  CHECK_GE(due, 1);
  CHECK_LE(device_stats().peak_held_bytes, size + 64 * MiB);
}
