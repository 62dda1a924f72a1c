// Where the memory is: statistics, names, scopes and single blocks.
#pragma once
#include <exception>
#include <memory>
#include <vector>

#include "options.hpp"

namespace cudapool {

/// Device memory and arrays together.
inline pool_stats_t stats(int device = current_device) {
  pool_stats_t result;
  check(pool_stats(device, &result));
  return result;
}

inline pool_stats_t stats(kind memory, int device = current_device) {
  pool_stats_t result;
  check(pool_kind_stats(static_cast<pool_kind>(memory), device, &result));
  return result;
}

inline void reset_peaks(int device = current_device) { check(pool_reset_peaks(device)); }

/// The live block that holds this address.
inline pool_block_t query(const void *ptr) {
  pool_block_t result;
  check(pool_query(ptr, &result));
  return result;
}

/// Nothing if the address is not in the pool's memory.
inline std::optional<kind> kind_of(const void *ptr) noexcept {
  const pool_kind found = pool_kind_of(ptr);
  if (found == POOL_KIND_NONE) return std::nullopt;
  return static_cast<kind>(found);
}

struct usage {
  std::string label;
  std::uint64_t bytes, peak_bytes, blocks;
};

inline usage name_usage(const std::string &name) {
  pool_usage_t found;
  check(pool_name_usage(name.c_str(), &found));
  return {name, found.bytes, found.peak_bytes, found.blocks};
}

/// Includes the scopes inside it.
inline usage scope_usage(const std::string &path) {
  pool_usage_t found;
  check(pool_scope_usage(path.c_str(), &found));
  return {path, found.bytes, found.peak_bytes, found.blocks};
}

struct device_breakdown : pool_breakdown_t {
  /// Each top scope that holds memory on the device.
  std::vector<usage> scopes;
};

inline device_breakdown breakdown(int device = current_device) {
  struct collector {
    device_breakdown result;
    std::exception_ptr failure;
  } collected{};
  const pool_usage_callback collect = [](const pool_usage_t *top, void *user) noexcept {
    auto &into = *static_cast<collector *>(user);
    try {
      into.result.scopes.push_back({top->label, top->bytes, top->peak_bytes, top->blocks});
    } catch (...) {
      into.failure = std::current_exception();
    }
  };
  check(pool_breakdown(device, &collected.result, collect, &collected));
  if (collected.failure) std::rethrow_exception(collected.failure);
  return std::move(collected.result);
}

/// The whole state of the pool, as JSON.
inline std::string snapshot() {
  char *json = nullptr;
  check(pool_snapshot(&json));
  const std::unique_ptr<char, void (*)(char *)> owner(json, pool_snapshot_free);
  return json;
}

}  // namespace cudapool
