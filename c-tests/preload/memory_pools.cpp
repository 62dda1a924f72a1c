// Stream-ordered allocations, and the memory pools that a program takes them to come from.
#include "support/memory_pools.hpp"

#include <string>
#include <thread>
#include <vector>

#include "calls.hpp"

namespace {

constexpr size_t piece = 32 * MiB;

void *pooled(void *block) {
  CHECK_EQ(pool_kind_of(block), POOL_KIND_DEVICE);
  return block;
}

void *the_drivers(void *block) {
  CHECK_EQ(pool_kind_of(block), POOL_KIND_NONE);
  return block;
}

cu::MemoryPool pool_of(void *block) {
  constexpr int memory_pool = 17;
  cu::MemoryPool pool;
  OK(cu::PointerGetAttribute(&pool, memory_pool, block));
  return pool;
}

int let_access(cu::MemoryPool pool, int device) {
  const struct {
    int location_type, device, flags;
  } read_write{1, device, 3};
  return cu::call("cuMemPoolSetAccess", pool, &read_write, size_t{1});
}

}  // namespace

CASE(preload_serves_each_stream_ordered_call, "sim gpu") {
  cu::open();
  const cu::MemoryPool own = new_pool();
  for (const std::string suffix : {"", "_ptsz"}) {
    for (const cu::Stream stream : {cu::Stream{}, cu::legacy_stream, cu::per_thread_stream, new_stream()}) {
      const cu::Stream meant = stream ? stream : suffix.empty() ? cu::legacy_stream : cu::per_thread_stream;
      void *first, *second;
      OK(cu::call(("cuMemAllocAsync" + suffix).c_str(), &first, MiB, stream));
      OK(cu::call(("cuMemAllocFromPoolAsync" + suffix).c_str(), &second, 3 * MiB, own, stream));
      CHECK_EQ(pool_of(pooled(first)), default_pool());
      CHECK_EQ(pool_of(offset(pooled(second), MiB)), own);
      for (void *block : {first, second}) {
        slow_fill(block, 1, MiB, meant);
        OK(cu::call(("cuMemFreeAsync" + suffix).c_str(), block, stream));
      }
    }
  }
  CHECK_EQ(figure(default_pool(), cu::used), 0);
  CHECK_EQ(figure(own, cu::used_high), 3 * MiB);
  check_pool_empties();
}

CASE(preload_keeps_memory_over_a_synchronise_though_the_figures_fall, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  for (int step = 0; step < 20; step++) {
    void *block = pooled(take_from(nullptr, 40 * MiB, stream));
    CHECK_EQ(figure(default_pool(), cu::reserved), 2 * piece);
    OK(cu::MemFreeAsync(block, stream));
    OK(cu::StreamSynchronize(stream));
    CHECK_EQ(figure(default_pool(), cu::reserved), 0);
  }
  CHECK_EQ(device_stats().misses, 1);
}

CASE(preload_gives_memory_back_at_a_trim_and_does_not_wait, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  set_figure(default_pool(), cu::release_threshold, UINT64_MAX);
  age(stream);
  void *block = take_from(nullptr, 8 * piece, stream);
  Gate gate(stream);
  fill(block, 1, 8 * piece, stream);
  OK(cu::MemFreeAsync(block, stream));
  OK(cu::MemPoolTrimTo(default_pool(), 0));
  CHECK_GE(device_stats().held_bytes, 8 * piece);
  gate.open();
  OK(cu::StreamSynchronize(stream));
  OK(cu::MemPoolTrimTo(default_pool(), 0));
  CHECK_EQ(stats(POOL_KIND_DEVICE).held_bytes, 0);
  CHECK_EQ(figure(default_pool(), cu::reserved), 0);
}

CASE(preload_frees_a_stream_ordered_block_without_waiting, "sim gpu recent") {
  cu::open();
  const cu::Stream stream = new_stream(), gated = new_stream();
  void *block = take_from(nullptr, piece, stream);
  OK(cu::StreamSynchronize(stream));
  Gate gate(gated);
  OK(cu::MemFree(block));
  CHECK_EQ(figure(default_pool(), cu::used), 0);
  CHECK_EQ(cu::MemFree(block), cu::invalid_value);
  gate.open();
  for (int step = 0; step < 50; step++) {
    block = take_from(nullptr, piece, stream);
    check_usable(block, piece, stream);
    OK(cu::MemFree(block));
  }
  CHECK_LE(device_stats().peak_held_bytes, 5 * piece);
}

CASE(preload_keeps_a_memory_pool_to_its_maximum_size, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  const cu::MemoryPool pool = new_pool(2 * piece);
  void *first = pooled(take_from(pool, piece, stream)), *refused;
  pooled(take_from(pool, piece, stream));
  CHECK_EQ(cu::MemAllocFromPoolAsync(&refused, 1, pool, stream), cu::out_of_memory);
  OK(cu::DeviceSetMemPool(0, pool));
  CHECK_EQ(cu::MemAllocAsync(&refused, 1, stream), cu::out_of_memory);
  CHECK_EQ(figure(pool, cu::used_high), 2 * piece);
  OK(cu::MemFreeAsync(first, stream));
  pooled(take_from(nullptr, piece, stream));
}

CASE(preload_keeps_the_blocks_of_a_destroyed_memory_pool, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  age(stream);
  const cu::MemoryPool destroyed = new_pool();
  OK(cu::DeviceSetMemPool(0, destroyed));
  void *orphan = take_from(nullptr, 1000, stream);
  CHECK_EQ(pool_of(orphan), destroyed);
  OK(cu::MemPoolDestroy(destroyed));
  CHECK_EQ(pool_of(take_from(nullptr, 1, stream)), default_pool());

  const cu::MemoryPool next = new_pool();
  take_from(next, 77, stream);
  check_usable(orphan, 1000, stream);
  OK(cu::MemFreeAsync(orphan, stream));
  CHECK_EQ(figure(next, cu::used), 77);
}

CASE(preload_serves_any_number_of_memory_pools_in_turn, "sim") {
  cu::open();
  for (int i = 0; i < 5000; i++) {
    const cu::MemoryPool pool = new_pool();
    void *block = pooled(take_from(pool, 1 + i, cu::legacy_stream));
    CHECK_EQ(figure(pool, cu::used_high), 1 + i);
    OK(cu::MemPoolDestroy(pool));
    OK(cu::MemFreeAsync(block, cu::legacy_stream));
  }
}

CASE(preload_keeps_stream_ordered_blocks_over_a_reset, "sim gpu") {
  cu::open();
  void *block = pooled(take_from(nullptr, 1000, cu::legacy_stream));
  fill(block, 7, 1000);
  synchronize();
  OK(cu::DevicePrimaryCtxReset(0));
  cu::open();
  CHECK(holds(block, 7, 1000));
  CHECK_EQ(figure(default_pool(), cu::used), 1000);
  OK(cu::MemFreeAsync(block, cu::legacy_stream));
  CHECK_EQ(figure(default_pool(), cu::used), 0);
}

CASE(preload_keeps_the_figures_exact_under_threads, "sim gpu") {
  const cu::Context context = cu::open();
  constexpr int thread_count = 4;
  std::vector<std::thread> threads;
  for (int t = 0; t < thread_count; t++) {
    threads.emplace_back([=] {
      OK(cu::CtxSetCurrent(context));
      const cu::Stream stream = new_stream();
      for (int i = 0; i < 3000; i++) {
        OK(cu::MemFreeAsync(take_from(nullptr, 1 + i % 1000, stream), stream));
        if (i % 100 == t) OK(cu::StreamSynchronize(stream));
      }
      take_from(nullptr, 1000, stream);
    });
  }
  for (std::thread &thread : threads) thread.join();
  CHECK_EQ(figure(default_pool(), cu::used), thread_count * 1000);
  CHECK_EQ(figure(default_pool(), cu::used_high), thread_count * 1000);
}

CASE(preload_opens_a_memory_pool_to_a_peer, "sim") {
  cu::want_two_devices();
  cu::open(0);
  // The default pool is opened before its first block, and the other one after.
  OK(let_access(default_pool(), 1));
  const cu::MemoryPool own = new_pool();
  void *blocks[] = {pooled(take_from(nullptr, MiB, nullptr)), pooled(take_from(own, MiB, nullptr))};
  OK(let_access(own, 1));
  synchronize();
  cu::open(1);
  for (void *block : blocks) check_usable(block, MiB);

  void *local = pooled(take_from(nullptr, 100, nullptr));
  CHECK_EQ(pool_of(local), default_pool(1));
  // On another device's stream the driver serves, and the figures hold the blocks of both.
  void *remote = the_drivers(take_from(own, 5, nullptr));
  CHECK_EQ(figure(own, cu::used), MiB + 5);
  OK(cu::MemFreeAsync(remote, nullptr));
  CHECK_EQ(figure(own, cu::used), MiB);
}

CASE(preload_gives_a_peer_no_context_for_blocks_that_the_driver_serves, "sim") {
  cu::want_two_devices();
  cu::open(0);
  OK(pool_set_option("ASYNC", "driver"));
  const cu::MemoryPool own = new_pool();
  OK(let_access(own, 1));
  the_drivers(take_from(own, MiB, nullptr));
  unsigned flags;
  int is_active;
  OK(cu::call("cuDevicePrimaryCtxGetState", 1, &flags, &is_active));
  CHECK_EQ(is_active, 0);
}

CASE(preload_counts_a_retained_block_until_its_last_free, "sim gpu") {
  cu::open();
  void *block = pooled(take_from(nullptr, MiB, nullptr));
  OK(pool_retain(block));
  OK(cu::MemFreeAsync(block, nullptr));
  CHECK_EQ(figure(default_pool(), cu::used), MiB);
  OK(cu::MemFreeAsync(block, nullptr));
  CHECK_EQ(figure(default_pool(), cu::used), 0);
}

CASE(preload_leaves_captures_and_exportable_pools_to_the_driver, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  age(stream);
  const uint64_t before = device_stats().allocations;
  OK(cu::MemFreeAsync(the_drivers(take_from(new_pool(0, exportable), MiB, stream)), stream));

  cu::Graph graph;
  OK(cu::StreamBeginCapture(stream, cu::capture_global));
  OK(cu::MemFreeAsync(the_drivers(take_from(nullptr, 512, stream)), stream));
  OK(cu::StreamEndCapture(stream, &graph));
  CHECK_EQ(device_stats().allocations, before);
}

CASE(preload_refuses_the_legacy_stream_beside_a_capture, "sim gpu") {
  constexpr int capture_implicit = 906;
  cu::open();
  cu::Stream blocking;
  cu::Graph graph;
  OK(cu::StreamCreate(&blocking, 0));
  age(cu::legacy_stream);
  void *block = take_from(nullptr, 512, cu::legacy_stream), *refused;
  for (const bool is_free : {false, true}) {
    OK(cu::StreamBeginCapture(blocking, cu::capture_relaxed));
    CHECK_EQ(is_free ? cu::MemFreeAsync(block, cu::legacy_stream) : cu::MemAllocAsync(&refused, 512, cu::legacy_stream),
             capture_implicit);
    CHECK_EQ(cu::StreamEndCapture(blocking, &graph), cu::capture_invalidated);
  }
  CHECK_EQ(figure(default_pool(), cu::used), 512);
}

CASE(preload_refuses_stream_ordered_calls_in_a_host_function, "sim gpu") {
  constexpr int not_permitted = 800;
  cu::open();
  static const cu::Stream stream = new_stream();
  age(stream);
  const auto attempt = [](void *block) {
    void *refused;
    CHECK_EQ(cu::MemAllocAsync(&refused, 512, stream), not_permitted);
    CHECK_EQ(cu::MemFreeAsync(block, stream), not_permitted);
  };
  OK(cu::LaunchHostFunc(stream, attempt, take_from(nullptr, 512, stream)));
  OK(cu::StreamSynchronize(stream));
  CHECK_EQ(figure(default_pool(), cu::used), 512);
}

CASE(preload_counts_the_drivers_pools_without_breaking_a_capture, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  take_from(new_pool(0, exportable), MiB, stream);
  cu::Graph graph;
  OK(cu::StreamBeginCapture(stream, cu::capture_global));
  CHECK_EQ(device_stats().unpooled_bytes, piece);
  OK(cu::StreamEndCapture(stream, &graph));
}

CASE(preload_follows_the_options_on_who_serves, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  age(stream);
  const char *settings[][3] = {
      {"ASYNC", "driver", "pool"}, {"DISABLE", "1", "0"}, {"EXCLUSIVE", "1", "0"}, {"BACKING", "segments", "auto"}};
  for (const auto &[name, value, usual] : settings) {
    void *ours = pooled(take_from(nullptr, 512, stream));
    OK(pool_set_option(name, value));
    void *theirs = the_drivers(take_from(nullptr, 512, stream));
    CHECK_EQ(figure(default_pool(), cu::used), 1024);
    OK(cu::MemFreeAsync(ours, stream));
    OK(pool_set_option(name, usual));
    OK(cu::MemFreeAsync(theirs, stream));
  }
  OK(pool_set_option("DEBUG", "1"));
  void *checked = pooled(take_from(nullptr, 100, stream));
  CHECK_EQ(pool_of(checked), default_pool());
  OK(cu::MemFreeAsync(checked, stream));
  CHECK_EQ(figure(default_pool(), cu::used), 0);
}

CASE(preload_counts_and_limits_what_the_drivers_pools_hold, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  const cu::MemoryPool pool = new_pool(0, exportable);
  set_figure(pool, cu::release_threshold, UINT64_MAX);
  set_limit(POOL_LIMIT_HELD, 4 * piece);
  give(take(3 * piece));
  void *block = the_drivers(take_from(pool, 3 * piece - 1, stream)), *refused;
  CHECK_EQ(device_stats().unpooled_bytes, 3 * piece);
  CHECK_LE(device_stats().held_bytes, piece);
  CHECK_EQ(cu::MemAllocFromPoolAsync(&refused, 2 * piece, pool, stream), cu::out_of_memory);
  CHECK_EQ(cu::MemAllocAsync(&refused, 2 * piece, stream), cu::out_of_memory);

  // What the driver keeps idle gives way too.
  OK(cu::MemFreeAsync(block, stream));
  OK(cu::StreamSynchronize(stream));
  CHECK_EQ(device_stats().unpooled_bytes, 3 * piece);
  give(take(3 * piece));
  CHECK_EQ(device_stats().unpooled_bytes, 0);

  block = take_from(pool, piece, stream);
  OK(cu::MemPoolDestroy(pool));
  CHECK_EQ(device_stats().unpooled_bytes, piece);
  OK(cu::MemFreeAsync(block, stream));
  CHECK_EQ(device_stats().unpooled_bytes, 0);
}

CASE(preload_counts_the_growth_of_a_drivers_pool_once_on_many_threads, "sim gpu") {
  constexpr size_t count = 4;
  cu::open();
  set_limit(POOL_LIMIT_HELD, count * piece);
  for (int round = 0; round < 50; round++) {
    const cu::MemoryPool pool = new_pool(0, exportable);
    void *blocks[count];
    std::vector<std::thread> threads;
    for (void *&block : blocks)
      threads.emplace_back([&block, pool] { cu::open(), block = take_from(pool, piece, nullptr); });
    for (auto &thread : threads) thread.join();
    for (void *block : blocks) OK(cu::MemFreeAsync(block, nullptr));
    synchronize();
    OK(cu::MemPoolDestroy(pool));
  }
  CHECK_EQ(device_stats().peak_unpooled_bytes, count * piece);
}
