// A fixed number of live blocks, of which each step replaces a random one.
#pragma once
#include <barrier>
#include <bit>
#include <cmath>
#include <random>
#include <thread>

#include "driver.hpp"
#include "figures.hpp"

namespace bench {

struct Population {
  std::uint32_t blocks, smallest, largest;
  double warm_up_seconds = short_warm_up_seconds;

  std::uint32_t draw_size(std::mt19937 &random) const {
    const double fraction = double(random()) / double(std::mt19937::max());
    return std::uint32_t(smallest * std::pow(double(largest) / smallest, fraction));
  }
};

template <class Allocator>
class Churn {
 public:
  Churn(Allocator &allocator, Stream stream, Population population, unsigned seed)
      : allocator_(allocator),
        stream_(stream),
        live_(population.blocks),
        steps_(std::max(1u << 18, 2 * std::bit_ceil(population.blocks))),
        mask_(steps_.size() - 1) {
    std::mt19937 random(seed);
    for (Step &step : steps_) step = {std::uint32_t(random() % population.blocks), population.draw_size(random)};
    for (Block &block : live_) {
      block.size = population.draw_size(random);
      block.ptr = allocator_.allocate(block.size, stream_);
    }
  }
  Churn(const Churn &) = delete;
  ~Churn() {
    for (const Block &block : live_) allocator_.deallocate(block.ptr, block.size, stream_);
  }

  // `between` runs after the free and before the allocation.
  template <class Between>
  [[gnu::always_inline]] void step(Between between) {
    // With a million blocks, a miss in the harness's own table would be charged to the allocator.
    __builtin_prefetch(&live_[steps_[(taken_ + 8) & mask_].slot]);
    const Step next = steps_[taken_++ & mask_];
    Block &block = live_[next.slot];
    allocator_.deallocate(block.ptr, block.size, stream_);
    between();
    block = {allocator_.allocate(next.size, stream_), next.size};
  }
  [[gnu::always_inline]] void step() {
    step([] {});
  }

  // Every call that the allocator will have seen once this is destroyed.
  double calls() const { return 2.0 * double(live_.size() + taken_); }

 private:
  struct Block {
    void *ptr;
    std::size_t size;
  };
  struct Step {
    std::uint32_t slot, size;
  };
  Allocator &allocator_;
  const Stream stream_;
  std::vector<Block> live_;
  std::vector<Step> steps_;
  const std::size_t mask_;
  std::size_t taken_ = 0;
};

template <class Allocator>
Figures measure_churn(const Device &device, Population population) {
  Allocator allocator;
  Churn churn(allocator, device.stream(0), population, 1);
  const auto step = [&] { churn.step(); };
  Figures figures;
  repeat_for(population.warm_up_seconds, step);
  time_warm_rounds(figures, allocator, [&] { return repeat_for(round_seconds, step).ns_per_step(); });

  std::vector<std::uint64_t> call_ticks;
  repeat_for(round_seconds, [&] {
    std::uint64_t middle = 0;
    const std::uint64_t start = ticks_now();
    churn.step([&] { middle = ticks_now(); });
    const std::uint64_t end = ticks_now();
    call_ticks.insert(call_ticks.end(), {middle - start, end - middle});
  });
  add_latencies(figures, call_ticks);
  figures["calls"] = churn.calls();
  return figures;
}

// A round lasts from the first thread's start to the last thread's end.
template <class Allocator>
Figures measure_threads(const Device &device, Population population, unsigned count) {
  Allocator allocator;
  std::barrier together(count);
  std::vector<std::array<Round, timed_rounds>> rounds(count);
  std::vector<double> calls(count);
  std::vector<std::thread> threads;
  for (unsigned i = 0; i < count; i++) {
    threads.emplace_back([&, i] {
      device.make_current();
      Churn churn(allocator, device.stream(i), population, i + 1);
      together.arrive_and_wait();
      repeat_for(population.warm_up_seconds, [&] { churn.step(); });
      for (Round &round : rounds[i]) {
        together.arrive_and_wait();
        round = repeat_for(threaded_round_seconds, [&] { churn.step(); });
      }
      together.arrive_and_wait();
      calls[i] = churn.calls();
    });
  }
  for (std::thread &thread : threads) thread.join();

  Figures figures;
  for (const double thread_calls : calls) figures["calls"] += thread_calls;
  figures["ns_per_pair"] = median_of_rounds([&, index = 0]() mutable {
    Round all{0, rounds[0][index].start, 0};
    for (const auto &thread_rounds : rounds) {
      const Round &one = thread_rounds[index];
      all = {all.steps + one.steps, std::min(all.start, one.start), std::max(all.end, one.end)};
    }
    index++;
    return all.ns_per_step();
  });
  return figures;
}

}  // namespace bench
