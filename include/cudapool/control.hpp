// Options, limits and the caches.
#pragma once
#include "options.hpp"

namespace cudapool {

/// As the environment variable CUDAPOOL_<name> would: set_option("LIMIT", "8G").
inline void set_option(const std::string &name, const std::string &value) {
  check(pool_set_option(name.c_str(), value.c_str()));
}

enum class limit : int {
  held_bytes = POOL_LIMIT_HELD,
  cached_bytes = POOL_LIMIT_CACHED,
  cached_blocks = POOL_LIMIT_CACHED_BLOCKS,
};
constexpr std::size_t unlimited = POOL_UNLIMITED;

/// Takes effect at once, and returns the previous value.
inline std::size_t set_limit(kind memory, limit which, std::size_t value, int device = current_device) {
  std::size_t previous = 0;
  check(pool_set_limit(static_cast<pool_kind>(memory), device, static_cast<int>(which), value, &previous));
  return previous;
}

inline std::size_t get_limit(kind memory, limit which, int device = current_device) {
  std::size_t value = 0;
  check(pool_get_limit(static_cast<pool_kind>(memory), device, static_cast<int>(which), &value));
  return value;
}

/// Grows the pool ahead of time, for requests with these options.
inline void reserve(kind memory, std::size_t bytes, const options &how = {}) {
  const pool_request_t request = how.request(memory, bytes);
  check(pool_reserve(&request));
}

/// What trim_to(0, device) would give back.
inline std::size_t releasable(int device = current_device) {
  std::size_t bytes = 0;
  check(pool_releasable(device, &bytes));
  return bytes;
}

/// Gives cached memory back to the driver, but for at most `keep_bytes`.
inline void trim_to(std::size_t keep_bytes, int device = current_device) { check(pool_trim(device, keep_bytes)); }

/// Moves spilled blocks to the device, at the same addresses, and returns how many bytes are still spilled. Nothing
/// else may use them meanwhile.
inline std::size_t bring_home(int device = current_device) {
  std::size_t left = 0;
  check(pool_bring_home(device, &left));
  return left;
}

/// Empties every cache, of every kind and device.
inline void clear() { check(pool_clear()); }

/// Lets `peer` reach the stream-ordered blocks of `device`. Other blocks follow cudaDeviceEnablePeerAccess.
inline void enable_peer_access(int device, int peer) { check(pool_enable_peer_access(device, peer)); }

}  // namespace cudapool
