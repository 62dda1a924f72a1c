// What one of the soak's processes does in a period, and what it reports at the end of it.
#pragma once

#include <malloc.h>

#include <filesystem>
#include <list>
#include <thread>

#include "churner.hpp"
#include "replayer.hpp"
#include "support/process.hpp"
#include "trader.hpp"

struct Report {
  double resident_mib, descriptors, held_over_live;
  uint64_t allocations, samples, launches, imports, host_pages;
};

class Tenant {
 public:
  // A block of this size cannot fit beside the others.
  static constexpr size_t limit = 128 * MiB;

  Tenant(uint32_t seed, Mailbox &inbox, Mailbox &outbox) : trader(seed, inbox, outbox), replayer(seed + 1) {
    for (uint32_t index = 0; index < 3; index++) churners.emplace_back(seed + 2 + index);
  }

  void work_until(const std::atomic<bool> &is_over) {
    std::vector<std::thread> threads;
    for (Churner &churner : churners) {
      threads.emplace_back([&] {
        cu::open();
        for (size_t steps = 0; steps <= 100 || !is_over; steps++)
          steps % 2000 == 100 && &churner == &churners.front() ? churner.peak(limit) : churner.step();
        churner.finish();
      });
    }
    // One thread does both, since nothing promises that the driver's own IPC calls spare a capture.
    do {
      trader.step();
      replayer.step();
    } while (!is_over);
    replayer.finish();
    for (std::thread &thread : threads) thread.join();
  }

  void stop_trading() { trader.finish(); }

  // For when no tenant is left in any process. Nothing may stay held then.
  static Report report() {
    const pool_stats_t peaks = device_stats();
    // The driver reports a graph's end in its own time.
    CHECK(eventually([] { return pool_clear() == POOL_SUCCESS && device_stats().held_bytes == 0; }));
    check_pool_empties();
    OK(pool_reset_peaks(0));
    malloc_trim(0);
    return {double(resident_bytes()) / MiB,
            double(std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {})),
            double(peaks.peak_held_bytes) / peaks.peak_active_bytes,
            peaks.allocations,
            samples_checked,
            graphs_launched,
            blocks_imported,
            peaks.host_pages_made};
  }

 private:
  Trader trader;
  Replayer replayer;
  std::list<Churner> churners;
};
