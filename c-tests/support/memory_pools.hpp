// Short forms of the calls on the driver's memory pools, each of which ends the test if it fails.
#pragma once

#include "check.hpp"
#include "driver.hpp"

namespace test {

constexpr int exportable = 1;

inline cu::MemoryPool default_pool(int device = 0) {
  cu::MemoryPool pool;
  OK(cu::DeviceGetDefaultMemPool(&pool, device));
  return pool;
}

inline cu::MemoryPool new_pool(size_t max_size = 0, int handle_types = 0) {
  cu::PoolProperties properties;
  properties.max_size = max_size;
  properties.handle_types = handle_types;
  cu::MemoryPool pool;
  OK(cu::MemPoolCreate(&pool, &properties));
  return pool;
}

inline size_t figure(cu::MemoryPool pool, cu::PoolFigure which) {
  uint64_t bytes;
  OK(cu::MemPoolGetAttribute(pool, which, &bytes));
  return bytes;
}

inline void set_figure(cu::MemoryPool pool, cu::PoolFigure which, uint64_t bytes) {
  OK(cu::MemPoolSetAttribute(pool, which, &bytes));
}

// With no pool, it takes the device's current one.
inline void *take_from(cu::MemoryPool pool, size_t size, cu::Stream stream) {
  void *block;
  OK(pool ? cu::MemAllocFromPoolAsync(&block, size, pool, stream) : cu::MemAllocAsync(&block, size, stream));
  return block;
}

}  // namespace test
