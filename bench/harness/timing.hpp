// Clocks, and the rounds in which every timed loop runs.
#pragma once
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <vector>

namespace bench {

inline double seconds_now() {
  const auto since_epoch = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double>(since_epoch).count();
}

// The clock for single calls. The fences keep the call's instructions between two readings.
inline std::uint64_t ticks_now() {
#ifdef __x86_64__
  __builtin_ia32_lfence();
  const std::uint64_t ticks = __builtin_ia32_rdtsc();
  __builtin_ia32_lfence();
  return ticks;
#else
  return std::chrono::steady_clock::now().time_since_epoch().count();
#endif
}

inline double ns_per_tick() {
  static const double ratio = [] {
    const double start = seconds_now();
    const std::uint64_t first = ticks_now();
    while (seconds_now() - start < 0.005) continue;
    return (seconds_now() - start) * 1e9 / double(ticks_now() - first);
  }();
  return ratio;
}

template <class Values>
double percentile(Values values, double fraction) {
  const auto nth = values.begin() + std::size_t(fraction * double(values.size()));
  std::nth_element(values.begin(), nth, values.end());
  return double(*nth);
}

constexpr int timed_rounds = 3;

template <class Round>
double median_of_rounds(Round round) {
  std::array<double, timed_rounds> figures{};
  for (double &figure : figures) figure = round();
  return percentile(figures, 0.5);
}

// A round is bounded by time, not by a count, as the allocators differ a thousandfold.
constexpr double round_seconds = 0.01;
// Threads take a while to leave a barrier, and the slowest sets the figure.
constexpr double threaded_round_seconds = 0.04;
// The long one is for cases in which a pool goes on growing for a while.
constexpr double short_warm_up_seconds = 0.03, long_warm_up_seconds = 0.1;

struct Round {
  std::uint64_t steps = 0;
  double start = 0, end = 0;
  double ns_per_step() const { return (end - start) * 1e9 / double(steps); }
};

template <class Step>
Round repeat_for(double seconds, Step &&step) {
  // The clock is read seldom enough to cost a fast allocator nothing, and soon enough to stop a slow one.
  constexpr int most_steps_per_reading = 256;
  int steps_per_reading = 4;
  Round round{.start = seconds_now()};
  do {
    for (int i = 0; i < steps_per_reading; i++) step();
    round.steps += steps_per_reading;
    round.end = seconds_now();
    if (steps_per_reading < most_steps_per_reading && round.end - round.start < seconds / 32) steps_per_reading *= 2;
  } while (round.end - round.start < seconds);
  return round;
}

}  // namespace bench
