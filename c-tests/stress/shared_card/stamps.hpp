// Stamps that need no kernel: a memset writes one, and copies take samples of it, which the host reads later.
#pragma once

#include <unistd.h>

#include <atomic>
#include <vector>

#include "support/all.hpp"
#include "support/dice.hpp"

struct Stamped {
  void *address;
  size_t words;
  uint32_t stamp;
  bool is_ordered;
};

inline std::atomic<uint64_t> samples_checked{0};

inline void write_words(void *address, uint32_t value, size_t words, cu::Stream stream) {
  static cu::Call<int(void *, uint32_t, size_t, cu::Stream)> memset_words{"cuMemsetD32Async"};
  OK(memset_words(address, value, words, stream));
}

// The address is null if memory has run out.
inline Stamped new_stamped(size_t size, cu::Stream stream, bool is_ordered) {
  static std::atomic<uint32_t> next_stamp{uint32_t(getpid()) << 24};
  Stamped block = {nullptr, (size + 3) / 4, ++next_stamp, is_ordered};
  const int status = !is_ordered   ? try_take(&block.address, block.words * 4)
                     : preloaded() ? cu::MemAllocAsync(&block.address, block.words * 4, stream)
                                   : pool_malloc_async(&block.address, block.words * 4, stream);
  if (status == POOL_ERROR_OUT_OF_MEMORY) return {};
  OK(status);
  CHECK_EQ(pool_kind_of(block.address), POOL_KIND_DEVICE);
  write_words(block.address, block.stamp, block.words, stream);
  return block;
}

class Samples {
 public:
  static constexpr size_t most_blocks = 64, per_block = 4;

  Samples() { expected.reserve(most_blocks * per_block); }
  Samples(const Samples &) = delete;
  ~Samples() { give(taken); }

  bool is_full() const { return expected.size() == most_blocks * per_block; }

  // Both ends, and two words between them. It can be captured.
  void take_from(const Stamped &block, cu::Stream stream, Dice &dice) {
    CHECK(!is_full());
    for (size_t word : {size_t(0), dice.below(block.words), dice.below(block.words), block.words - 1}) {
      OK(cu::MemcpyAsync(taken + expected.size(), static_cast<uint32_t *>(block.address) + word, 4, stream));
      expected.push_back(block.stamp);
    }
  }

  // Waits for the stream. The samples are then wiped, so that a graph has to take them afresh.
  void check(cu::Stream stream) {
    uint32_t found[most_blocks * per_block];
    OK(cu::MemcpyAsync(found, taken, sizeof found, stream));
    write_words(taken, 0, most_blocks * per_block, stream);
    OK(cu::StreamSynchronize(stream));
    for (size_t at = 0; at < expected.size(); at++)
      if (found[at] != expected[at]) fail(__FILE__, __LINE__, "wrong stamp: %#x for %#x", found[at], expected[at]);
    samples_checked += expected.size();
  }

  void forget() { expected.clear(); }

 private:
  uint32_t *const taken = static_cast<uint32_t *>(take(most_blocks * per_block * 4));
  std::vector<uint32_t> expected;
};
