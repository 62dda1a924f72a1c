// Questions about a pointer are answered for its block. The differential test compares all answers with the driver's.
#include <set>

#include "calls.hpp"

namespace {

constexpr int sync_memops = 6, buffer_id = 7;

uint64_t attribute(int which, void *pointer) {
  uint64_t value = 0;
  OK(cu::PointerGetAttribute(&value, which, pointer));
  return value;
}

void check_range(void *block, size_t size) {
  void *base;
  size_t extent;
  for (size_t at : {size_t{0}, size / 2, size - 1}) {
    OK(cu::MemGetAddressRange(&base, &extent, offset(block, at)));
    CHECK_EQ(base, block);
    CHECK_EQ(extent, size);
  }
  CHECK_NE(cu::MemGetAddressRange(&base, &extent, offset(block, size)), 0);
}

}  // namespace

CASE(preload_answers_for_the_block, "sim gpu backings") {
  cu::open();
  const cu::Stream stream = new_stream();
  void *(*const takers[])(cu::Stream, size_t) = {
      [](cu::Stream, size_t size) { return take(size); },
      [](cu::Stream, size_t size) { return take_pinned(size); },
      [](cu::Stream, size_t size) { return take_managed(size); },
      [](cu::Stream stream, size_t size) {
        void *block;
        OK(pool_malloc_async(&block, size, stream));
        return block;
      },
  };
  std::set<uint64_t> ids;
  for (const auto take_one : takers)
    for (size_t size : {size_t{1}, size_t{4000}, size_t{4001}, MiB + 1, 5 * MiB + 1, 5 * MiB + 3}) {
      void *blocks[] = {take_one(stream, size), take_one(stream, size)};
      for (void *block : blocks) {
        check_range(block, size);
        const uint64_t id = attribute(buffer_id, block);
        CHECK(ids.insert(id).second);
        CHECK_EQ(attribute(buffer_id, offset(block, size - 1)), id);
        check_range(block, size);
      }
      OK(pool_free(blocks[0]));
      uint64_t unused;
      CHECK_EQ(cu::PointerGetAttribute(&unused, buffer_id, blocks[0]), cu::invalid_value);
      check_range(blocks[1], size);
      OK(pool_free(blocks[1]));
    }
}

CASE(preload_keeps_sync_memops_for_each_block, "sim gpu backings") {
  cu::open();
  void *first = take(KiB), *second = take(KiB);
  const unsigned on = 1, off = 0;
  OK(cu::PointerSetAttribute(&on, sync_memops, first));
  CHECK_EQ(attribute(sync_memops, second), 0);
  OK(cu::PointerSetAttribute(&off, sync_memops, second));
  CHECK_EQ(attribute(sync_memops, first), 1);
  give(first);
  CHECK_EQ(attribute(sync_memops, take(KiB)), 0);
}
