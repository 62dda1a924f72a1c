// The raw blocks that were allocated while caching was off. Each keeps its deleter, since it may be on again by the
// free.
#pragma once

#include <mutex>
#include <unordered_map>

#include "forwarder.hpp"

namespace cudapool_torch {

class UncachedBlocks {
 public:
  void *keep(DataPtr block) {
    void *ptr = block.get();
    const std::lock_guard lock(mutex);
    if (ptr) blocks.emplace(ptr, std::move(block));
    return ptr;
  }

  // Says whether it was one of them.
  bool free(void *ptr) {
    std::unique_lock lock(mutex);
    const auto entry = blocks.extract(ptr);
    lock.unlock();
    return !entry.empty();
  }

 private:
  std::mutex mutex;
  std::unordered_map<void *, DataPtr> blocks;
};

}  // namespace cudapool_torch
