// The harness: runs the cases named on the command line, and prints a line for each.
//
// An allocator is a class with allocate(size, stream) and deallocate(ptr, size, stream). Each case
// makes a new one, and its destructor gives all memory back. It is a template argument, so that the
// timed loops call it directly. Optional members: stats(), blocking_pair(size), array_pair(side)
// and the constant has_no_cache.
#pragma once
#include <unistd.h>

#include "churn.hpp"
#include "handoff.hpp"
#include "replay.hpp"

namespace bench {

constexpr std::uint32_t KiB = 1 << 10, MiB = 1 << 20;

template <class Allocator, class Pair>
Figures measure_pairs(Pair pair) {
  Allocator allocator;
  const auto step = [&] { pair(allocator); };
  repeat_for(warm_up_seconds, step);
  return {{"ns_per_pair", median_of_rounds([&] { return repeat_for(round_seconds, step).ns_per_step(); })}};
}

template <class Allocator>
Figures measure(const Device &device, const std::string &name) {
  if (name.ends_with(".script")) {
    Replay<Allocator> replay(device, name);
    if constexpr (requires { Allocator::has_no_cache; })
      return replay.measure_opening(0.2);
    else
      return replay.measure();
  }
  if (name == "same-size") {
    return measure_pairs<Allocator>([stream = device.stream(0)](Allocator &allocator) {
      allocator.deallocate(allocator.allocate(MiB, stream), MiB, stream);
    });
  }
  if (name == "mixed") return measure_churn<Allocator>(device, {1000, 256, 16 * MiB});
  if (name == "live-1k") return measure_churn<Allocator>(device, {1000, 256, 4 * KiB});
  if (name == "live-1m") return measure_churn<Allocator>(device, {1000000, 256, 4 * KiB});
  if (name == "threads-1") return measure_threads<Allocator>(device, {100, 256, MiB}, 1);
  if (name == "threads-8") return measure_threads<Allocator>(device, {100, 256, MiB}, 8);
  if (name == "handoff") return measure_handoff<Allocator>(device, {256, 256, MiB});
  if (name == "handoff-4m") return measure_handoff<Allocator>(device, {64, 4 * MiB, 4 * MiB});
  if constexpr (requires { Allocator::blocking_pair(0); }) {
    if (name == "blocking") return measure_pairs<Allocator>([](Allocator &) { Allocator::blocking_pair(4 * MiB); });
    if (name == "array") return measure_pairs<Allocator>([](Allocator &) { Allocator::array_pair(1024); });
  }
  throw std::runtime_error("this allocator has no case " + name);
}

// Usage: PROGRAM SECONDS CASE... A case that fails or outlasts SECONDS ends the process, since it
// may leave blocks behind; the suite starts another for the remaining cases.
template <class Allocator>
int run_cases(int argc, char **argv) try {
  if (argc < 3) throw std::runtime_error("expected a time limit in seconds, then cases");
  const unsigned time_limit = std::stoul(argv[1]);
  alarm(time_limit);
  const Device device;
  for (int i = 2; i < argc; i++) {
    alarm(time_limit);
    print(measure<Allocator>(device, argv[i]));
  }
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace bench
