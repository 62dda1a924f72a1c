// What the preload's cases share. They call the driver as any program would, and link the library only to
// see that each call was intercepted.
#pragma once

#include "support/all.hpp"

namespace cu {

struct Array3DDescriptor {
  size_t width, height, depth;
  unsigned format, channels, flags;
};

// CUmemAllocationProp, for memory of a device.
struct AllocationProperties {
  explicit AllocationProperties(int device) : device(device) {}
  int type = 1, handle_types = 0, location_type = 1, device;
  uint64_t rest[2] = {};
};

constexpr int invalid_value = 1, out_of_memory = 2;
constexpr unsigned host_portable = 1, host_device_map = 2, host_write_combined = 4;

// Any export, by its full name: call("cuMemFree_v2", block). Each argument must have the parameter's width.
template <class... Arguments>
int call(const char *symbol, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(require(symbol))(arguments...);
}

}  // namespace cu

inline char *offset(void *block, size_t bytes) { return static_cast<char *>(block) + bytes; }
