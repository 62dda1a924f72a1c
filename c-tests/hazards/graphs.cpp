// Graph capture: the pool keeps captures alive, and a graph's blocks for as long as the graph.
#include <thread>
#include <vector>

#include "support/all.hpp"
#include "support/graph.hpp"
#include "support/process.hpp"

static bool pool_empties_soon() {
  return eventually([] {
    OK(pool_clear());
    return device_stats().held_bytes == 0;
  });
}

CASE(free_on_a_capturing_stream, "sim gpu backings") {
  cu::open();
  on_each_path([](cu::Stream capturing, size_t size) {
    const cu::Stream other = new_stream();
    void *block = take_on(capturing, size);
    OK(cu::StreamBeginCapture(capturing, cu::capture_global));
    fill(block, 1, size, capturing);
    give_on(capturing, block);
    void *fresh = take_on(other, size), *grown = take_on(other, 100 * MiB);
    give_on(other, grown);
    const cu::GraphExec graph = finish_capture(capturing);

    // Not even the stream that freed the block may have it: each launch writes to it again.
    void *later = take_on(capturing, size);
    CHECK(later != block);
    fill(later, 3, size, capturing);
    fill(fresh, 2, size, other);
    OK(cu::GraphLaunch(graph, capturing));
    synchronize();
    CHECK(holds(fresh, 2, size));
    CHECK(holds(later, 3, size));
    give(fresh);
    give(later);
    OK(cu::GraphExecDestroy(graph));
    CHECK(pool_empties_soon());
  });
}

CASE(graph_gives_back_a_block_of_another_pool, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  void *block = allocate(request(POOL_KIND_SYSTEM, MiB));
  OK(cu::StreamBeginCapture(stream, cu::capture_global));
  give_on(stream, block);
  const cu::GraphExec graph = finish_capture(stream);
  CHECK_EQ(stats(POOL_KIND_SYSTEM).graph_bytes, MiB);
  OK(cu::GraphExecDestroy(graph));
  CHECK(eventually([] { return pool_clear() == POOL_SUCCESS && stats(POOL_KIND_SYSTEM).held_bytes == 0; }));
}

CASE(graph_keeps_its_scratch_blocks, "sim gpu backings") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 128 * MiB);
  on_each_path([](cu::Stream stream, size_t size) {
    void *result = take(size);
    give_on(stream, take_on(stream, size));
    OK(cu::StreamBeginCapture(stream, cu::capture_global));
    for (int value : {6, 7}) {
      void *scratch = take_on(stream, size);
      fill(scratch, value, size, stream);
      OK(cu::MemcpyAsync(result, scratch, size, stream));
      give_on(stream, scratch);
    }
    const cu::GraphExec graph = finish_capture(stream);

    OK(pool_trim(0, 0));
    std::vector<void *> canaries, ballast;
    for (int i = 0; i < 3; i++) {
      canaries.push_back(take_on(stream, size));
      fill(canaries.back(), 9, size, stream);
    }
    for (void *block; pool_malloc_async(&block, 4 * MiB, stream) == POOL_SUCCESS;) ballast.push_back(block);
    for (int launch = 0; launch < 2; launch++) OK(cu::GraphLaunch(graph, stream));
    CHECK(holds(result, 7, size, stream));
    for (void *canary : canaries) {
      CHECK(holds(canary, 9, size, stream));
      give(canary);
    }

    for (void *block : ballast) give(block);
    give(result);
    OK(cu::GraphExecDestroy(graph));
    CHECK(pool_empties_soon());
  });
}

CASE(graph_keeps_a_block_freed_after_its_capture, "sim gpu backings") {
  cu::open();
  on_each_path([](cu::Stream stream, size_t size) {
    OK(cu::StreamBeginCapture(stream, cu::capture_global));
    void *block = take_on(stream, size);
    fill(block, 1, size, stream);
    const cu::GraphExec graph = finish_capture(stream);
    give_on(stream, block);

    void *canary = take_on(stream, size);
    fill(canary, 9, size, stream);
    OK(cu::GraphLaunch(graph, stream));
    CHECK(holds(canary, 9, size, stream));
    give(canary);
    OK(cu::GraphExecDestroy(graph));
    CHECK(pool_empties_soon());
  });
}

// The graph may be launched on any stream, so what it takes in a capture must have no work pending.
CASE(capture_takes_no_block_with_pending_work, "sim gpu backings") {
  cu::open();
  on_each_path([](cu::Stream stream, size_t size) {
    const cu::Stream launcher = new_stream();
    void *earlier = take_on(stream, size);
    slow_fill(earlier, 1, size, stream);
    give_on(stream, earlier);
    OK(cu::StreamBeginCapture(stream, cu::capture_global));
    void *block = take_on(stream, size);
    fill(block, 2, size, stream);
    const cu::GraphExec graph = finish_capture(stream);
    OK(cu::GraphLaunch(graph, launcher));
    synchronize();
    CHECK(holds(block, 2, size));
    give(block);
    OK(cu::GraphExecDestroy(graph));
  });
}

CASE(adopted_blocks_end_without_breaking_a_capture, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  void *blocks[2];
  for (void *&block : blocks) {
    OK(cu::MemAlloc(&block, KiB));
    OK(pool_adopt(block, KiB, POOL_KIND_DEVICE, nullptr, nullptr));
  }
  delay(stream);
  give_on(stream, blocks[0]);
  synchronize();
  OK(cu::StreamBeginCapture(stream, cu::capture_global));
  fill(blocks[1], 1, KiB, stream);
  give_on(stream, blocks[1]);
  OK(cu::GraphExecDestroy(finish_capture(stream)));
  CHECK(pool_empties_soon());
}

// Returns the status with which the capture ends.
static int capture_while_another_thread_frees() {
  cu::Context context;
  OK(cu::CtxGetCurrent(&context));
  const cu::Stream capturing = new_stream(), busy = new_stream();
  void *target = take(KiB), *block = take(KiB);
  slow_fill(block, 1, KiB, busy);
  OK(cu::StreamBeginCapture(capturing, cu::capture_thread_local));
  fill(target, 1, KiB, capturing);
  std::thread([=] {
    OK(cu::CtxSetCurrent(context));
    give(block);
    OK(cu::StreamQuery(busy));
  }).join();
  cu::Graph graph;
  return cu::StreamEndCapture(capturing, &graph);
}

CASE(capture_survives_a_driver_mode_free, "sim gpu") {
  OK(pool_set_option("FREE", "driver"));
  cu::open();
  OK(capture_while_another_thread_frees());
}

CASE(announced_capture_survives_a_free, "sim gpu frees preload") {
  cu::open();
  if (!preloaded()) OK(pool_capture_begin());
  OK(capture_while_another_thread_frees());
  if (!preloaded()) OK(pool_capture_end());
}

CASE(unannounced_capture_survives_a_free, "sim gpu backings") {
  cu::open();
  OK(capture_while_another_thread_frees());
}

CASE(unannounced_capture_is_lost_only_once, "sim gpu frees") {
  if (!getenv("CUDAPOOL_FREE")) OK(pool_set_option("FREE", "wait"));
  cu::open();
  const std::string said = stderr_of([] {
    capture_while_another_thread_frees();
    OK(capture_while_another_thread_frees());
  });
  const char *mode = getenv("CUDAPOOL_FREE");
  if (!mode || strcmp(mode, "driver") != 0) CHECK_CONTAINS(said.c_str(), "CUDAPOOL_FREE=driver");
}

static void *block_whose_free_failed_in_a_capture() {
  const cu::Stream stream = new_stream();
  void *block = take(KiB);
  OK(cu::StreamBeginCapture(stream, cu::capture_global));
  CHECK_EQ(try_give(block), cu::capture_unsupported);
  cu::Graph graph;
  CHECK_EQ(cu::StreamEndCapture(stream, &graph), cu::capture_invalidated);
  return block;
}

CASE(free_fails_in_a_capture_as_the_driver_does, "sim gpu frees preload") {
  cu::open();
  void *block = block_whose_free_failed_in_a_capture();
  give(block);
}

CASE(block_outlives_a_failed_free_with_the_cache_disabled, "sim gpu") {
  OK(pool_set_option("DISABLE", "1"));
  cu::open();
  void *block = block_whose_free_failed_in_a_capture();
  CHECK_EQ(device_stats().active_bytes, KiB);
  give(block);
  check_pool_empties();
}
