// Limits, trimming, reserving, and what happens when memory runs out.
#include <vector>

#include "support/all.hpp"

static void cache_blocks(int count, size_t size, pool_kind kind = POOL_KIND_DEVICE, uint32_t flags = 0) {
  std::vector<void *> blocks;
  for (int i = 0; i < count; i++) blocks.push_back(allocate(request(kind, size, flags)));
  for (void *block : blocks) OK(pool_free(block));
}

CASE(limit_bounds_held_bytes, "sim gpu backings preload") {
  setenv("CUDAPOOL_LIMIT", "256M", 1);
  cu::open();
  std::vector<void *> blocks;
  for (void *block; try_take(&block, 3 * MiB) == POOL_SUCCESS;) blocks.push_back(block);
  CHECK_LE(device_stats().peak_held_bytes, 256 * MiB);
  CHECK_GE(device_stats().active_bytes, 220 * MiB);
  for (void *block : blocks) give(block);
  give(take(256 * MiB));
  CHECK_LE(device_stats().peak_held_bytes, 256 * MiB);
}

CASE(default_limits_refuse_nothing_that_the_driver_grants, "sim backings preload") {
  cu::open();
  give(take(KiB));
  give(take(driver_free_bytes() - 4 * MiB));
  size_t pinned_cache;
  OK(pool_get_limit(POOL_KIND_PINNED, 0, POOL_LIMIT_CACHED, &pinned_cache));
  CHECK(pinned_cache != POOL_UNLIMITED);
}

CASE(setting_a_limit_returns_the_previous_one, "sim") {
  cu::open();
  for (pool_kind kind : {POOL_KIND_DEVICE, POOL_KIND_PINNED, POOL_KIND_SYSTEM}) {
    for (int which : {POOL_LIMIT_HELD, POOL_LIMIT_CACHED, POOL_LIMIT_CACHED_BLOCKS}) {
      size_t original, previous, now;
      OK(pool_get_limit(kind, 0, which, &original));
      OK(pool_set_limit(kind, 0, which, 12345, &previous));
      CHECK_EQ(previous, original);
      OK(pool_get_limit(kind, 0, which, &now));
      CHECK_EQ(now, 12345);
      OK(pool_set_limit(kind, 0, which, original, nullptr));
    }
  }
}

CASE(lowering_a_limit_takes_effect_at_once, "sim gpu backings") {
  cu::open();
  cache_blocks(8, 64 * MiB);
  set_limit(POOL_LIMIT_HELD, 300 * MiB);
  CHECK_LE(device_stats().held_bytes, 300 * MiB);
  CHECK_GE(device_stats().held_bytes, 200 * MiB);
  set_limit(POOL_LIMIT_CACHED, 100 * MiB);
  CHECK_LE(device_stats().cached_bytes, 100 * MiB);

  void *live = take(128 * MiB), *refused;
  set_limit(POOL_LIMIT_HELD, MiB);
  check_usable(live, 128 * MiB);
  REFUSED(pool_malloc(&refused, 64 * MiB), POOL_ERROR_OUT_OF_MEMORY);
}

CASE(cache_limit_holds_after_each_free, "sim gpu backings preload") {
  setenv("CUDAPOOL_CACHE_LIMIT", "100M", 1);
  cu::open();
  void *blocks[6];
  for (void *&block : blocks) block = take(64 * MiB);
  for (void *block : blocks) {
    give(block);
    CHECK_LE(device_stats().cached_bytes, 100 * MiB);
  }
  CHECK_GE(device_stats().cached_bytes, 64 * MiB);
}

CASE(least_recently_used_memory_goes_first, "sim gpu") {
  cu::open();
  void *blocks[] = {take(64 * MiB), take(64 * MiB), take(64 * MiB)};
  for (int index : {2, 0, 1}) give(blocks[index]);
  OK(pool_trim(0, 128 * MiB));
  CHECK_EQ(pool_kind_of(blocks[2]), POOL_KIND_NONE);
  set_limit(POOL_LIMIT_CACHED, 64 * MiB);
  CHECK_EQ(pool_kind_of(blocks[0]), POOL_KIND_NONE);
  CHECK_EQ(pool_kind_of(blocks[1]), POOL_KIND_DEVICE);
}

CASE(cached_blocks_are_capped, "sim") {
  setenv("CUDAPOOL_CACHE_BLOCKS", "3", 1);
  cu::open();
  cache_blocks(8, 4 * MiB, POOL_KIND_DEVICE, POOL_EXCLUSIVE);
  CHECK_EQ(device_stats().cached_bytes, 12 * MiB);
  set_limit(POOL_LIMIT_CACHED_BLOCKS, 1);
  CHECK_EQ(device_stats().cached_bytes, 4 * MiB);
}

CASE(host_kinds_have_their_own_limits, "sim gpu") {
  for (const char *limit : {"PINNED_LIMIT", "SYSTEM_LIMIT"}) OK(pool_set_option(limit, "32M"));
  for (const char *limit : {"PINNED_CACHE_LIMIT", "SYSTEM_CACHE_LIMIT"}) OK(pool_set_option(limit, "10M"));
  cu::open();
  for (pool_kind kind : {POOL_KIND_PINNED, POOL_KIND_SYSTEM}) {
    void *block;
    const pool_request_t too_large = request(kind, 33 * MiB);
    REFUSED(pool_allocate(&block, &too_large, nullptr), POOL_ERROR_OUT_OF_MEMORY);
    cache_blocks(3, 8 * MiB, kind);
    CHECK_LE(stats(kind).cached_bytes, 10 * MiB);
    OK(pool_free(allocate(request(kind, 32 * MiB))));
    CHECK_LE(stats(kind).peak_held_bytes, 32 * MiB);
  }
  give(take(64 * MiB));
}

CASE(one_budget_covers_backings_and_arrays, "sim gpu") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 100 * MiB);
  const pool_array_desc_t desc = {4096, 4096, format_float, 1, 0};
  cu::Array array;
  void *block = take(64 * MiB), *refused;
  REFUSED(pool_malloc_async(&refused, 64 * MiB, nullptr), POOL_ERROR_OUT_OF_MEMORY);
  REFUSED(pool_array_malloc(&array, &desc), POOL_ERROR_OUT_OF_MEMORY);
  give(block);
  OK(pool_array_malloc(&array, &desc));
  REFUSED(pool_malloc(&refused, 64 * MiB), POOL_ERROR_OUT_OF_MEMORY);
  OK(pool_array_free(array));
  give_on(nullptr, take_on(nullptr, 64 * MiB));
  give(take(64 * MiB));
  CHECK_LE(device_stats().peak_held_bytes, 100 * MiB);
}

CASE(trim_keeps_what_it_is_told_and_releasable_foretells_it, "sim gpu backings") {
  cu::open();
  cache_blocks(4, 64 * MiB);
  OK(pool_trim(0, 130 * MiB));
  CHECK_LE(device_stats().cached_bytes, 130 * MiB);
  CHECK_GE(device_stats().cached_bytes, 64 * MiB);

  void *blocks[8], *large = take(128 * MiB);
  for (void *&block : blocks) block = take(3 * MiB);
  for (int index : {0, 1, 2, 5}) give(blocks[index]);
  take(KiB);
  give(take(300 * KiB));
  give(large);
  size_t releasable;
  OK(pool_releasable(0, &releasable));
  const uint64_t held = device_stats().held_bytes;
  OK(pool_trim(0, 0));
  CHECK_EQ(held - device_stats().held_bytes, releasable);
  CHECK_GE(releasable, 64 * MiB);
}

CASE(trim_tells_the_host_from_the_device, "sim") {
  cu::open();
  for (pool_kind kind : linear_kinds) cache_blocks(1, 4 * MiB, kind);
  OK(pool_trim(POOL_HOST, 0));
  for (pool_kind kind : linear_kinds)
    CHECK_EQ(stats(kind).held_bytes > 0, kind == POOL_KIND_DEVICE || kind == POOL_KIND_MANAGED);
  check_pool_empties();
}

CASE(reserve_spares_later_requests_the_driver, "sim gpu") {
  cu::open();
  for (const pool_request_t &whole : {request(POOL_KIND_DEVICE, 64 * MiB), request(POOL_KIND_PINNED, 64 * MiB),
                                      request(POOL_KIND_DEVICE, 64 * MiB, POOL_STREAM_ORDERED)}) {
    OK(pool_reserve(&whole));
    const pool_stats_t reserved = stats(whole.kind);
    CHECK_GE(reserved.cached_bytes, 64 * MiB);
    CHECK_EQ(reserved.active_bytes, 0);
    void *blocks[4];
    for (void *&block : blocks) block = allocate(request(whole.kind, 16 * MiB, whole.flags));
    CHECK_EQ(stats(whole.kind).driver_allocations, reserved.driver_allocations);
    for (void *block : blocks) OK(pool_free(block));
    OK(pool_clear());
  }
}

CASE(idle_memory_goes_back_by_itself, "sim gpu backings") {
  setenv("CUDAPOOL_IDLE", "0.2", 1);
  cu::open();
  void *live = take(64 * MiB);
  give(take(128 * MiB));
  CHECK(eventually([] { return device_stats().held_bytes < 128 * MiB; }));
  check_usable(live, 64 * MiB);
}

CASE(oom_callback_may_free_and_retry, "sim gpu backings preload") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 200 * MiB);
  static int calls = 0;
  std::vector<void *> spares = {take(64 * MiB), take(64 * MiB)};
  give(take(64 * MiB));
  OK(pool_set_oom_callback(
      [](size_t size, pool_kind kind, int device, void *user) {
        auto &spares = *static_cast<std::vector<void *> *>(user);
        calls++;
        CHECK(size == 192 * MiB && kind == POOL_KIND_DEVICE && device == 0);
        if (spares.empty()) return 0;
        OK(pool_free(spares.back()));
        spares.pop_back();
        return 1;
      },
      &spares));
  give(take(70 * MiB));
  CHECK_EQ(calls, 0);
  take(192 * MiB);
  CHECK_EQ(calls, 2);
  CHECK_EQ(device_stats().failures, 0);
  void *block;
  CHECK_EQ(try_take(&block, 192 * MiB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(calls, 3);
}

CASE(oom_message_explains, "sim gpu") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 256 * MiB);
  OK(pool_scope_push("model"));
  allocate(request(POOL_KIND_DEVICE, 192 * MiB, 0, "weights"));
  OK(pool_scope_push("step"));
  void *block;
  const pool_request_t too_much = request(POOL_KIND_DEVICE, 100 * MiB, 0, "logits");
  REFUSED(pool_allocate(&block, &too_much, nullptr), POOL_ERROR_OUT_OF_MEMORY);
  for (const char *part :
       {"100", "192", "256", "Active", "cached", "largest free", "limit", "driver", "logits", "model/step", "weights"})
    CHECK_CONTAINS(pool_last_error(), part);
}

// Each step changes the figure in its own way. Each is polled twice, since the second answer is a recalled one.
CASE(polled_releasable_bytes_follow_each_change, "sim gpu backings preload") {
  cu::open();
  const auto check_releasable = [](bool is_all_idle) {
    for (int poll = 0; poll < 2; poll++) {
      size_t releasable;
      OK(pool_releasable(0, &releasable));
      CHECK_EQ(releasable, is_all_idle ? device_stats().held_bytes : 0);
    }
  };
  const cu::Stream stream = new_stream();
  age(stream);
  OK(pool_clear());
  for (const size_t size : {KiB, 64 * MiB}) {
    for (int round = 0; round < 3; round++) {
      void *block = take_on(stream, size);
      check_releasable(false);
      give_on(stream, block);
      check_releasable(true);
    }
    OK(pool_clear());
    check_releasable(false);
  }
}
