// Lets the other allocators' processes run between two timed rounds, so that a change in the host's speed hits all
// alike.
#pragma once
#include <iostream>

#include "driver.hpp"

namespace bench {

// Says how much of the card is free, and waits to be told to go on.
inline void await_next_slice() {
  const DeviceMemory before = device_memory();
  std::cout << "paused " << before.free << ' ' << before.total << std::endl;
  std::string line;
  std::getline(std::cin, line);
  taken_by_others += before.free - device_memory().free;
}

// The others have had the processor's caches, so a round that is not timed comes first.
template <class Round>
double in_next_slice(Round round) {
  await_next_slice();
  round();
  return round();
}

}  // namespace bench
