// What is pooled, what is not, and that every free finds the owner.
#include "calls.hpp"

namespace {

// The second round must be served from the cache.
template <class Allocate>
void check_pooled(pool_kind kind, const char *free_call, Allocate allocate) {
  const pool_stats_t before = stats(kind);
  uint64_t driver_allocations[2];
  for (uint64_t &count : driver_allocations) {
    void *block = allocate();
    CHECK_EQ(pool_kind_of(block), kind);
    OK(cu::call(free_call, block));
    count = stats(kind).driver_allocations;
  }
  CHECK_EQ(driver_allocations[1], driver_allocations[0]);
  CHECK_EQ(stats(kind).allocations, before.allocations + 2);
  CHECK_EQ(stats(kind).active_bytes, 0);
}

template <class... Arguments>
void *made_by(const char *symbol, Arguments... arguments) {
  void *block;
  OK(cu::call(symbol, &block, arguments...));
  return block;
}

}  // namespace

CASE(preload_pools_every_kind, "sim gpu") {
  cu::open();
  check_pooled(POOL_KIND_DEVICE, "cuMemFree_v2", [] { return made_by("cuMemAlloc_v2", 4 * MiB); });
  check_pooled(POOL_KIND_DEVICE, "cuMemFree_v2", [] {
    size_t pitch;
    void *block = made_by("cuMemAllocPitch_v2", &pitch, size_t{1000}, size_t{30}, 4u);
    CHECK_EQ(pitch, 1024);
    CHECK_GE(query(block).size, 30 * pitch);
    return block;
  });
  check_pooled(POOL_KIND_PINNED, "cuMemFreeHost", [] { return made_by("cuMemAllocHost_v2", MiB); });
  check_pooled(POOL_KIND_PINNED, "cuMemFreeHost", [] { return made_by("cuMemHostAlloc", MiB, cu::host_portable); });
  check_pooled(POOL_KIND_WRITE_COMBINED, "cuMemFreeHost",
               [] { return made_by("cuMemHostAlloc", MiB, cu::host_write_combined); });
  for (unsigned attachment : {1u, 2u})
    check_pooled(POOL_KIND_MANAGED, "cuMemFree_v2", [=] { return made_by("cuMemAllocManaged", MiB, attachment); });

  const cu::ArrayDescriptor flat{256, 128, format_float, 2};
  const cu::Array3DDescriptor surface{256, 128, 0, format_uint8, 4, 2};
  check_pooled(POOL_KIND_ARRAY, "cuArrayDestroy", [&] { return made_by("cuArrayCreate_v2", &flat); });
  check_pooled(POOL_KIND_ARRAY, "cuArrayDestroy", [&] { return made_by("cuArray3DCreate_v2", &surface); });
  check_pool_empties();
}

CASE(preload_resets_managed_blocks_only_in_a_program_that_attaches_or_advises, "sim") {
  constexpr unsigned global = 1, host = 2;
  cu::open();
  const auto resets_in_a_reuse = [&] {
    const uint64_t before = sim::calls("cuStreamAttachMemAsync");
    OK(cu::MemFree(made_by("cuMemAllocManaged", KiB, global)));
    return sim::calls("cuStreamAttachMemAsync") - before;
  };
  for (int round = 0; round < 3; round++) CHECK_EQ(resets_in_a_reuse(), 0);
  void *block = made_by("cuMemAllocManaged", KiB, global);
  OK(cu::call("cuStreamAttachMemAsync", new_stream(), block, size_t{0}, host));
  OK(cu::MemFree(block));
  CHECK_EQ(resets_in_a_reuse(), 1);
}

CASE(preload_leaves_the_rest_to_the_driver, "sim gpu") {
  cu::open();
  give(take(KiB));

  for (const cu::Array3DDescriptor shape :
       {cu::Array3DDescriptor{64, 0, 0, format_float, 1, 0}, cu::Array3DDescriptor{16, 16, 16, format_float, 1, 0}}) {
    void *array = made_by("cuArray3DCreate_v2", &shape);
    CHECK_EQ(pool_kind_of(array), POOL_KIND_NONE);
    OK(cu::call("cuArrayDestroy", array));
  }
  CHECK_EQ(device_stats().allocations, 1);
}

CASE(preload_and_library_share_one_pool, "sim gpu") {
  cu::open();
  void *block;
  OK(pool_malloc(&block, KiB));
  OK(cu::MemFree(block));
  OK(pool_free(take(KiB)));
  OK(pool_malloc_async(&block, KiB, cu::legacy_stream));
  OK(cu::MemFree(block));
  CHECK_EQ(device_stats().allocations, 3);
  CHECK_EQ(device_stats().frees, 3);
}

CASE(preload_lets_a_deleter_reach_the_driver, "sim gpu") {
  cu::open();
  give(take(KiB));
  OK(pool_set_option("ASYNC", "driver"));
  void *block = made_by("cuMemAllocAsync", MiB, cu::legacy_stream);
  synchronize();
  int status = -1;
  const auto deleter = [](void *adopted, void *out) { *static_cast<int *>(out) = cu::MemFree(adopted); };
  OK(pool_adopt(block, MiB, POOL_KIND_DEVICE, deleter, &status));
  OK(cu::MemFree(block));
  CHECK_EQ(status, 0);
}

CASE(preload_refuses_the_wrong_free_and_keeps_the_block, "sim gpu") {
  cu::open();
  void *device = take(KiB), *pinned = take_pinned(KiB);
  CHECK_EQ(cu::MemFreeHost(device), cu::invalid_value);
  CHECK_EQ(cu::call("cuArrayDestroy", device), cu::invalid_value);
  CHECK_EQ(cu::MemFree(pinned), cu::invalid_value);
  CHECK_EQ(cu::MemFreeAsync(pinned, cu::legacy_stream), cu::invalid_value);
  check_usable(device, KiB);
  check_usable(pinned, KiB);
  give(device);
  give_pinned(pinned);
}

CASE(preload_takes_stream_zero_as_each_variant_means_it, "sim gpu") {
  cu::open();
  cu::Stream freed_on = nullptr;
  const auto note = [](const pool_event_t *event, void *out) { *static_cast<cu::Stream *>(out) = event->stream; };
  OK(pool_set_event_callback(note, &freed_on));
  OK(cu::call("cuMemFreeAsync_ptsz", take(KiB), nullptr));
  CHECK_EQ(freed_on, cu::per_thread_stream);
  OK(cu::MemFreeAsync(take(KiB), nullptr));
  CHECK_NE(freed_on, cu::per_thread_stream);
  CHECK_EQ(device_stats().frees, 2);
}

// A program that hands what cudaMalloc gave it to the pool must still run once cudaMalloc is the pool's.
CASE(preload_lets_a_program_adopt_what_it_pooled, "sim gpu") {
  cu::open();
  void *block;
  OK(cu::MemAlloc(&block, 1000));
  INVALID(pool_adopt(block, MiB, POOL_KIND_DEVICE, nullptr, nullptr));
  INVALID(pool_adopt(block, 1000, POOL_KIND_PINNED, nullptr, nullptr));
  INVALID(pool_adopt(offset(block, 8), 8, POOL_KIND_DEVICE, nullptr, nullptr));
  OK(pool_adopt(block, 1000, POOL_KIND_DEVICE, nullptr, nullptr));
  CHECK_EQ(device_stats().allocations, 1);
  OK(pool_free(block));
  CHECK_EQ(device_stats().active_bytes, 0);
  INVALID(pool_adopt(block, 1000, POOL_KIND_DEVICE, nullptr, nullptr));
}
