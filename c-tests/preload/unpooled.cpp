// What the pool does not serve, it counts, and the limit bounds it.
#include <thread>
#include <vector>

#include "calls.hpp"
#include "observe/trace_files.hpp"
#include "support/graph.hpp"
#include "support/memory_pools.hpp"
#include "support/process.hpp"

namespace {

using Handle = uint64_t;
constexpr size_t grain = 2 * MiB;

int try_create(Handle *handle, size_t size, int device = 0) {
  const cu::AllocationProperties properties{device};
  return cu::call("cuMemCreate", handle, size, &properties, uint64_t{0});
}

Handle create(size_t size, int device = 0) {
  Handle handle;
  OK(try_create(&handle, size, device));
  return handle;
}

void release(Handle handle) { OK(cu::call("cuMemRelease", handle)); }
void map(char *start, size_t size, Handle handle) {
  OK(cu::call("cuMemMap", start, size, size_t{0}, handle, uint64_t{0}));
}

char *reserve_addresses(size_t size) {
  char *start;
  OK(cu::call("cuMemAddressReserve", &start, size, size_t{0}, nullptr, uint64_t{0}));
  return start;
}

size_t unpooled(int device = 0) { return device_stats(device).unpooled_bytes; }

// 16 MiB of floats.
constexpr cu::Array3DDescriptor volume{256, 256, 64, format_float, 1, 0};

cu::Array new_volume() {
  cu::Array array;
  OK(cu::call("cuArray3DCreate_v2", &array, &volume));
  return array;
}

void capture_a_memory_node(cu::Stream stream, size_t size) {
  void *block;
  OK(cu::StreamBeginCapture(stream, cu::capture_global));
  OK(cu::MemAllocAsync(&block, size, stream));
  OK(cu::MemsetD8Async(block, 1, size, stream));
  OK(cu::MemFreeAsync(block, stream));
}

cu::GraphExec graph_with_a_memory_node(cu::Stream stream, size_t size) {
  capture_a_memory_node(stream, size);
  return finish_capture(stream);
}

// One that the driver serves, and that keeps `size` idle bytes until it is trimmed.
cu::MemoryPool idle_memory_pool(cu::Stream stream, size_t size) {
  const cu::MemoryPool pool = new_pool(0, exportable);
  set_figure(pool, cu::release_threshold, UINT64_MAX);
  OK(cu::MemFreeAsync(take_from(pool, size, stream), stream));
  OK(cu::StreamSynchronize(stream));
  return pool;
}

// Runs `work` on another thread, and `meanwhile` while that stands in its first call of `function`.
template <class Work, class Meanwhile>
void interleave(const char *function, Work work, Meanwhile meanwhile) {
  sim::stall(function);
  std::thread other([&] { cu::open(), work(); });
  CHECK(eventually([] { return sim::stalled() == 1; }));
  meanwhile();
  sim::release();
  other.join();
}

}  // namespace

CASE(preload_counts_a_handle_until_its_last_release_and_unmap, "sim gpu") {
  cu::open();
  char *start = reserve_addresses(4 * grain);
  const Handle first = create(grain), second = create(2 * grain);
  CHECK_EQ(unpooled(), 3 * grain);
  CHECK_EQ(device_stats().held_bytes, 0);
  map(start, grain, first);
  map(start + grain, 2 * grain, second);
  map(start + 3 * grain, grain, first);
  release(first);
  release(second);
  CHECK_EQ(unpooled(), 3 * grain);

  unsigned long long retained;
  OK(cu::MemRetainAllocationHandle(&retained, start + grain + 100));
  OK(cu::call("cuMemUnmap", start, 3 * grain));
  CHECK_EQ(unpooled(), 3 * grain);
  release(retained);
  CHECK_EQ(unpooled(), grain);
  OK(cu::call("cuMemUnmap", start + 3 * grain, grain));
  CHECK_EQ(unpooled(), 0);
  CHECK_EQ(device_stats().peak_unpooled_bytes, 3 * grain);
  OK(pool_reset_peaks(0));
  CHECK_EQ(device_stats().peak_unpooled_bytes, 0);
}

CASE(preload_counts_nothing_that_the_driver_refuses, "sim") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 8 * grain);
  Handle handle;
  CHECK_EQ(try_create(&handle, grain + 1), cu::invalid_value);
  CHECK_NE(try_create(&handle, grain, 55), 0);
  CHECK_EQ(device_stats().peak_unpooled_bytes, 0);

  char *start = reserve_addresses(8 * grain);
  map(start, 8 * grain, handle = create(8 * grain));
  sim::fail("cuMemRelease", 1, cu::invalid_value, 1);
  CHECK_EQ(cu::call("cuMemRelease", handle), cu::invalid_value);
  CHECK_EQ(cu::call("cuMemUnmap", start, grain), cu::invalid_value);
  release(handle);
  CHECK_EQ(unpooled(), 8 * grain);
  OK(cu::call("cuMemUnmap", start, 8 * grain));
  CHECK_EQ(unpooled(), 0);
}

CASE(preload_counts_a_handle_on_its_own_device, "sim") {
  cu::want_two_devices();
  cu::open(0);
  create(grain, 1);
  CHECK_EQ(unpooled(0), 0);
  CHECK_EQ(unpooled(1), grain);
}

CASE(preload_counts_other_arrays_until_their_context_ends, "sim gpu") {
  cu::open();
  cu::Array array = new_volume();
  void *mipmapped;
  OK(cu::call("cuMipmappedArrayCreate", &mipmapped, &volume, 2u));
  CHECK_EQ(stats(POOL_KIND_ARRAY).unpooled_bytes, (16 + 16 + 2) * MiB);
  CHECK_EQ(stats(POOL_KIND_DEVICE).unpooled_bytes, 0);
  OK(cu::call("cuMipmappedArrayDestroy", mipmapped));
  OK(cu::ArrayDestroy(array));
  CHECK_EQ(unpooled(), 0);

  new_volume();
  create(grain);
  cu::Context context;
  OK(cu::CtxCreate(&context, 0, 0));
  new_volume();
  OK(cu::CtxDestroy(context));
  CHECK_EQ(unpooled(), 16 * MiB + grain);
  cu::open();
  OK(cu::DevicePrimaryCtxRelease(0));
  CHECK_EQ(unpooled(), 16 * MiB + grain);
  OK(cu::DevicePrimaryCtxReset(0));
  CHECK_EQ(unpooled(), grain);
}

CASE(preload_counts_an_array_over_a_detach_that_is_not_the_last, "sim") {
  cu::open();
  cu::Context context;
  OK(cu::CtxCreate(&context, 0, 0));
  new_volume();
  OK(cu::call("cuCtxAttach", &context, 0u));
  OK(cu::call("cuCtxDetach", context));
  CHECK_EQ(unpooled(), 16 * MiB);
  OK(cu::call("cuCtxDetach", context));
  CHECK_EQ(unpooled(), 0);
}

CASE(preload_counts_a_green_contexts_array_until_the_primary_context_ends, "sim") {
  OK(cu::Init(0));
  for (bool is_retained : {false, true}) {
    if (is_retained) cu::open();
    const cu::GreenContext green = cu::new_green_context();
    cu::Context context;
    OK(cu::CtxFromGreenCtx(&context, green));
    OK(cu::CtxSetCurrent(context));
    new_volume();
    OK(cu::CtxSetCurrent(nullptr));
    OK(cu::GreenCtxDestroy(green));
    CHECK_EQ(unpooled(), is_retained ? 16 * MiB : 0);
  }
  OK(cu::DevicePrimaryCtxReset(0));
  CHECK_EQ(unpooled(), 0);
}

CASE(preload_counts_the_memory_nodes_of_graphs, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  const cu::GraphExec graph = graph_with_a_memory_node(stream, 128 * MiB);
  CHECK_EQ(unpooled(), 0);
  OK(cu::GraphLaunch(graph, stream));
  OK(cu::StreamSynchronize(stream));
  CHECK_EQ(unpooled(), 128 * MiB);
  OK(cu::call("cuDeviceGraphMemTrim", 0));
  CHECK_EQ(unpooled(), 0);
}

CASE(preload_caps_the_memory_nodes_of_graphs, "sim gpu") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 256 * MiB);
  const cu::Stream stream = new_stream();
  const cu::GraphExec small = graph_with_a_memory_node(stream, 192 * MiB);
  const cu::GraphExec large = graph_with_a_memory_node(stream, 320 * MiB);
  give(take(200 * MiB));
  OK(cu::GraphLaunch(small, stream));
  OK(cu::StreamSynchronize(stream));
  CHECK_LE(device_stats().held_bytes, 64 * MiB);
  CHECK_EQ(cu::GraphLaunch(large, stream), cu::out_of_memory);
  OK(cu::GraphLaunch(small, stream));
  OK(cu::StreamSynchronize(stream));

  // What the driver keeps for idle graphs gives way too.
  void *block = take(200 * MiB);
  CHECK_EQ(unpooled(), 0);
  CHECK_EQ(cu::GraphLaunch(small, stream), cu::out_of_memory);
  give(block);
  OK(cu::GraphLaunch(small, stream));
  OK(cu::StreamSynchronize(stream));
  CHECK_LE(device_stats().peak_unpooled_bytes, 256 * MiB);
}

CASE(preload_caps_a_graph_that_is_uploaded_as_it_is_instantiated, "sim") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 256 * MiB);
  const cu::Stream stream = new_stream();
  capture_a_memory_node(stream, 320 * MiB);
  cu::Graph graph;
  cu::GraphExec executable;
  OK(cu::StreamEndCapture(stream, &graph));
  struct {
    uint64_t flags;
    cu::Stream stream;
    uint64_t results[2];
  } upload{2, stream, {}};
  OK(cu::call("cuGraphInstantiateWithParams", &executable, graph, &upload));
  CHECK_EQ(cu::GraphLaunch(executable, stream), cu::out_of_memory);
  CHECK_EQ(unpooled(), 0);
}

CASE(preload_caps_a_graph_whose_upload_another_thread_sees_first, "sim") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 256 * MiB);
  create(grain);
  const cu::Stream stream = new_stream();
  const cu::GraphExec graph = graph_with_a_memory_node(stream, 320 * MiB);
  const auto is_refused = [&] { CHECK_EQ(cu::GraphLaunch(graph, stream), cu::out_of_memory); };
  interleave("cuDeviceGetGraphMemAttribute", is_refused, [] { driver_free_bytes(); });
  interleave("cuDeviceGetGraphMemAttribute", is_refused, [] { OK(cu::call("cuDeviceGraphMemTrim", 0)); });
  CHECK_EQ(device_stats().peak_unpooled_bytes, grain);
}

CASE(preload_counts_an_upload_once_while_it_makes_room, "sim") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 256 * MiB);
  const cu::Stream stream = new_stream();
  idle_memory_pool(stream, 128 * MiB);
  // The real driver keeps the memory of an upload that is under way.
  sim::fail("cuDeviceGraphMemTrim", 1, cu::not_ready, sim::for_good);
  OK(cu::GraphLaunch(graph_with_a_memory_node(stream, 192 * MiB), stream));
  CHECK_EQ(unpooled(), 192 * MiB);
}

CASE(preload_adds_no_call_to_the_launch_of_a_graph_without_memory_nodes, "sim") {
  cu::open();
  const cu::Stream stream = new_stream();
  void *block = take(KiB);
  const cu::GraphExec with_a_node = graph_with_a_memory_node(stream, 32 * MiB);
  OK(cu::StreamBeginCapture(stream, cu::capture_global));
  fill(block, 1, KiB, stream);
  const cu::GraphExec plain = finish_capture(stream);
  OK(cu::GraphLaunch(plain, stream));
  for (int round = 0; round < 2; round++) {
    OK(cu::GraphLaunch(with_a_node, stream));
    CHECK_EQ(unpooled(), 32 * MiB);
    const uint64_t before = sim::calls(nullptr);
    OK(cu::GraphLaunch(plain, stream));
    CHECK_EQ(sim::calls(nullptr), before + 1);
    OK(cu::StreamSynchronize(stream));
    OK(cu::call("cuDeviceGraphMemTrim", 0));
  }
}

CASE(preload_trims_and_counts_a_drivers_pool_in_which_another_thread_is_stuck, "sim") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 128 * MiB);
  const cu::Stream stream = new_stream();
  const cu::MemoryPool pool = idle_memory_pool(stream, 96 * MiB);
  const auto allocate = [&] { take_from(pool, KiB, stream); };
  interleave("cuMemAllocFromPoolAsync", allocate, [] { give(take(64 * MiB)); });
  interleave("cuMemAllocFromPoolAsync", allocate, allocate);
  CHECK_EQ(unpooled(), 32 * MiB);
}

CASE(preload_caps_pooled_and_unpooled_memory_together, "sim gpu backings") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 64 * MiB);
  give(take(48 * MiB));
  const Handle handle = create(56 * MiB);
  CHECK_LE(device_stats().held_bytes, 8 * MiB);

  Handle other;
  cu::Array array;
  void *block;
  CHECK_EQ(try_create(&other, 10 * MiB), cu::out_of_memory);
  CHECK_EQ(cu::call("cuArray3DCreate_v2", &array, &volume), cu::out_of_memory);
  CHECK_EQ(cu::MemAlloc(&block, 10 * MiB), cu::out_of_memory);
  CHECK_CONTAINS(pool_last_error(), "not pooled 56.00 MiB");
  block = take(8 * MiB);
  CHECK_EQ(try_create(&other, grain), cu::out_of_memory);
  release(handle);
  give(block);
  release(create(64 * MiB));
  check_pool_empties();
}

CASE(preload_keeps_to_the_limit_on_many_threads, "sim gpu") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 64 * MiB);
  std::vector<std::thread> threads;
  for (size_t index = 0; index < 4; index++)
    threads.emplace_back([index] {
      cu::open();
      for (size_t round = 0; round < 200; round++) {
        const size_t size = (1 + (round * 7 + index) % 16) * grain;
        Handle handle;
        void *block;
        if ((round + index) % 2 ? try_create(&handle, size) : cu::MemAlloc(&block, size)) continue;
        (round + index) % 2 ? release(handle) : give(block);
      }
    });
  for (auto &thread : threads) thread.join();
  CHECK_LE(device_stats().peak_unpooled_bytes, 64 * MiB);
  CHECK_EQ(unpooled(), 0);
  release(create(64 * MiB));
}

CASE(preload_reports_a_card_as_large_as_the_limit, "sim gpu") {
  cu::open();
  size_t free, total, card;
  OK(cu::call("cuDeviceTotalMem_v2", &card, 0));
  OK(pool_set_option("LIMIT", "25%"));
  OK(cu::call("cuDeviceTotalMem_v2", &total, 0));
  CHECK_EQ(total, card / 4);

  OK(pool_set_option("LIMIT", "256M"));
  give(take(128 * MiB));
  OK(cu::MemGetInfo(&free, &total));
  CHECK_EQ(total, 256 * MiB);
  CHECK_EQ(free, 256 * MiB);
  create(32 * MiB);
  take(128 * MiB);
  CHECK_EQ(driver_free_bytes(), 96 * MiB);
  create(96 * MiB);
  CHECK_EQ(driver_free_bytes(), 0);

  OK(pool_set_option("LIMIT", "100000G"));
  OK(cu::MemGetInfo(&free, &total));
  CHECK_EQ(total, card);
  CHECK_LE(free, card - 256 * MiB);
}

CASE(preload_says_once_that_the_limit_refused, "sim gpu") {
  cu::open();
  const auto ask_too_much = [] {
    Handle handle;
    void *block;
    CHECK_EQ(cu::MemAlloc(&block, SIZE_MAX / 2), cu::out_of_memory);
    set_limit(POOL_LIMIT_HELD, 64 * MiB);
    CHECK_EQ(cu::MemAlloc(&block, 128 * MiB), cu::out_of_memory);
    CHECK_EQ(try_create(&handle, 256 * MiB), cu::out_of_memory);
  };
  const std::string said = stderr_of(ask_too_much);
  CHECK_CONTAINS(said.c_str(), "CUDAPOOL_LIMIT refused 128.00 MiB on device 0: the limit is 64.00 MiB");
  CHECK_EQ(said.find('\n'), said.size() - 1);
}

CASE(preload_shows_unpooled_memory_in_the_breakdown, "sim gpu") {
  cu::open();
  take(4 * MiB);
  create(32 * MiB);
  pool_breakdown_t parts;
  OK(pool_breakdown(0, &parts, nullptr, nullptr));
  CHECK_EQ(parts.active_bytes, 4 * MiB);
  CHECK_EQ(parts.unpooled_bytes, 32 * MiB);
  CHECK_GE(parts.other_bytes, parts.unpooled_bytes);
  char *json;
  OK(pool_snapshot(&json));
  CHECK_CONTAINS(json, "\"mapping\":33554432");
  pool_snapshot_free(json);
}

CASE(preload_traces_unpooled_memory, "sim gpu") {
  const Folder folder;
  cu::open();
  set_limit(POOL_LIMIT_HELD, 64 * MiB);
  OK(pool_set_option("TRACE", "trace.csv"));
  take(grain);
  OK(pool_scope_push("loader"));
  release(create(2 * grain));
  new_volume();
  Handle handle;
  CHECK_EQ(try_create(&handle, 128 * MiB), cu::out_of_memory);
  OK(pool_set_option("TRACE", ""));

  const auto rows = read_trace("trace.csv");
  std::string seen;
  for (const Row &row : rows)
    seen += row[Action] + " " + row[Size] + " " + row[Kind] + " " + row[Scope] + " " + row[Unpooled] + ";";
  CHECK_CONTAINS(seen.c_str(),
                 "allocate 2097152 device  ;allocate 4194304 device loader mapping;free 4194304 device loader mapping;"
                 "allocate 16777216 array loader array;allocate failure 134217728 device loader mapping;");
  CHECK(rows[1][Pointer] == rows[2][Pointer] && rows[1][Pointer] != rows[3][Pointer]);
  CHECK_EQ(std::stoull(rows[1][Held]) - std::stoull(rows[0][Held]), 2 * grain);
  CHECK(rows[2][Held] == rows[0][Held]);
}

CASE(the_hooks_for_unpooled_memory_refuse_bad_input, "sim") {
  cu::open();
  size_t reserved;
  INVALID(pool_hook_reserve(99, 0, grain, &reserved));
  INVALID(pool_hook_reserve(POOL_UNPOOLED_MAPPING, 0, grain, nullptr));
  INVALID(pool_hook_count(POOL_UNPOOLED_MAPPING, 1, 0, SIZE_MAX, 0));
  INVALID(pool_hook_count(POOL_UNPOOLED_MAPPING, 1, 0, grain, grain));
  INVALID(pool_hook_recount_with(nullptr));
  INVALID(pool_hook_within_limit(0, nullptr));
  INVALID(pool_hook_memory_info(nullptr, nullptr));
  CHECK_EQ(unpooled(), 0);
}
