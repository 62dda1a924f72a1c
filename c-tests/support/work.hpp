// Work for streams, built from driver calls alone so that it needs no kernel.
#pragma once

#include "check.hpp"
#include "driver.hpp"

namespace test {

// Streams here are non-blocking: nothing orders them but what the test or the pool does.
cu::Stream new_stream();
void synchronize();
void sleep_ms(int milliseconds);

void fill(void *block, int value, size_t size, cu::Stream stream = cu::legacy_stream);
// Holds the stream up for long enough that an unordered access on another stream comes first.
void delay(cu::Stream stream);
void slow_fill(void *block, int value, size_t size, cu::Stream stream);
// Reads the block behind the stream's work, and waits for that.
bool holds(const void *block, int value, size_t size, cu::Stream stream = cu::legacy_stream);
bool host_holds(const void *bytes, int value, size_t size);
// Writes and reads back both ends of a block of any size.
void check_usable(void *block, size_t size, cu::Stream stream = cu::legacy_stream);

// Holds a stream up until open() is called.
class Gate {
 public:
  explicit Gate(cu::Stream stream);
  void open();

 private:
  uint32_t *flag;
};

// Polls for up to ten seconds.
template <class Condition>
bool eventually(Condition condition) {
  for (int i = 0; i < 10000; i++, sleep_ms(1))
    if (condition()) return true;
  return false;
}

}  // namespace test
