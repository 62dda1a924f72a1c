#include "heap.hpp"

#include <cstdio>
#include <cstdlib>
#include <initializer_list>

#include "pool.hpp"
#include "work.hpp"

namespace heap {

bool preloaded() {
  static const bool answer = getenv("CUDAPOOL_TEST_PRELOAD") != nullptr;
  return answer;
}

static void *intercepted(void *block, pool_kind kind) {
  CHECK_EQ(pool_kind_of(block), kind);
  if (preloaded()) CHECK_GE(test::stats(kind).allocations, 1);
  return block;
}

int try_take(void **block, size_t size) { return preloaded() ? cu::MemAlloc(block, size) : pool_malloc(block, size); }

int try_give(void *block) { return preloaded() ? cu::MemFree(block) : pool_free(block); }

void *take(size_t size) {
  void *block;
  OK(try_take(&block, size));
  return intercepted(block, POOL_KIND_DEVICE);
}

void give(void *block) { OK(try_give(block)); }

static bool is_left_to_driver(cu::Stream stream) {
  const char *backing = getenv("CUDAPOOL_BACKING");
  int is_capturing;
  OK(cu::StreamIsCapturing(stream, &is_capturing));
  return is_capturing || (backing && strcmp(backing, "segments") == 0);
}

void *take_on(cu::Stream stream, size_t size) {
  if (preloaded() && is_left_to_driver(stream)) return take(size);
  void *block;
  OK(preloaded() ? cu::MemAllocAsync(&block, size, stream) : pool_malloc_async(&block, size, stream));
  return preloaded() ? intercepted(block, POOL_KIND_DEVICE) : block;
}

void give_on(cu::Stream stream, void *block) {
  OK(preloaded() ? cu::MemFreeAsync(block, stream) : pool_free_async(block, stream));
}

void *take_pinned(size_t size) {
  void *block;
  OK(preloaded() ? cu::MemHostAlloc(&block, size, 0) : pool_malloc_host(&block, size));
  return intercepted(block, POOL_KIND_PINNED);
}

void give_pinned(void *block) { OK(preloaded() ? cu::MemFreeHost(block) : pool_free(block)); }

void *take_managed(size_t size) {
  constexpr unsigned attach_global = 1;
  void *block;
  OK(preloaded() ? cu::MemAllocManaged(&block, size, attach_global) : pool_malloc_managed(&block, size));
  return intercepted(block, POOL_KIND_MANAGED);
}

void age(cu::Stream stream) {
  for (int i = 0; i < 600; i++) give_on(stream, take_on(stream, 512));
}

void on_each_path(void (*scenario)(cu::Stream stream, size_t size)) {
  for (bool aged : {false, true}) {
    for (size_t size : {4 * test::KiB, 4 * test::MiB}) {
      fprintf(stderr, "%s stream, %zu bytes\n", aged ? "aged" : "young", size);
      const cu::Stream stream = test::new_stream();
      if (aged) age(stream);
      scenario(stream, size);
      test::synchronize();
      OK(pool_clear());
    }
  }
}

}  // namespace heap
