// The general call, and what differs between kinds of memory.
#include "support/all.hpp"

// The driver cannot write to pageable memory in stream order, but a host function can.
static void slow_fill_any(pool_kind kind, void *block, size_t size, cu::Stream stream) {
  if (kind != POOL_KIND_SYSTEM) return slow_fill(block, 1, size, stream);
  struct Range {
    void *start;
    size_t size;
  };
  const auto write = [](void *user) {
    auto *range = static_cast<Range *>(user);
    memset(range->start, 1, range->size);
    delete range;
  };
  delay(stream);
  OK(cu::LaunchHostFunc(stream, write, new Range{block, size}));
}

static bool any_holds(pool_kind kind, void *block, int value, size_t size) {
  synchronize();
  return kind == POOL_KIND_DEVICE ? holds(block, value, size) : host_holds(block, value, size);
}

CASE(every_kind_is_cached_and_counted_apart, "sim gpu") {
  cu::open();
  pool_status (*const calls[])(void **, size_t) = {pool_malloc, pool_malloc_managed, pool_malloc_host,
                                                   pool_malloc_write_combined, pool_malloc_system};
  for (pool_kind kind : linear_kinds) {
    void *block, *again;
    OK(calls[kind](&block, 64 * KiB));
    CHECK_EQ(pool_kind_of(block), kind);
    CHECK_EQ(stats(kind).active_bytes, 64 * KiB);
    OK(pool_free(block));
    CHECK_EQ(pool_kind_of(block), kind);
    OK(calls[kind](&again, 64 * KiB));
    CHECK_EQ(again, block);
    CHECK_EQ(stats(kind).allocations, 2);
    CHECK_EQ(stats(kind).driver_allocations, 1);
  }
  CHECK_EQ(device_stats().active_bytes, 64 * KiB);
}

CASE(pinned_blocks_keep_their_flags, "sim gpu") {
  constexpr unsigned portable = 1, write_combined = 4;
  cu::open();
  const auto flags_of = [](pool_kind kind, unsigned asked) {
    pool_request_t pinned = request(kind, KiB);
    pinned.driver_flags = asked;
    void *block = allocate(pinned);
    unsigned flags;
    OK(cu::MemHostGetFlags(&flags, block));
    OK(pool_free(block));
    return flags;
  };
  CHECK(flags_of(POOL_KIND_WRITE_COMBINED, 0) & write_combined);
  CHECK(!(flags_of(POOL_KIND_PINNED, 0) & write_combined));
  CHECK(flags_of(POOL_KIND_PINNED, portable) & portable);
}

CASE(pitched_rows_are_aligned, "sim gpu") {
  cu::open();
  void *block;
  size_t pitch;
  OK(pool_malloc_pitch(&block, &pitch, 1000, 7));
  CHECK_EQ(pitch, 1024);
  CHECK_GE(query(block).size, 7 * pitch);
  check_usable(block, 7 * pitch);
}

CASE(alignment_is_honoured, "sim gpu backings") {
  cu::open();
  for (pool_kind kind : linear_kinds) {
    for (size_t alignment : {size_t(1), 4 * KiB, 64 * KiB, 4 * MiB}) {
      for (uint32_t flags : {0, POOL_STREAM_ORDERED}) {
        void *spacer = allocate(request(kind, 1500, flags));
        pool_request_t aligned = request(kind, 3000, flags);
        aligned.alignment = alignment;
        void *block = allocate(aligned);
        CHECK_EQ(uintptr_t(block) % alignment, 0);
        CHECK_EQ(uintptr_t(block) % 512, 0);
        CHECK_EQ(query(block).base, block);
        CHECK_GE(query(block).size, 3000);
        OK(pool_free(block));
        OK(pool_free(spacer));
      }
    }
  }
  check_pool_empties();
}

CASE(zero_fill_holds_for_reused_blocks, "sim gpu backings frees") {
  cu::open();
  const cu::Stream stream = new_stream();
  for (pool_kind kind : linear_kinds) {
    for (uint32_t order : {0, POOL_STREAM_ORDERED}) {
      // Named, so that it goes back to the pool and not to this thread's cache, which the general call passes by.
      void *dirty = allocate(request(kind, 5000, order, "dirty"), stream);
      slow_fill_any(kind, dirty, 5000, stream);
      if (kind == POOL_KIND_SYSTEM && !order) synchronize();
      OK(order ? pool_free_async(dirty, stream) : pool_free(dirty));
      void *zeroed = allocate(request(kind, 5000, order | POOL_ZERO), stream);
      if (kind == POOL_KIND_DEVICE || !order) CHECK_EQ(zeroed, dirty);
      // Without a stream, the zeros must be there for any stream.
      if (kind == POOL_KIND_DEVICE) CHECK(holds(zeroed, 0, 5000, order ? stream : new_stream()));
      CHECK(any_holds(kind, zeroed, 0, 5000));
      OK(pool_free(zeroed));
      OK(pool_clear());
    }
  }
}

CASE(host_visible_block_is_reused_only_once_its_work_ends, "sim gpu") {
  cu::open();
  for (bool aged : {false, true}) {
    const cu::Stream stream = new_stream();
    if (aged) age(stream);
    for (pool_kind kind : {POOL_KIND_MANAGED, POOL_KIND_PINNED, POOL_KIND_WRITE_COMBINED, POOL_KIND_SYSTEM}) {
      const pool_request_t ordered = request(kind, 4 * KiB, POOL_STREAM_ORDERED);
      void *pending = allocate(ordered, stream);
      slow_fill_any(kind, pending, 4 * KiB, stream);
      OK(pool_free_async(pending, stream));
      void *block = allocate(ordered, stream);
      memset(block, 2, 4 * KiB);
      CHECK(any_holds(kind, block, 2, 4 * KiB));
      OK(pool_free_async(block, stream));

      const uint64_t held = stats(kind).held_bytes;
      for (int round = 0; round < 600; round++) {
        OK(cu::StreamSynchronize(stream));
        OK(pool_free_async(allocate(ordered, stream), stream));
      }
      CHECK_EQ(stats(kind).held_bytes, held);
    }
  }
  check_pool_empties();
}

// CUmem_advise values, CUmem_range_attribute values (read_mostly is both), and locations.
constexpr int read_mostly = 1, set_preferred_location = 3, preferred_location = 2, set_accessed_by = 5, accessed_by = 3,
              last_prefetch_location = 4, cpu = -1, nowhere = -2;

static int range_attribute(void *block, int attribute) {
  int value;
  OK(cu::MemRangeGetAttribute(&value, sizeof value, attribute, block, 64 * KiB));
  return value;
}

CASE(managed_block_does_not_inherit_advice, "sim gpu preload") {
  cu::open();
  void *block = take_managed(64 * KiB);
  for (int advice : {read_mostly, set_preferred_location, set_accessed_by})
    OK(cu::MemAdvise(block, 64 * KiB, advice, 0));
  CHECK_EQ(range_attribute(block, read_mostly), 1);
  give(block);
  block = take_managed(64 * KiB);
  CHECK_EQ(range_attribute(block, read_mostly), 0);
  CHECK_EQ(range_attribute(block, preferred_location), nowhere);
  CHECK_EQ(range_attribute(block, accessed_by), nowhere);
}

CASE(prefetch_moves_a_managed_block, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  void *block = take_managed(64 * KiB);
  OK(pool_prefetch(block, 0, stream));
  CHECK_EQ(range_attribute(block, last_prefetch_location), 0);
  OK(pool_prefetch(block, POOL_HOST, stream));
  CHECK_EQ(range_attribute(block, last_prefetch_location), cpu);
  REFUSED(pool_prefetch(block, 99, stream), POOL_ERROR_INVALID_DEVICE);
  INVALID(pool_prefetch(take(KiB), 0, stream));
}

CASE(query_finds_the_block_around_an_address, "sim gpu backings") {
  cu::open();
  for (pool_kind kind : linear_kinds) {
    for (size_t size : {size_t(700), 3 * MiB}) {
      void *neighbour = allocate(request(kind, size));
      char *block = static_cast<char *>(allocate(request(kind, size, 0, "weights")));
      for (size_t offset : {size_t(0), size / 2, size - 1}) {
        const pool_block_t found = query(block + offset);
        CHECK_EQ(found.base, block);
        CHECK_GE(found.size, size);
        CHECK_EQ(found.kind, kind);
        CHECK_EQ(found.device, kind == POOL_KIND_DEVICE || kind == POOL_KIND_MANAGED ? 0 : POOL_HOST);
        CHECK_EQ(strcmp(found.name, "weights"), 0);
      }
      CHECK_EQ(*query(neighbour).name, '\0');
      OK(pool_free(block));
      pool_block_t found;
      INVALID(pool_query(block, &found));
    }
  }
}

CASE(exclusive_block_is_a_whole_allocation, "sim gpu backings") {
  cu::open();
  const auto exclusive = [](size_t size) { return allocate(request(POOL_KIND_DEVICE, size, POOL_EXCLUSIVE)); };
  void *block = exclusive(12 * KiB), *base;
  size_t size;
  OK(cu::MemGetAddressRange(&base, &size, block));
  CHECK_EQ(base, block);
  CHECK_EQ(size, 12 * KiB);
  give(block);
  CHECK_NE(exclusive(7 * KiB), block);
  CHECK_EQ(exclusive(8 * KiB), block);
  give(block);
  OK(pool_set_option("EXCLUSIVE_RATIO", "1"));
  CHECK_NE(exclusive(11 * KiB), block);
  CHECK_EQ(exclusive(12 * KiB), block);
}

CASE(large_blocks_start_on_a_page_as_the_drivers_do, "sim gpu backings preload") {
  cu::open();
  // Blocks of any size share reserved memory, and so leave odd gaps.
  const pool_request_t ahead = request(POOL_KIND_DEVICE, 128 * MiB);
  OK(pool_reserve(&ahead));
  for (int round = 0; round < 3; round++)
    for (size_t size : {KiB, 2 * MiB, MiB + 512, 3 * MiB + 1, 300 * KiB, 5 * MiB}) {
      take_on(cu::legacy_stream, MiB + 1024);
      for (void *block : {take(size), take_pinned(size), take_managed(size)})
        CHECK_EQ(uintptr_t(block) % (size >= 2 * MiB ? 2 * MiB : 512), 0);
    }
}
