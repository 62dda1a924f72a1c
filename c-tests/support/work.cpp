#include "work.hpp"

#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace test {

cu::Stream new_stream() {
  cu::Stream stream;
  OK(cu::StreamCreate(&stream, cu::non_blocking));
  return stream;
}

void synchronize() { OK(cu::CtxSynchronize()); }

void sleep_ms(int milliseconds) { usleep(milliseconds * 1000u); }

void fill(void *block, int value, size_t size, cu::Stream stream) { OK(cu::MemsetD8Async(block, value, size, stream)); }

void delay(cu::Stream stream) {
  OK(cu::LaunchHostFunc(stream, [](void *) { sleep_ms(25); }, nullptr));
}

void slow_fill(void *block, int value, size_t size, cu::Stream stream) {
  delay(stream);
  fill(block, value, size, stream);
}

bool host_holds(const void *bytes, int value, size_t size) {
  auto *first = static_cast<const unsigned char *>(bytes);
  return *first == value && memcmp(first, first + 1, size - 1) == 0;
}

bool holds(const void *block, int value, size_t size, cu::Stream stream) {
  void *copy = malloc(size);
  OK(cu::MemcpyAsync(copy, block, size, stream));
  OK(cu::StreamSynchronize(stream));
  const bool same = host_holds(copy, value, size);
  free(copy);
  return same;
}

void check_usable(void *block, size_t size, cu::Stream stream) {
  const size_t part = size < 4 * KiB ? size : 4 * KiB;
  char *const ends[] = {static_cast<char *>(block), static_cast<char *>(block) + size - part};
  for (char *end : ends) {
    fill(end, 0x5a, part, stream);
    CHECK(holds(end, 0x5a, part, stream));
  }
}

Gate::Gate(cu::Stream stream) {
  constexpr unsigned portable_and_mapped = 3, equal = 1;
  // All flags are pinned at once and never freed, since either call may wait for a closed gate.
  static uint32_t *next = [&] {
    void *flags;
    OK(cu::MemHostAlloc(&flags, 4 * KiB, portable_and_mapped));
    fill(flags, 0, 4 * KiB, stream);
    OK(cu::StreamSynchronize(stream));
    return static_cast<uint32_t *>(flags);
  }();
  flag = next++;
  OK(cu::StreamWaitValue32(stream, flag, 1, equal));
}

void Gate::open() { __atomic_store_n(flag, 1, __ATOMIC_SEQ_CST); }

}  // namespace test
