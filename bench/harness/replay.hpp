// Plays a list of operations that suite/scripts.py has prepared from a trace or a pattern.
#pragma once
#include <filesystem>
#include <fstream>

#include "driver.hpp"
#include "figures.hpp"

namespace bench {

enum class Action : std::uint16_t { allocate, free, synchronise };

struct Operation {
  std::uint64_t size;
  std::uint32_t slot;
  std::uint16_t stream;
  Action action;

  bool is_free() const { return action == Action::free; }
};

inline std::vector<Operation> read_script(const std::string &path) {
  std::vector<Operation> script(std::filesystem::file_size(path) / sizeof(Operation));
  std::ifstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit);
  file.read(reinterpret_cast<char *>(script.data()), script.size() * sizeof(Operation));
  return script;
}

template <class Allocator>
class Replay {
 public:
  Replay(const Device &device, const std::string &path)
      : device_(device), script_(read_script(path)), blocks_(script_.size()) {}

  // One watched cold pass, plain ones for the time, and a watched one for the latencies.
  Figures measure() {
    Figures figures;
    double cold_ticks = 0;
    for (const std::uint64_t ticks : watched_pass()) cold_ticks += double(ticks);
    figures["cold_ms"] = cold_ticks * ns_per_tick() / 1e6;
    figures["cold_held_bytes"] = peak_held(allocator_, footprint_.peak_bytes());
    time_warm_rounds(figures, allocator_, [&] { return timed_pass(); });
    add_latencies(figures, watched_pass());
    figures["held_bytes"] = peak_held(allocator_, footprint_.peak_bytes());
    return figures;
  }

  // For an allocator with no cache, whose passes are all alike and take many seconds each.
  Figures measure_opening(double seconds) {
    const double start = seconds_now();
    double pairs = 0;
    bool opening = true;
    std::vector<bool> live(blocks_.size());
    for (const Operation &operation : script_) {
      if (operation.action == Action::synchronise) continue;
      if (operation.is_free() ? !live[operation.slot] : !opening) continue;
      play(operation);
      live[operation.slot] = !operation.is_free();
      pairs += operation.is_free();
      opening = seconds_now() - start < seconds;
    }
    return {{"ns_per_pair", (seconds_now() - start) * 1e9 / pairs}, {"pairs_played", pairs}};
  }

 private:
  [[gnu::always_inline]] void play(const Operation &operation) {
    const Stream stream = device_.stream(operation.stream);
    if (operation.is_free())
      allocator_.deallocate(blocks_[operation.slot], operation.size, stream);
    else
      blocks_[operation.slot] = allocator_.allocate(operation.size, stream);
  }

  static void fetch(std::uint64_t size, void *block) { asm volatile("" ::"r"(size), "r"(block)); }

  void synchronise(const Operation &operation) { call_driver("cuStreamSynchronize", device_.stream(operation.stream)); }

  // A synchronisation is the program's call, not the allocator's, so the clock stops for it.
  double timed_pass() {
    double elapsed = 0, start = seconds_now();
    std::size_t synchronisations = 0;
    for (const Operation &operation : script_) {
      if (operation.action == Action::synchronise) [[unlikely]] {
        elapsed += seconds_now() - start;
        synchronise(operation);
        synchronisations++;
        start = seconds_now();
      } else {
        play(operation);
      }
    }
    elapsed += seconds_now() - start;
    footprint_.sample();
    return elapsed * 1e9 / double((script_.size() - synchronisations) / 2);
  }

  // Times each call. Reading the free bytes costs as much as a hundred cache hits, so it is done
  // off the clock, and only after a call that was slow enough to have got memory from the driver.
  std::vector<std::uint64_t> watched_pass() {
    constexpr double fastest_growth_ns = 8000;
    const auto slow = std::uint64_t(fastest_growth_ns / ns_per_tick());
    std::vector<std::uint64_t> call_ticks(script_.size());
    std::size_t calls = 0;
    for (const Operation operation : script_) {
      if (operation.action == Action::synchronise) {
        synchronise(operation);
        continue;
      }
      // A cache miss in the harness's own tables would be charged to the allocator.
      fetch(operation.size, blocks_[operation.slot]);
      const std::uint64_t start = ticks_now();
      play(operation);
      const std::uint64_t ticks = call_ticks[calls++] = ticks_now() - start;
      if (ticks > slow && !operation.is_free()) footprint_.sample();
    }
    footprint_.sample();
    call_ticks.resize(calls);
    return call_ticks;
  }

  const Device &device_;
  const std::vector<Operation> script_;
  std::vector<void *> blocks_;
  Footprint footprint_;  // before the allocator, whose constructor may take memory
  Allocator allocator_;
};

}  // namespace bench
