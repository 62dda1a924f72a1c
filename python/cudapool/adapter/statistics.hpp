// One device's figures, in which the pool's blocks and those of PyTorch's own allocator add up.
#pragma once

#include "blocks.hpp"

namespace cudapool_torch {

class Statistics {
 public:
  void count_allocation(size_t requested) {
    for_each_count(requested, [](Stat &own, size_t amount, int64_t native) {
      own.increase(amount);
      own.peak = std::max(own.peak, own.current + native);
    });
  }

  void count_free(size_t requested) {
    for_each_count(requested, [](Stat &own, size_t amount, int64_t) { own.decrease(amount); });
  }

  void count_retry() { own.num_alloc_retries++; }
  void count_failure() { own.num_ooms++; }

  // Comes after each change on the native side, so that the peaks are those of the sum.
  void follow(const DeviceStats &now) {
    native = now;
    for (const Field field : counted) {
      for (const size_t type : {all, small, large}) {
        Stat &stat = (own.*field)[type];
        stat.peak = std::max(stat.peak, stat.current + (native.*field)[type].current);
      }
    }
  }

  // Under the preload, the native allocator's segments are themselves blocks of the pool.
  void note_native_is_pooled() { is_native_pooled = true; }
  size_t held_beside_pool() const { return is_native_pooled ? 0 : native.reserved_bytes[all].current; }
  size_t allocated() const { return own.allocated_bytes[all].current + native.allocated_bytes[all].current; }

  DeviceStats total(const pool_stats_t &pool) {
    DeviceStats sum = native;
    for (const Field field : counted) {
      for (const size_t type : {all, small, large}) {
        add((sum.*field)[type], (own.*field)[type]);
        (sum.*field)[type].peak = (own.*field)[type].peak;
      }
    }
    follow_pool(pool);
    if (is_native_pooled) sum.reserved_bytes = sum.segment = {}, sum.num_device_alloc = sum.num_device_free = 0;
    for (const size_t type : {all, large}) add(sum.reserved_bytes[type], held), add(sum.segment[type], segments);
    sum.num_device_alloc += pool.driver_allocations - at_reset.driver_allocations;
    sum.num_device_free += pool.driver_frees - at_reset.driver_frees;
    sum.num_alloc_retries += own.num_alloc_retries;
    sum.num_ooms = own.num_ooms;
    return sum;
  }

  void reset_peaks() {
    for (const Field field : counted) {
      for (Stat &stat : own.*field) stat.reset_peak();
    }
    segments.reset_peak();
    follow(DeviceStats(native));
  }

  void reset_accumulated(const pool_stats_t &pool) {
    for (const Field field : counted) {
      for (Stat &stat : own.*field) stat.reset_accumulated();
    }
    follow_pool(at_reset = pool);
    held.reset_accumulated(), segments.reset_accumulated();
    own.num_alloc_retries = own.num_ooms = 0;
  }

 private:
  using Stat = c10::CachingAllocator::Stat;
  using StatType = c10::CachingAllocator::StatType;
  using Field = c10::CachingAllocator::StatArray DeviceStats::*;

  static constexpr size_t all = size_t(StatType::AGGREGATE), small = size_t(StatType::SMALL_POOL),
                          large = size_t(StatType::LARGE_POOL);
  static constexpr Field counted[] = {&DeviceStats::allocation, &DeviceStats::active, &DeviceStats::allocated_bytes,
                                      &DeviceStats::active_bytes, &DeviceStats::requested_bytes};

  template <class Count>
  void for_each_count(size_t requested, Count count) {
    const size_t size = rounded(requested), amounts[] = {1, 1, size, size, requested};
    for (size_t i = 0; i < std::size(counted); i++) {
      for (const size_t type : {all, is_small(size) ? small : large}) {
        count((own.*counted[i])[type], amounts[i], (native.*counted[i])[type].current);
      }
    }
  }

  void follow_pool(const pool_stats_t &pool) {
    move_to(held, pool.held_bytes), move_to(segments, pool.driver_allocations - pool.driver_frees);
    held.peak = pool.peak_held_bytes;
  }

  static void move_to(Stat &stat, int64_t now) {
    now > stat.current ? stat.increase(now - stat.current) : stat.decrease(stat.current - now);
  }

  static void add(Stat &sum, const Stat &part) {
    sum.current += part.current, sum.peak += part.peak, sum.allocated += part.allocated, sum.freed += part.freed;
  }

  DeviceStats own, native;
  Stat held, segments;
  pool_stats_t at_reset{};
  bool is_native_pooled = false;
};

}  // namespace cudapool_torch
