// As nvcc's --default-stream per-thread builds it: in every call, stream 0 means this thread's own stream.
#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1
#include <cudapool.h>

#include "support/all.hpp"

CASE(stream_zero_is_the_per_thread_stream, "sim gpu") {
  cu::open();
  static int events = 0;
  OK(pool_set_event_callback(
      [](const pool_event_t *event, void *) {
        CHECK_EQ(event->stream, cu::per_thread_stream);
        events++;
      },
      nullptr));
  void *block;
  cu::Array array;
  const pool_request_t ordered = request(POOL_KIND_DEVICE, KiB, POOL_STREAM_ORDERED);
  const pool_array_desc_t desc = {8, 8, format_uint8, 1, 0};
  OK(pool_malloc_async(&block, KiB, 0));
  OK(pool_free_async(block, 0));
  OK(pool_allocate(&block, &ordered, 0));
  OK(pool_array_malloc_async(&array, &desc, 0));
  OK(pool_array_free_async(array, 0));
  CHECK_EQ(events, 5);
  OK(pool_set_event_callback(nullptr, nullptr));

  const cu::Stream other = new_stream();
  slow_fill(block, 1, KiB, other);
  OK(pool_move_to_stream(block, other, 0));
  CHECK(holds(block, 1, KiB, cu::per_thread_stream));
}
