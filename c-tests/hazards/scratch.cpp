// Scratch memory in captures: how tightly it is reused, by one graph and by those that share an arena, and how safely.
#include <string>
#include <vector>

#include "support/all.hpp"
#include "support/dice.hpp"
#include "support/graph.hpp"
#include "support/process.hpp"

namespace {

bool on_segments() {
  const char *backing = getenv("CUDAPOOL_BACKING");
  return backing && strcmp(backing, "segments") == 0;
}

void begin(cu::Stream stream, pool_arena_t *arena = nullptr) {
  OK(cu::StreamBeginCapture(stream, cu::capture_relaxed));
  if (arena) OK(pool_arena_use(arena, stream));
}

pool_arena_t *new_arena() {
  pool_arena_t *arena;
  OK(pool_arena_create(&arena));
  return arena;
}

// Writes all of the block for the order checker, and on a GPU only its start.
void touch(void *block, size_t size, cu::Stream stream) {
  if (cu::simulated())
    OK(sim::launch(stream, uintptr_t(block), size, CUDAPOOL_SIM_WRITE));
  else
    fill(block, 1, 512, stream);
}

// Blocks that are live together, and then freed.
void layer(cu::Stream stream, size_t count, size_t size) {
  std::vector<void *> blocks(count);
  for (void *&block : blocks) touch(block = take_on(stream, size), size, stream);
  for (void *block : blocks) give_on(stream, block);
}

void check_graphs_let_go() {
  CHECK(eventually([] { return device_stats().graph_bytes == 0; }));
  check_pool_empties();
}

void launch_and_destroy(cu::GraphExec graph, cu::Stream stream) {
  OK(cu::GraphLaunch(graph, stream));
  OK(cu::GraphExecDestroy(graph));
  synchronize();
}

// The most that the pool holds for one capture.
template <class Work>
size_t held_for(Work work) {
  const cu::Stream stream = new_stream();
  begin(stream);
  work(stream);
  const cu::GraphExec graph = finish_capture(stream);
  const size_t held = device_stats().held_bytes;
  launch_and_destroy(graph, stream);
  check_graphs_let_go();
  return held;
}

size_t held_for_layers(std::vector<size_t> counts, size_t total) {
  return held_for([&](cu::Stream stream) {
    for (size_t count : counts) layer(stream, count, total / count);
  });
}

}  // namespace

CASE(scratch_splits_and_merges, "sim gpu backings") {
  cu::open();
  CHECK_LE(held_for_layers({1, 2, 6, 16, 1}, 240 * MiB), 242 * MiB);
  CHECK_LE(held_for_layers({1, 480, 1}, 240 * MiB), 246 * MiB);
}

// Segments cannot be joined, so there the small ones stay beside the large.
CASE(small_scratch_merges_into_large, "sim gpu backings") {
  cu::open();
  const size_t most = on_segments() ? 500 * MiB : 250 * MiB;
  CHECK_LE(held_for_layers({16, 6, 2, 1}, 240 * MiB), most);
  CHECK_LE(held_for_layers({960, 1}, 240 * MiB), most);
}

CASE(scratch_of_rising_sizes_does_not_add_up, "sim gpu backings") {
  cu::open();
  const size_t held = held_for([](cu::Stream stream) {
    for (size_t size = 2 * MiB; size <= 200 * MiB; size += 3 * MiB) layer(stream, 1, size);
  });
  CHECK_LE(held, on_segments() ? 800 * MiB : 204 * MiB);
}

CASE(scratch_is_stitched_around_live_blocks, "sim gpu") {
  cu::open();
  const size_t held = held_for([](cu::Stream stream) {
    void *scratch[8], *live[8];
    for (int i = 0; i < 8; i++) scratch[i] = take_on(stream, 16 * MiB), live[i] = take_on(stream, 2 * MiB);
    for (void *block : scratch) touch(block, 16 * MiB, stream), give_on(stream, block);
    for (int turn = 0; turn < 3; turn++) layer(stream, 1, 160 * MiB);
    for (void *block : live) give_on(stream, block);
  });
  CHECK_LE(held, 180 * MiB);
  CHECK_LE(device_stats().page_moves, 80);
}

// More of them than the pool keeps mapped when they are idle.
CASE(stitches_of_a_graph_stay_mapped, "sim") {
  cu::open();
  const cu::Stream stream = new_stream();
  std::vector<cu::GraphExec> graphs;
  for (int count = 0; count < 140; count++) {
    begin(stream);
    void *const first = take_on(stream, 4 * MiB), *const between = take_on(stream, 2 * MiB);
    layer(stream, 1, 4 * MiB);
    give_on(stream, first);
    layer(stream, 1, 8 * MiB);
    give_on(stream, between);
    graphs.push_back(finish_capture(stream));
  }
  OK(pool_trim(0, 0));
  // Each graph has five pages, and four of them a second time.
  CHECK_EQ(sim::live().mappings, 140 * (5 + 4));
  for (cu::GraphExec graph : graphs) launch_and_destroy(graph, stream);
  check_graphs_let_go();
}

CASE(random_scratch_stays_near_its_peak, "sim backings") {
  cu::open();
  for (uint32_t seed = 1; seed <= 5; seed++) {
    size_t peak = 0;
    const size_t held = held_for([&](cu::Stream stream) {
      Dice dice(seed);
      std::vector<void *> blocks;
      for (int step = 0; step < 1500; step++) {
        const size_t size = dice.size(26);
        blocks.push_back(take_on(stream, size));
        touch(blocks.back(), size, stream);
        peak = std::max<size_t>(peak, device_stats().active_bytes);
        for (const size_t keep = 20 + dice.below(20); blocks.size() > keep; blocks.pop_back()) {
          std::swap(blocks[dice.below(blocks.size())], blocks.back());
          give_on(stream, blocks.back());
        }
      }
      for (void *block : blocks) give_on(stream, block);
    });
    CHECK_LE(held, on_segments() ? 3 * peak : peak + peak / 10);
  }
}

CASE(graph_keeps_only_what_it_uses_of_the_cache, "sim gpu backings") {
  cu::open();
  const cu::Stream stream = new_stream();
  give(take_on(stream, 256 * MiB));
  begin(stream);
  for (size_t size : {8 * MiB, 12 * MiB, 20 * MiB}) layer(stream, 1, size);
  const cu::GraphExec graph = finish_capture(stream);
  CHECK_EQ(device_stats().graph_bytes, 20 * MiB);
  CHECK_EQ(device_stats().held_bytes, 256 * MiB);
  launch_and_destroy(graph, stream);
  check_graphs_let_go();
}

CASE(scratch_grows_by_what_it_lacks_under_a_limit, "sim gpu") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 128 * MiB);
  give(take(60 * MiB));
  held_for([](cu::Stream stream) {
    layer(stream, 1, 64 * MiB);
    layer(stream, 1, 120 * MiB);
  });
}

// The second branch opens the gate that holds up the first.
CASE(parallel_branches_do_not_wait_for_each_other, "sim backings") {
  cu::open();
  const cu::Stream first = new_stream(), second = new_stream();
  Gate(first).open();
  begin(first);
  follow(second, first);
  Gate gate(first);
  for (cu::Stream stream : {first, second})
    for (size_t count : {4, 1, 64}) layer(stream, count, 16 * MiB / count);
  OK(cu::LaunchHostFunc(second, [](void *closed) { static_cast<Gate *>(closed)->open(); }, &gate));
  follow(first, second);
  OK(cu::GraphLaunch(finish_capture(first), first));
  CHECK(eventually([=] { return cu::StreamQuery(first) == 0; }));
}

CASE(branch_waits_for_another_rather_than_fail, "sim gpu backings") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 100 * MiB);
  held_for([](cu::Stream first) {
    const cu::Stream second = new_stream();
    follow(second, first);
    for (cu::Stream stream : {first, second, first}) layer(stream, 1, 64 * MiB);
    follow(first, second);
  });
}

// Three parallel streams have one handle in turn. Two free a half each, and the third takes both.
CASE(merged_scratch_is_safe_with_recycled_handles, "sim backings") {
  cu::open();
  held_for([](cu::Stream origin) {
    give_on(origin, take_on(origin, 512));
    cu::Event fork, ends[3];
    OK(cu::EventCreate(&fork, 0));
    OK(cu::EventRecord(fork, origin));
    cu::Stream stream = new_stream();
    OK(cu::StreamWaitEvent(stream, fork, 0));
    layer(stream, 1, 16 * MiB);
    void *const halves[] = {take_on(stream, 8 * MiB), take_on(stream, 8 * MiB)};
    OK(cu::EventRecord(fork, stream));
    for (int turn = 0; turn < 3; turn++) {
      const size_t size = turn < 2 ? 8 * MiB : 16 * MiB;
      void *const block = turn < 2 ? halves[turn] : take_on(stream, size);
      CHECK_EQ(block, halves[turn % 2]);
      touch(block, size, stream);
      give_on(stream, block);
      OK(cu::EventCreate(&ends[turn], 0));
      OK(cu::EventRecord(ends[turn], stream));
      OK(cu::StreamDestroy(stream));
      CHECK_EQ(new_stream(), stream);
      OK(cu::StreamWaitEvent(stream, fork, 0));
    }
    for (cu::Event end : ends) OK(cu::StreamWaitEvent(origin, end, 0));
  });
}

CASE(graphs_in_an_arena_hold_what_one_does, "sim gpu backings") {
  cu::open();
  const cu::Stream stream = new_stream(), side = new_stream();
  pool_arena_t *arena = new_arena();
  std::vector<cu::GraphExec> graphs;
  std::vector<void *> outputs;
  size_t for_one = 0;
  for (int count = 0; count < 32; count++) {
    begin(stream, arena);
    outputs.push_back(take_on(stream, 4 * KiB));
    follow(side, stream);
    for (size_t parts : {1, 4, 16}) layer(stream, parts, 64 * MiB / parts), layer(side, parts, 16 * MiB / parts);
    // Both branches use this one.
    void *const both = take_on(stream, 8 * MiB);
    OK(pool_record_stream(both, side));
    give_on(stream, both);
    follow(stream, side);
    graphs.push_back(finish_capture(stream));
    if (count == 0) for_one = device_stats().held_bytes;
  }
  CHECK_LE(for_one, 90 * MiB);
  CHECK_LE(device_stats().held_bytes, for_one + for_one / 10);

  // Neither the handle's end nor that of all graphs but one lets the memory go.
  OK(pool_arena_destroy(arena));
  for (void *output : outputs) give(output);
  for (; graphs.size() > 1; graphs.pop_back()) launch_and_destroy(graphs.back(), stream);
  OK(pool_trim(0, 0));
  CHECK_GE(device_stats().graph_bytes, 80 * MiB);
  launch_and_destroy(graphs[0], stream);
  check_graphs_let_go();
}

CASE(block_that_outlives_its_capture_is_no_later_graphs_scratch, "sim gpu backings") {
  cu::open();
  const cu::Stream stream = new_stream();
  pool_arena_t *arena = new_arena();
  begin(stream, arena);
  void *const live = take_on(stream, 4 * MiB), *const freed_after = take_on(stream, 4 * MiB);
  void *const freed_in_the_next = take_on(stream, 4 * MiB);
  fill(live, 1, 4 * MiB, stream);
  const cu::GraphExec first = finish_capture(stream);
  give_on(stream, freed_after);
  for (int turn = 0; turn < 2; turn++) {
    begin(stream, arena);
    if (turn == 0) give_on(stream, freed_in_the_next);
    void *const scratch = take_on(stream, 4 * MiB);
    CHECK(scratch != live && scratch != freed_after && scratch != freed_in_the_next);
    give_on(stream, scratch);
    finish_capture(stream);
  }
  OK(cu::GraphLaunch(first, stream));
  CHECK(holds(live, 1, 4 * MiB, stream));
}

CASE(block_allocated_outside_the_arena_is_safe_from_earlier_graphs, "sim gpu backings") {
  cu::open();
  const cu::Stream stream = new_stream();
  pool_arena_t *arena = new_arena();
  begin(stream, arena);
  void *const scratch = take_on(stream, 4 * MiB);
  fill(scratch, 1, 4 * MiB, stream);
  give_on(stream, scratch);
  const cu::GraphExec first = finish_capture(stream);

  begin(stream, arena);
  OK(pool_arena_use(nullptr, stream));
  void *const output = take_on(stream, 4 * MiB);
  fill(output, 2, 4 * MiB, stream);
  OK(pool_arena_use(arena, stream));
  CHECK_EQ(take_on(stream, 4 * MiB), scratch);
  OK(cu::GraphLaunch(finish_capture(stream), stream));
  OK(cu::GraphLaunch(first, stream));
  CHECK(holds(output, 2, 4 * MiB, stream));
}

// Each output lies in the scratch of the graph that stays. So it must go back to the arena, and to nobody else.
CASE(outputs_of_ended_graphs_return_to_their_arena, "sim gpu backings") {
  cu::open();
  const cu::Stream stream = new_stream();
  pool_arena_t *arena = new_arena();
  begin(stream, arena);
  void *const scratch = take_on(stream, 8 * MiB);
  give_on(stream, scratch);
  const cu::GraphExec stays = finish_capture(stream);
  for (int turn = 0; turn < 8; turn++) {
    begin(stream, arena);
    void *const output = take_on(stream, 8 * MiB);
    CHECK_EQ(output, scratch);
    const cu::GraphExec graph = finish_capture(stream);
    if (turn & 1) OK(cu::GraphExecDestroy(graph));
    if (turn & 1) sleep_ms(20);
    turn & 2 ? give(output) : give_on(stream, output);
    if (~turn & 1) OK(cu::GraphExecDestroy(graph));
    CHECK(eventually([] {
      OK(pool_trim(0, 0));
      char *json;
      OK(pool_snapshot(&json));
      const bool is_back =
          strstr(json, R"("size":8388608,"kind":"device","state":"parked","awaits":"graph","arena":"shared 1")");
      pool_snapshot_free(json);
      return is_back;
    }));
  }
  launch_and_destroy(stays, stream);
  check_graphs_let_go();
}

// What the older capture's first branch freed becomes common when the newer one joins. Its second branch must keep off.
CASE(captures_may_use_one_arena_at_once, "sim backings") {
  cu::open();
  const cu::Stream older = new_stream(), side = new_stream(), newer = new_stream();
  pool_arena_t *arena = new_arena();
  begin(older, arena);
  follow(side, older);
  layer(older, 1, 8 * MiB);
  begin(newer, arena);
  OK(pool_arena_use(arena, older));
  layer(side, 1, 8 * MiB);
  layer(newer, 1, 8 * MiB);
  follow(older, side);
  for (cu::GraphExec graph : {finish_capture(older), finish_capture(newer)}) launch_and_destroy(graph, older);
  CHECK_EQ(device_stats().peak_held_bytes, 16 * MiB);
  check_graphs_let_go();
}

CASE(exported_block_stays_an_earlier_graphs_scratch, "sim") {
  OK(pool_set_option("BACKING", "segments"));
  cu::open();
  const cu::Stream stream = new_stream();
  pool_arena_t *arena = new_arena();
  begin(stream, arena);
  layer(stream, 1, 4 * MiB);
  const cu::GraphExec first = finish_capture(stream);
  begin(stream, arena);
  void *const output = take_on(stream, 4 * MiB);
  OK(cu::GraphExecDestroy(finish_capture(stream)));
  CHECK(eventually([] { return sim::live().user_objects == 1; }));
  pool_ipc_handle_t handle;
  OK(pool_ipc_export(&handle, output));
  give(output);
  OK(pool_trim(0, 0));
  CHECK_EQ(device_stats().graph_bytes, 4 * MiB);
  launch_and_destroy(first, stream);
  check_graphs_let_go();
}

CASE(arena_calls_refuse_misuse, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  pool_arena_t *arena = new_arena(), *other = new_arena();
  INVALID(pool_arena_create(nullptr));
  INVALID(pool_arena_use(arena, stream));
  begin(stream, arena);
  INVALID(pool_arena_use(other, stream));
  INVALID(pool_arena_use(reinterpret_cast<pool_arena_t *>(&other), stream));
  void *const whole = allocate(request(POOL_KIND_DEVICE, MiB, POOL_STREAM_ORDERED | POOL_EXCLUSIVE), stream);
  REFUSED(pool_detach(whole), POOL_ERROR_NOT_SUPPORTED);
  OK(pool_arena_destroy(arena));
  INVALID(pool_arena_use(arena, stream));
  INVALID(pool_arena_destroy(arena));
  OK(pool_arena_destroy(nullptr));
  give_on(stream, whole);
  CHECK_EQ(allocate(request(POOL_KIND_DEVICE, MiB, POOL_STREAM_ORDERED | POOL_EXCLUSIVE), stream), whole);
  finish_capture(stream);
}

CASE(reset_takes_scratch_segments, "sim backings") {
  cu::open();
  const cu::Stream stream = new_stream();
  begin(stream, new_arena());
  layer(stream, 3, 4 * MiB);
  const cu::GraphExec graph = finish_capture(stream);
  OK(cu::DevicePrimaryCtxReset(0));
  cu::open();
  give(take(KiB));
  CHECK_EQ(device_stats().graph_bytes, on_segments() ? 0 : 12 * MiB);
  OK(cu::GraphExecDestroy(graph));
  check_graphs_let_go();
}

CASE(graph_that_keeps_ten_mebibytes, "child") {
  cu::open();
  const cu::Stream stream = new_stream();
  begin(stream);
  void *const output = take_on(stream, 2 * MiB);
  layer(stream, 1, 8 * MiB);
  const cu::GraphExec graph = finish_capture(stream);
  give(output);
  CHECK_EQ(device_stats().graph_bytes, 10 * MiB);
  pool_breakdown_t parts;
  OK(pool_breakdown(0, &parts, nullptr, nullptr));
  CHECK(parts.graph_bytes == 10 * MiB && parts.gap_bytes == 10 * MiB);
  set_limit(POOL_LIMIT_HELD, 16 * MiB);
  void *block;
  REFUSED(pool_malloc(&block, 12 * MiB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_CONTAINS(pool_last_error(), "(graphs keep 10.00 MiB of it)");
  OK(cu::GraphExecDestroy(graph));
  check_graphs_let_go();
}

CASE(figures_show_what_graphs_keep, "sim gpu") {
  cu::open();
  setenv("CUDAPOOL_STATS", "1", 1);
  CHECK_CONTAINS(run_case("graph_that_keeps_ten_mebibytes").c_str(), "graphs kept up to 10.00 MiB");
}

CASE(large_captures_and_many_graphs_cost_the_same_for_each_block, "sim native") {
  cu::open();
  const cu::Stream stream = new_stream();
  const auto calls_for_each = [&](size_t graphs, size_t blocks) {
    const uint64_t calls = sim::calls("*"), events = sim::live().events;
    for (size_t count = 0; count < graphs; count++) {
      begin(stream);
      for (int pass = 0; pass < 2; pass++) layer(stream, blocks, 4 * KiB);
      finish_capture(stream);
    }
    CHECK_LE(sim::live().events, events + graphs);
    return (sim::calls("*") - calls) / (graphs * blocks);
  };
  const uint64_t few_blocks = calls_for_each(1, 100), few_graphs = calls_for_each(100, 1);
  CHECK_LE(calls_for_each(1, 10'000), few_blocks + 1);
  CHECK_LE(calls_for_each(5'000, 1), few_graphs + 1);
  CHECK_LE(device_stats().graph_bytes, (100 + 100 + 10'000 + 5'000) * 4 * KiB + 2 * MiB);
}
