// Which allocations go to a private pool: a graph's, or a `MemPool`. PyTorch's own allocator serves those.
#pragma once

#include <algorithm>
#include <mutex>
#include <set>

#include "forwarder.hpp"

namespace cudapool_torch {

class PrivatePools {
 public:
  void begin(DeviceIndex device, MempoolId_t pool, std::function<bool(cudaStream_t)> filter) {
    const std::lock_guard lock(mutex);
    open.push_back({device, pool, std::move(filter)});
    count = open.size();
  }

  // Says whether it was open.
  bool end(DeviceIndex device, MempoolId_t pool) {
    const std::lock_guard lock(mutex);
    const auto found =
        std::find_if(open.begin(), open.end(), [&](const Open &it) { return it.device == device && it.pool == pool; });
    if (found == open.end()) return false;
    open.erase(found);
    count = open.size();
    return true;
  }

  bool is_any_open() const { return count != 0; }

  bool takes(DeviceIndex device, cudaStream_t stream) {
    if (!is_any_open()) return false;
    const std::lock_guard lock(mutex);
    return std::any_of(open.begin(), open.end(),
                       [&](const Open &it) { return it.device == device && it.filter(stream); });
  }

  // A `MemPool` may offer its memory for when its device has no other.
  void offer(DeviceIndex device, MempoolId_t pool, bool is_on) {
    const std::lock_guard lock(mutex);
    if (is_on) {
      offered[device].insert(pool);
    } else {
      offered[device].erase(pool);
    }
  }

  bool is_offered(DeviceIndex device, MempoolId_t pool) {
    const std::lock_guard lock(mutex);
    return offered[device].contains(pool);
  }

  bool is_any_offered(DeviceIndex device) {
    const std::lock_guard lock(mutex);
    return !offered[device].empty();
  }

 private:
  struct Open {
    DeviceIndex device;
    MempoolId_t pool;
    std::function<bool(cudaStream_t)> filter;
  };

  std::mutex mutex;
  std::vector<Open> open;
  std::array<std::set<MempoolId_t>, C10_COMPILE_TIME_MAX_GPUS> offered;
  std::atomic<size_t> count = 0;
};

}  // namespace cudapool_torch
