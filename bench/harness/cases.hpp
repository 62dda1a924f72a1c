// The harness: runs the case named on each line of its input, and prints a line for each. In between it may pause; see
// slices.hpp.
//
// An allocator is a class with allocate(size, stream) and deallocate(ptr, size, stream). Each case
// makes a new one, and its destructor gives all memory back. It is a template argument, so that the
// timed loops call it directly. Optional members: stats(), blocking_pair(size), array_pair(side)
// and the constant has_no_cache.
#pragma once
#include <iostream>
#include <utility>

#include "churn.hpp"
#include "handoff.hpp"
#include "replay.hpp"

namespace bench {

constexpr std::uint32_t KiB = 1 << 10, MiB = 1 << 20;

template <class Allocator, class Pair>
Figures measure_pairs(Pair pair) {
  Allocator allocator;
  const auto step = [&] { pair(allocator); };
  repeat_for(short_warm_up_seconds, step);
  return {{"ns_per_pair", median_of_slices([&] { return repeat_for(round_seconds, step).ns_per_step(); })}};
}

template <class Allocator>
Figures measure(const Device &device, const std::string &name) {
  if (name.ends_with(".script")) {
    Replay<Allocator> replay(device, name);
    if constexpr (requires { Allocator::has_no_cache; })
      return replay.measure_opening(0.1);
    else
      return replay.measure();
  }
  if (name == "same-size") {
    return measure_pairs<Allocator>([stream = device.stream(0)](Allocator &allocator) {
      allocator.deallocate(allocator.allocate(MiB, stream), MiB, stream);
    });
  }
  if (name == "mixed") return measure_churn<Allocator>(device, {1000, 256, 16 * MiB, long_warm_up_seconds});
  if (name == "live-1k") return measure_churn<Allocator>(device, {1000, 256, 4 * KiB});
  if (name == "live-1m") return measure_churn<Allocator>(device, {1000000, 256, 4 * KiB, long_warm_up_seconds});
  if (name == "threads-1") return measure_threads<Allocator>(device, {100, 256, MiB, long_warm_up_seconds}, 1);
  if (name == "threads-8") return measure_threads<Allocator>(device, {100, 256, MiB, long_warm_up_seconds}, 8);
  if (name == "threads-8-large")
    return measure_threads<Allocator>(device, {16, MiB, 64 * MiB, long_warm_up_seconds}, 8);
  if (name == "handoff") return measure_handoff<Allocator>(device, {256, 256, MiB});
  if (name == "handoff-4m") return measure_handoff<Allocator>(device, {64, 4 * MiB, 4 * MiB});
  if constexpr (requires { Allocator::blocking_pair(0); }) {
    if (name == "blocking") return measure_pairs<Allocator>([](Allocator &) { Allocator::blocking_pair(4 * MiB); });
    if (name == "array") return measure_pairs<Allocator>([](Allocator &) { Allocator::array_pair(1024); });
  }
  throw std::runtime_error("this allocator has no case " + name);
}

// What a library does once in a process, such as loading others, is no part of any case's cold pass.
template <class Allocator>
void make_first_calls(const Device &device) {
  Allocator allocator;
  allocator.deallocate(allocator.allocate(KiB, device.stream(0)), KiB, device.stream(0));
}

// Between cases the process waits with its allocator emptied, and the others have their turns. The first calls wait for
// the first turn too: only then are the device's free bytes this process's doing.
template <class Allocator>
int run_cases(void (*first_calls)(const Device &) = make_first_calls<Allocator>) try {
  const Device device;
  ns_per_tick();
  std::cout << "ready" << std::endl;
  for (std::string name; std::getline(std::cin, name);) {
    taken_by_others = 0;
    std::size_t free_before = free_device_bytes();
    if (first_calls) {
      std::exchange(first_calls, nullptr)(device);
      Footprint::note_leftovers(free_before);
      free_before = free_device_bytes();
    }
    Figures figures = measure<Allocator>(device, name);
    Footprint::note_leftovers(free_before);
    figures["leftover_bytes"] = double(Footprint::leftover_bytes);
    print(figures);
  }
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace bench
