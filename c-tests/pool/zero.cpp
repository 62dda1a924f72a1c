// ZERO=1: no block shows what its last owner left.
#include "support/all.hpp"

// `get` must give the block that has just been freed, or the test would prove nothing.
template <class Get, class Free>
static void check_cleared(size_t size, Get get, Free free) {
  OK(pool_set_option("ZERO", "0"));
  void *block = get();
  for (int round = 0; round < 3; round++) {
    const pool_kind kind = pool_kind_of(block);
    const bool is_host = kind != POOL_KIND_DEVICE;
    synchronize();
    is_host ? void(memset(block, 7, size)) : fill(block, 7, size);
    synchronize();
    OK(pool_set_option("ZERO", "1"));
    free(block);
    synchronize();
    OK(pool_trim(POOL_CURRENT_DEVICE, SIZE_MAX));
    const uint64_t hits = stats(kind).hits;
    block = get();
    CHECK_EQ(stats(kind).hits, hits + 1);
    if (!is_host) synchronize();
    CHECK(is_host ? host_holds(block, 0, size) : holds(block, 0, size));
  }
  free(block);
}

CASE(zero_clears_plain_blocks, "sim gpu preload backings frees") {
  cu::open();
  const cu::Stream stream = new_stream();
  for (size_t size : {KiB, 3 * MiB}) {
    check_cleared(size, [=] { return take(size); }, give);
    check_cleared(size, [=] { return take_on(stream, size); }, [=](void *block) { give_on(stream, block); });
    check_cleared(size, [=] { return take_pinned(size); }, give_pinned);
    check_cleared(size, [=] { return take_managed(size); }, give);
  }
}

CASE(zero_clears_every_kind, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  for (pool_kind kind : linear_kinds) {
    for (uint32_t flags : {0u, uint32_t(POOL_STREAM_ORDERED), uint32_t(POOL_EXCLUSIVE)}) {
      const auto get = [=] {
        if (flags == POOL_STREAM_ORDERED) delay(stream);
        return allocate(request(kind, 5000, flags), stream);
      };
      check_cleared(5000, get, [](void *block) { OK(pool_free(block)); });
    }
  }
}

CASE(zero_takes_each_array_from_the_driver, "sim gpu") {
  constexpr pool_array_desc_t image = {256, 128, format_float, 1, 0};
  cu::open();
  cu::Array array;
  for (const char *zero : {"0", "1", "1"}) {
    OK(pool_set_option("ZERO", zero));
    OK(pool_array_malloc(&array, &image));
    OK(pool_array_free(array));
  }
  CHECK_EQ(stats(POOL_KIND_ARRAY).hits, 0);
  CHECK_EQ(stats(POOL_KIND_ARRAY).driver_frees, 2);
}
