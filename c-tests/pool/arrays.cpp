// Pooled CUDA arrays. Their contents are tested with kernels, in cuda/.
#include <vector>

#include "support/all.hpp"

constexpr pool_array_desc_t image = {256, 128, format_float, 1, 0};

static cu::Array take_array(const pool_array_desc_t &desc) {
  cu::Array array;
  OK(pool_array_malloc(&array, &desc));
  return array;
}

static cu::Array take_array_on(cu::Stream stream) {
  cu::Array array;
  OK(pool_array_malloc_async(&array, &image, stream));
  return array;
}

CASE(arrays_are_cached_by_extent_format_and_flags, "sim gpu") {
  constexpr uint32_t surface = 2;
  cu::open();
  const cu::Array array = take_array(image);
  CHECK_EQ(pool_kind_of(array), POOL_KIND_ARRAY);
  CHECK_GE(stats(POOL_KIND_ARRAY).active_bytes, 256 * 128 * 4);
  CHECK_EQ(device_stats().active_bytes, stats(POOL_KIND_ARRAY).active_bytes);
  OK(pool_array_free(array));
  INVALID(pool_array_free(array));

  const pool_array_desc_t same_size[] = {
      {128, 256, format_float, 1, 0}, {256, 128, format_uint8, 4, 0}, {256, 128, format_float, 1, surface}};
  for (const auto &different : same_size) CHECK_NE(take_array(different), array);
  CHECK_EQ(stats(POOL_KIND_ARRAY).hits, 0);
  CHECK_EQ(take_array(image), array);
  CHECK_EQ(stats(POOL_KIND_ARRAY).hits, 1);
}

CASE(arrays_follow_stream_order, "sim gpu") {
  cu::open();
  const cu::Stream gated = new_stream(), other = new_stream();
  const cu::Array array = take_array_on(gated);
  Gate gate(gated);
  OK(pool_array_free_async(array, gated));
  CHECK_NE(take_array_on(other), array);
  CHECK_NE(take_array(image), array);
  CHECK_EQ(take_array_on(gated), array);
  gate.open();

  delay(other);
  OK(pool_array_free(array));
  OK(cu::StreamQuery(other));
}

CASE(array_callback_runs_before_the_array_is_destroyed, "sim gpu") {
  cu::open();
  std::vector<cu::Array> doomed;
  OK(pool_set_array_callback(
      [](cu::Array array, void *user) {
        size_t descriptor[3];
        OK(cu::ArrayGetDescriptor(descriptor, array));
        CHECK_EQ(descriptor[0], image.width);
        static_cast<std::vector<cu::Array> *>(user)->push_back(array);
      },
      &doomed));
  const cu::Array array = take_array(image);
  OK(pool_array_free(array));
  CHECK(doomed.empty());
  OK(pool_trim(0, 0));
  CHECK(doomed == std::vector<cu::Array>{array});
  if (cu::simulated()) CHECK_EQ(sim::live().arrays, 0);
}

CASE(bad_arrays_are_refused, "sim gpu") {
  cu::open();
  cu::Array array;
  const pool_array_desc_t bad[] = {{0, 8, format_float, 1, 0}, {8, 8, 0x7777, 1, 0}, {8, 8, format_float, 3, 0}};
  for (const auto &desc : bad) INVALID(pool_array_malloc(&array, &desc));
  OK(pool_array_free(nullptr));
  check_pool_empties();
}
