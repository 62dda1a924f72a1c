// One thread allocates on its stream, and another frees on a second stream.
#pragma once
#include <atomic>

#include "churn.hpp"

namespace bench {

// Blocks cross in batches, so that the queue's cache traffic is small beside the allocator's work.
template <class Allocator>
Figures measure_handoff(const Device &device, Population population) {
  struct alignas(64) Batch {
    std::atomic<bool> full = false;
    std::array<std::pair<void *, std::size_t>, 32> blocks;
  };
  constexpr std::size_t batch_size = std::tuple_size_v<decltype(Batch::blocks)>;
  std::vector<Batch> queue(population.blocks / batch_size);
  std::mt19937 random(1);
  std::vector<std::uint32_t> sizes(1 << 16);
  for (std::uint32_t &size : sizes) size = population.draw_size(random);

  Footprint footprint;
  Allocator allocator;
  std::jthread consumer([&](std::stop_token producer_done) {
    device.make_current();
    for (std::size_t turn = 0;; turn++) {
      Batch &batch = queue[turn % queue.size()];
      while (!batch.full.load(std::memory_order_acquire)) {
        if (producer_done.stop_requested() && !batch.full) return;
        std::this_thread::yield();
      }
      for (const auto &[ptr, size] : batch.blocks) allocator.deallocate(ptr, size, device.stream(1));
      batch.full.store(false, std::memory_order_release);
    }
  });

  std::size_t turn = 0;
  std::uint16_t next_size = 0;
  const auto produce_for = [&](double seconds) {
    Round round{.start = seconds_now()};
    do {
      Batch &batch = queue[turn++ % queue.size()];
      while (batch.full.load(std::memory_order_acquire)) std::this_thread::yield();
      for (auto &[ptr, size] : batch.blocks) {
        size = sizes[next_size++];
        ptr = allocator.allocate(size, device.stream(0));
      }
      batch.full.store(true, std::memory_order_release);
      round.steps += batch_size;
      round.end = seconds_now();
    } while (round.end - round.start < seconds);
    footprint.sample();
    return round.ns_per_step();
  };
  produce_for(population.warm_up_seconds);
  const double ns_per_pair = median_of_rounds([&] { return produce_for(round_seconds); });
  return {{"ns_per_pair", ns_per_pair},
          {"held_bytes", peak_held(allocator, footprint.peak_bytes())},
          {"queue_bytes", double(population.blocks) * population.largest}};
}

}  // namespace bench
