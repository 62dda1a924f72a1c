// What a case reports: named numbers, printed as one line of JSON.
#pragma once
#include <cstdio>
#include <map>
#include <string>

#include "slices.hpp"
#include "timing.hpp"

namespace bench {

using Figures = std::map<std::string, double>;

inline void add_latencies(Figures &figures, const std::vector<std::uint64_t> &call_ticks) {
  figures["median_call_ns"] = percentile(call_ticks, 0.5) * ns_per_tick();
  figures["p999_call_ns"] = percentile(call_ticks, 0.999) * ns_per_tick();
}

// An allocator that counts for itself adds its own peak, which also covers unsampled moments.
template <class Allocator>
double peak_held(const Allocator &allocator, std::size_t sampled_bytes) {
  if constexpr (requires { allocator.stats(); })
    return double(std::max<std::size_t>(sampled_bytes, allocator.stats().peak_held_bytes));
  return double(sampled_bytes);
}

template <class TimedRound>
double median_of_slices(TimedRound round) {
  return median_of_rounds([&] { return in_next_slice(round); });
}

// Adds the median round's time, and what an allocator that counts asked of the driver in all the rounds.
template <class Allocator, class TimedRound>
void time_warm_rounds(Figures &figures, const Allocator &allocator, TimedRound round) {
  if constexpr (requires { allocator.stats(); }) {
    const auto before = allocator.stats();
    figures["ns_per_pair"] = median_of_slices(round);
    const auto after = allocator.stats();
    figures["warm_driver_allocations"] = double(after.driver_allocations - before.driver_allocations);
    figures["warm_page_moves"] = double(after.page_moves - before.page_moves);
  } else {
    figures["ns_per_pair"] = median_of_slices(round);
  }
}

inline void print(const Figures &figures) {
  const char *separator = "";
  std::printf("{");
  for (const auto &[name, value] : figures) {
    std::printf("%s\"%s\": %.12g", separator, name.c_str(), value);
    separator = ", ";
  }
  std::printf("}\n");
  std::fflush(stdout);
}

}  // namespace bench
