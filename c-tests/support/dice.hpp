// Seeded choices that are the same with every compiler.
#pragma once

#include <stdlib.h>

#include <cstddef>
#include <cstdint>

namespace test {

class Dice {
 public:
  explicit Dice(uint32_t seed) : state{0x330e, uint16_t(seed), uint16_t(seed >> 16)} {}

  size_t below(size_t bound) { return erand48(state) * bound; }
  bool one_in(size_t chances) { return below(chances) == 0; }
  // Each doubling from 256 bytes to 2^largest_power is as likely as any other.
  size_t size(unsigned largest_power) { return 1 + below(size_t(256) << below(largest_power - 7)); }

  template <class T, size_t count>
  T pick(const T (&choices)[count]) {
    return choices[below(count)];
  }

 private:
  unsigned short state[3];
};

}  // namespace test
