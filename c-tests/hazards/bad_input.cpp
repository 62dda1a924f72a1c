// Bad input gets a status and a message, and leaves the pool as it was.
#include <atomic>
#include <thread>

#include "support/all.hpp"

static void *const junk = reinterpret_cast<void *>(0x1234);

static void check_pool_works() {
  void *block = take(KiB);
  check_usable(block, KiB);
  give(block);
  check_pool_empties();
}

CASE(zero_bytes_give_null, "sim gpu") {
  cu::open();
  for (auto call :
       {pool_malloc, pool_malloc_host, pool_malloc_write_combined, pool_malloc_managed, pool_malloc_system}) {
    void *block = junk;
    OK(call(&block, 0));
    CHECK_EQ(block, nullptr);
  }
  void *ordered = junk, *pitched = junk;
  size_t pitch;
  OK(pool_malloc_async(&ordered, 0, nullptr));
  OK(pool_malloc_pitch(&pitched, &pitch, 0, 7));
  CHECK(!ordered && !pitched);
  OK(pool_free(nullptr));
  OK(pool_free_async(nullptr, nullptr));
  CHECK_EQ(device_stats().allocations, 0);
  CHECK_EQ(device_stats().frees, 0);
}

CASE(absurd_sizes_are_refused, "sim gpu backings preload") {
  cu::open();
  for (size_t size : {SIZE_MAX, SIZE_MAX - 511, SIZE_MAX - 2 * MiB, SIZE_MAX / 2 + 1, SIZE_MAX / 2, size_t(1) << 52}) {
    void *block;
    CHECK_EQ(try_take(&block, size), POOL_ERROR_OUT_OF_MEMORY);
    for (pool_kind kind : linear_kinds) {
      // A real driver may try to serve these from the host's memory.
      if (kind != POOL_KIND_DEVICE && kind != POOL_KIND_SYSTEM && !cu::simulated()) continue;
      for (uint32_t flags : {0, POOL_STREAM_ORDERED, POOL_EXCLUSIVE}) {
        const pool_request_t absurd = request(kind, size, flags);
        REFUSED(pool_allocate(&block, &absurd, nullptr), POOL_ERROR_OUT_OF_MEMORY);
      }
    }
  }
  check_pool_works();
}

CASE(overflowing_extents_are_refused, "sim gpu") {
  cu::open();
  void *block;
  size_t pitch;
  CHECK_NE(pool_malloc_pitch(&block, &pitch, SIZE_MAX, 1), POOL_SUCCESS);
  CHECK_NE(pool_malloc_pitch(&block, &pitch, size_t(1) << 32, size_t(1) << 32), POOL_SUCCESS);
  CHECK_NE(pool_malloc_pitch(&block, &pitch, 1, (SIZE_MAX >> 9) + 2), POOL_SUCCESS);
  const pool_array_desc_t wraps = {size_t(1) << 31, size_t(1) << 31, format_float, 1, 0};
  cu::Array array;
  CHECK_NE(pool_array_malloc(&array, &wraps), POOL_SUCCESS);
  check_pool_works();
}

CASE(odd_sizes_and_settings_stay_aligned, "sim gpu backings preload") {
  OK(pool_set_option("LIMIT", "333333333"));
  OK(pool_set_option("CACHE_LIMIT", "7777777"));
  cu::open();
  const cu::Stream stream = new_stream();
  for (size_t size = 1; size < 40 * MiB; size = size * 3 + 2) {
    void *blocks[] = {take(size), take(size), take_on(stream, size), take_on(stream, size)};
    for (void *block : blocks) {
      CHECK_EQ(uintptr_t(block) % 512, 0);
      CHECK_GE(query(block).size, size);
    }
    give(blocks[0]);
    give_on(stream, blocks[2]);
  }
}

CASE(bad_frees_are_refused, "sim gpu backings frees preload valgrind") {
  cu::open();
  on_each_path([](cu::Stream stream, size_t size) {
    char *live = static_cast<char *>(take(size));
    void *freed = take(size), *pending = take_on(stream, size);
    fill(live, 4, size);
    give(freed);
    give_on(stream, pending);
    void *const bad[] = {freed, pending, live + 1, live + 512, live + size - 1, junk, &size, (void *)SIZE_MAX};
    for (void *pointer : bad) {
      CHECK_EQ(try_give(pointer), POOL_ERROR_INVALID_VALUE);
      INVALID(pool_free_async(pointer, stream));
    }
    CHECK(holds(live, 4, size));
    give(live);
  });
  check_pool_works();
}

CASE(racing_double_free_has_one_winner, "sim gpu backings preload") {
  const cu::Context context = cu::open();
  constexpr int rounds = 300;
  std::atomic<void *> block;
  std::atomic<int> arrivals{0}, winners{0};
  auto meet = [&](int meeting) {
    for (arrivals++; arrivals < 2 * meeting;) std::this_thread::yield();
  };
  auto race = [&](bool allocates) {
    OK(cu::CtxSetCurrent(context));
    const cu::Stream stream = new_stream();
    for (int round = 0; round < rounds; round++) {
      if (allocates) block = take_on(stream, round % 3 ? KiB : 2 * MiB);
      if (allocates) OK(cu::StreamSynchronize(stream));
      meet(2 * round + 1);
      const int status = round % 2 ? try_give(block) : pool_free_async(block, stream);
      if (status == POOL_SUCCESS)
        winners++;
      else
        CHECK_EQ(status, POOL_ERROR_INVALID_VALUE);
      meet(2 * round + 2);
      if (allocates) CHECK_EQ(winners, round + 1);
    }
  };
  std::thread rival(race, false);
  race(true);
  rival.join();
  check_pool_works();
}

CASE(free_that_is_overtaken_while_it_waits_is_refused, "sim backings preload") {
  OK(pool_set_option("FREE", "wait"));
  const cu::Context context = cu::open();
  for (size_t size : {KiB, 4 * MiB}) {
    void *block = take(size);
    std::thread slower([=] {
      OK(cu::CtxSetCurrent(context));
      give(take(size));
      sim::stall("cuCtxSynchronize");
      CHECK_EQ(try_give(block), POOL_ERROR_INVALID_VALUE);
    });
    CHECK(eventually([] { return sim::stalled() == 1; }));
    give(block);
    sim::release();
    slower.join();
  }
  check_pool_works();
}

CASE(null_arguments_are_refused, "sim gpu valgrind") {
  cu::open();
  void *block = take(KiB), *out;
  size_t size;
  cu::Array array;
  pool_usage_t usage;
  const pool_request_t good = request(POOL_KIND_DEVICE, KiB);
  const pool_array_desc_t desc = {8, 8, format_uint8, 1, 0};
  for (auto call : {pool_malloc, pool_malloc_host, pool_malloc_write_combined, pool_malloc_managed, pool_malloc_system})
    INVALID(call(nullptr, KiB));
  INVALID(pool_malloc_async(nullptr, KiB, nullptr));
  INVALID(pool_malloc_pitch(nullptr, &size, 8, 8));
  INVALID(pool_malloc_pitch(&out, nullptr, 8, 8));
  INVALID(pool_allocate(nullptr, &good, nullptr));
  INVALID(pool_allocate(&out, nullptr, nullptr));
  INVALID(pool_reserve(nullptr));
  INVALID(pool_query(block, nullptr));
  INVALID(pool_stats(0, nullptr));
  INVALID(pool_kind_stats(POOL_KIND_PINNED, 0, nullptr));
  INVALID(pool_releasable(0, nullptr));
  INVALID(pool_get_limit(POOL_KIND_DEVICE, 0, POOL_LIMIT_HELD, nullptr));
  INVALID(pool_set_option(nullptr, "1"));
  INVALID(pool_set_option("LIMIT", nullptr));
  INVALID(pool_array_malloc(nullptr, &desc));
  INVALID(pool_array_malloc(&array, nullptr));
  INVALID(pool_ipc_export(nullptr, block));
  INVALID(pool_ipc_open(&out, nullptr));
  INVALID(pool_scope_push(nullptr));
  INVALID(pool_name_usage(nullptr, &usage));
  INVALID(pool_scope_usage("scope", nullptr));
  INVALID(pool_breakdown(0, nullptr, nullptr, nullptr));
  give(block);
  check_pool_works();
}

CASE(wild_pointers_are_refused_by_every_call, "sim gpu valgrind") {
  cu::open();
  pool_block_t found;
  pool_ipc_handle_t handle;
  CHECK_EQ(pool_kind_of(junk), POOL_KIND_NONE);
  INVALID(pool_query(junk, &found));
  INVALID(pool_record_stream(junk, nullptr));
  INVALID(pool_move_to_stream(junk, nullptr, new_stream()));
  INVALID(pool_prefetch(junk, 0, nullptr));
  INVALID(pool_retain(junk));
  INVALID(pool_release(junk));
  INVALID(pool_detach(junk));
  INVALID(pool_ipc_export(&handle, junk));
  INVALID(pool_ipc_close(junk));
  INVALID(pool_array_free(static_cast<cu::Array>(junk)));
  check_pool_works();
}

CASE(unknown_devices_kinds_and_flags_are_refused, "sim gpu") {
  cu::open();
  void *block;
  pool_stats_t out;
  size_t value;
  for (int device : {99, -7, INT32_MAX, INT32_MIN}) {
    pool_request_t elsewhere = request(POOL_KIND_DEVICE, KiB);
    elsewhere.device = device;
    REFUSED(pool_allocate(&block, &elsewhere, nullptr), POOL_ERROR_INVALID_DEVICE);
    REFUSED(pool_stats(device, &out), POOL_ERROR_INVALID_DEVICE);
    REFUSED(pool_trim(device, 0), POOL_ERROR_INVALID_DEVICE);
    REFUSED(pool_reset_peaks(device), POOL_ERROR_INVALID_DEVICE);
    REFUSED(pool_enable_peer_access(0, device), POOL_ERROR_INVALID_DEVICE);
    REFUSED(pool_set_limit(POOL_KIND_DEVICE, device, POOL_LIMIT_HELD, 0, &value), POOL_ERROR_INVALID_DEVICE);
  }
  pool_request_t misaligned = request(POOL_KIND_DEVICE, KiB);
  misaligned.alignment = 768;
  for (const pool_request_t &bad : {request(POOL_KIND_NONE, KiB), request(POOL_KIND_ARRAY, KiB), request(77, KiB),
                                    request(POOL_KIND_DEVICE, KiB, 1 << 20), misaligned})
    INVALID(pool_allocate(&block, &bad, nullptr));
  INVALID(pool_kind_stats(77, 0, &out));
  INVALID(pool_get_limit(POOL_KIND_DEVICE, 0, 77, &value));
  INVALID(pool_scope_pop());
  INVALID(pool_capture_end());
  check_pool_works();
}

CASE(last_error_belongs_to_its_thread, "sim gpu") {
  cu::open();
  INVALID(pool_free(junk));
  std::thread([] {
    CHECK_EQ(*pool_last_error(), '\0');
    INVALID(pool_set_option("NO_SUCH_OPTION", "1"));
  }).join();
  give(take(KiB));
  CHECK_CONTAINS(pool_last_error(), "0x1234");
}

// Wrong on purpose, to show that valgrind sees into the library.
CASE(library_reads_a_dangling_name, "child") {
  char *volatile name = strdup("gone");
  free(name);
  pool_scope_push(name);
}
