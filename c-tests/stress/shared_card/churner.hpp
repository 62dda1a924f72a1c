// One thread's blocks, which come and go on a stream of its own.
#pragma once

#include "stamps.hpp"

class Churner {
 public:
  explicit Churner(uint32_t seed) : dice(seed) {}

  void step() {
    if (blocks.size() == most_blocks) drop_block();
    add_block(dice.size(24));
    if (dice.one_in(500)) delay(stream);
    if (dice.one_in(500)) replace_stream();
  }

  // It lives only until the next steps have passed.
  void peak(size_t size) {
    const Stamped block = new_stamped(size, stream, dice.one_in(2));
    for (int steps = 0; steps < 10; steps++) step();
    if (block.address) drop(block);
  }

  void finish() {
    while (!blocks.empty()) drop_block();
    check_samples();
    OK(cu::StreamDestroy(stream));
  }

 private:
  static constexpr size_t most_blocks = 16;

  void add_block(size_t size) {
    const Stamped block = new_stamped(size, stream, !dice.one_in(8));
    if (block.address) blocks.push_back(block);
  }

  void drop_block() {
    std::swap(blocks[dice.below(blocks.size())], blocks.back());
    drop(blocks.back());
    blocks.pop_back();
  }

  void drop(const Stamped &block) {
    if (samples.is_full()) check_samples();
    samples.take_from(block, stream, dice);
    // Still pending at the free, to spoil the stamp of an owner who comes too early.
    write_words(block.address, 0, block.words, stream);
    if (!block.is_ordered && dice.one_in(4))
      give(block.address);
    else
      give_on(stream, block.address);
  }

  void check_samples() {
    samples.check(stream);
    samples.forget();
  }

  void replace_stream() {
    finish();
    stream = new_stream();
  }

  Dice dice;
  cu::Stream stream = new_stream();
  Samples samples;
  std::vector<Stamped> blocks;
};
