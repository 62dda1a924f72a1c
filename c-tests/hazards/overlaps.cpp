// Calls that overlap: on two threads, or on two branches of one graph.
#include <atomic>
#include <thread>
#include <vector>

#include "support/all.hpp"
#include "support/graph.hpp"

static void order_behind(cu::Stream later, cu::Stream earlier) {
  cu::Event event;
  OK(cu::EventCreate(&event, 0));
  OK(cu::EventRecord(event, earlier));
  OK(cu::StreamWaitEvent(later, event, 0));
}

template <class Work>
static std::thread start(cu::Context context, Work work) {
  return std::thread([=] {
    OK(cu::CtxSetCurrent(context));
    work();
  });
}

// The wait of the free that ends the block began before the other holder queued its work.
CASE(reference_dropped_during_a_waiting_free, "sim backings") {
  OK(pool_set_option("FREE", "wait"));
  const cu::Context context = cu::open();
  const cu::Stream gated = new_stream(), other = new_stream(), next = new_stream();
  void *block = take(4 * MiB);
  OK(pool_retain(block));
  Gate first(gated);
  const uint64_t waits = sim::calls("cuCtxSynchronize");
  std::thread waiter = start(context, [=] { give(block); });
  CHECK(eventually([=] { return sim::calls("cuCtxSynchronize") > waits; }));
  sleep_ms(50);

  Gate late(other);
  fill(block, 1, 4 * MiB, other);
  give_on(other, block);
  first.open();
  waiter.join();

  void *canary = take(4 * MiB);
  CHECK_NE(canary, block);
  fill(canary, 2, 4 * MiB, next);
  late.open();
  synchronize();
  CHECK(holds(canary, 2, 4 * MiB));
  give(canary);
  check_pool_empties();
}

CASE(scratch_is_not_reused_under_another_branch, "sim gpu backings") {
  cu::open();
  for (bool by_reference : {false, true}) {
    const cu::Stream trunk = new_stream(), branch = new_stream();
    OK(cu::StreamBeginCapture(trunk, cu::capture_global));
    void *shared = take_on(trunk, MiB);
    order_behind(branch, trunk);
    fill(shared, 1, MiB, branch);
    if (by_reference) {
      OK(pool_retain(shared));
      give_on(branch, shared);
    } else {
      OK(pool_record_stream(shared, branch));
    }
    give_on(trunk, shared);
    void *next = take_on(trunk, MiB);
    CHECK_NE(next, shared);
    fill(next, 2, MiB, trunk);
    order_behind(trunk, branch);
    OK(cu::GraphLaunch(finish_capture(trunk), trunk));
    CHECK(holds(next, 2, MiB, trunk));
  }
}

CASE(per_thread_streams_of_one_capture_share_no_scratch, "sim gpu backings") {
  const cu::Context context = cu::open();
  const cu::Stream own = cu::per_thread_stream, hub = new_stream();
  OK(cu::StreamBeginCapture(hub, cu::capture_relaxed));
  order_behind(own, hub);
  void *scratch = take_on(own, MiB);
  fill(scratch, 1, MiB, own);
  give_on(own, scratch);

  std::atomic<void *> theirs{nullptr};
  std::atomic<bool> captured{false};
  std::thread second = start(context, [&] {
    order_behind(own, hub);
    void *block = take_on(own, MiB);
    fill(block, 2, MiB, own);
    order_behind(hub, own);
    theirs = block;
    CHECK(eventually([&] { return captured.load(); }));
  });
  CHECK(eventually([&] { return theirs != nullptr; }));
  CHECK_NE(theirs.load(), scratch);
  CHECK_EQ(take_on(own, MiB), scratch);
  order_behind(hub, own);
  const cu::GraphExec graph = finish_capture(hub);
  captured = true;
  second.join();
  OK(cu::GraphLaunch(graph, hub));
  CHECK(holds(theirs, 2, MiB, hub));
}

CASE(recycled_handle_in_a_capture_is_ordered_behind_its_scratch, "sim gpu backings") {
  cu::open();
  const cu::Stream hub = new_stream(), first = new_stream(), bridge = new_stream();
  OK(cu::StreamBeginCapture(hub, cu::capture_relaxed));
  order_behind(first, hub);
  void *scratch = take_on(first, MiB);
  slow_fill(scratch, 1, MiB, first);
  give_on(first, scratch);
  order_behind(bridge, first);
  OK(cu::StreamDestroy(first));

  cu::Stream second = new_stream();
  for (int tries = 0; second != first && tries < 64; tries++) second = new_stream();
  if (cu::simulated()) CHECK_EQ(second, first);
  order_behind(second, hub);
  void *block = take_on(second, MiB);
  if (second == first) CHECK_EQ(block, scratch);
  fill(block, 2, MiB, second);
  order_behind(hub, second);
  order_behind(hub, bridge);
  OK(cu::GraphLaunch(finish_capture(hub), hub));
  CHECK(holds(block, 2, MiB, hub));
}

// A real cuMemFree lasts as long as the longest kernel that is running.
CASE(request_waits_for_memory_that_a_trim_is_returning, "sim") {
  const cu::Context context = cu::open();
  const size_t most = driver_free_bytes() / 4 * 3;
  give(take(most));
  sim::stall("cuMemFree");
  std::thread trimmer = start(context, [] { OK(pool_trim(0, 0)); });
  CHECK(eventually([] { return sim::stalled() == 1; }));
  std::thread releaser([] {
    sleep_ms(500);
    sim::release();
  });
  check_usable(take(most), most);
  trimmer.join();
  releaser.join();
}

CASE(queries_end_adopted_blocks_without_breaking_a_capture, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  void *target = take(KiB);
  for (bool by_trim : {false, true}) {
    void *block;
    OK(cu::MemAlloc(&block, KiB));
    OK(pool_adopt(block, KiB, POOL_KIND_DEVICE, nullptr, nullptr));
    delay(stream);
    give_on(stream, block);
    synchronize();
    OK(cu::StreamBeginCapture(stream, cu::capture_global));
    fill(target, 1, KiB, stream);
    size_t bytes;
    OK(by_trim ? pool_trim(0, 0) : pool_releasable(0, &bytes));
    OK(cu::GraphExecDestroy(finish_capture(stream)));
  }
}

// The pool stops telling so many streams apart, and must still wait for the first.
CASE(block_used_by_a_crowd_of_streams, "sim gpu backings") {
  cu::open();
  const cu::Stream owner = new_stream(), first = new_stream();
  void *block = take_on(owner, 4 * MiB);
  OK(pool_record_stream(block, first));
  std::vector<cu::Stream> crowd;
  for (int i = 0; i < 200; i++) {
    crowd.push_back(new_stream());
    OK(pool_record_stream(block, crowd.back()));
  }
  slow_fill(block, 1, 4 * MiB, first);
  give_on(owner, block);
  for (cu::Stream stream : crowd) give_on(stream, take_on(stream, 512));
  void *canary = take_on(owner, 4 * MiB);
  fill(canary, 2, 4 * MiB, owner);
  synchronize();
  CHECK(holds(canary, 2, 4 * MiB));
  give(canary);
  check_pool_empties();
}

// The callback destroys texture objects, which a kernel behind the fence may still be reading through.
CASE(array_callback_follows_the_arrays_work, "sim gpu frees") {
  cu::open();
  static const cu::Stream stream = new_stream();
  static int progress = -1;
  OK(pool_set_array_callback([](cu::Array, void *) { progress = cu::StreamQuery(stream); }, nullptr));
  const pool_array_desc_t desc = {64, 64, format_float, 1, 0};
  cu::Array array;
  OK(pool_array_malloc(&array, &desc));
  delay(stream);
  OK(pool_array_free(array));
  OK(pool_trim(0, 0));
  OK(progress);
}
