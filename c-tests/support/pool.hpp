// Short forms of the pool's calls, each of which ends the test if it fails.
#pragma once

#include <cudapool.h>

#include <cstring>

#include "check.hpp"
#include "driver.hpp"

namespace test {

// Device memory and arrays together.
inline pool_stats_t device_stats(int device = POOL_CURRENT_DEVICE) {
  pool_stats_t out;
  OK(pool_stats(device, &out));
  return out;
}

inline pool_stats_t stats(pool_kind kind, int device = POOL_CURRENT_DEVICE) {
  pool_stats_t out;
  OK(pool_kind_stats(kind, device, &out));
  return out;
}

inline pool_block_t query(const void *address) {
  pool_block_t out;
  OK(pool_query(address, &out));
  return out;
}

inline pool_request_t request(pool_kind kind, size_t size, uint32_t flags = 0, const char *name = nullptr) {
  pool_request_t out = POOL_REQUEST_INIT;
  out.kind = kind;
  out.size = size;
  out.flags = flags;
  out.name = name;
  return out;
}

inline void *allocate(const pool_request_t &request, cu::Stream stream = nullptr) {
  void *block;
  OK(pool_allocate(&block, &request, stream));
  return block;
}

inline void set_limit(int which, size_t value, pool_kind kind = POOL_KIND_DEVICE) {
  size_t previous;
  OK(pool_set_limit(kind, POOL_CURRENT_DEVICE, which, value, &previous));
}

inline size_t driver_free_bytes() {
  size_t free, total;
  OK(cu::MemGetInfo(&free, &total));
  return free;
}

// Nothing is live, and all that is cached can go back.
inline void check_pool_empties() {
  OK(pool_clear());
  for (pool_kind kind = POOL_KIND_DEVICE; kind <= POOL_KIND_ARRAY; kind++) {
    CHECK_EQ(stats(kind).active_bytes, 0);
    CHECK_EQ(stats(kind).held_bytes, 0);
    CHECK_EQ(stats(kind).spilled_bytes + stats(kind).host_page_bytes, 0);
  }
}

// No call clears a thread's message, so this replaces it with one that no test provokes. It does not start the pool.
inline void forget_last_error() {
  pool_stats_t unused;
  CHECK_EQ(pool_kind_stats(987654321, 0, &unused), POOL_ERROR_INVALID_VALUE);
  CHECK_CONTAINS(pool_last_error(), "987654321");
}

// Whether a call has left a message since forget_last_error.
inline bool has_new_error() { return *pool_last_error() && !strstr(pool_last_error(), "987654321"); }

constexpr pool_kind linear_kinds[] = {POOL_KIND_DEVICE, POOL_KIND_MANAGED, POOL_KIND_PINNED, POOL_KIND_WRITE_COMBINED,
                                      POOL_KIND_SYSTEM};
constexpr uint32_t format_uint8 = 0x01, format_float = 0x20;

}  // namespace test

// The call fails with this status, and leaves a message of its own.
#define REFUSED(call, status)     \
  do {                            \
    test::forget_last_error();    \
    CHECK_EQ(call, status);       \
    CHECK(test::has_new_error()); \
  } while (0)
#define INVALID(call) REFUSED(call, POOL_ERROR_INVALID_VALUE)
