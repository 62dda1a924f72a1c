// Frameworks name a device and a stream with each block, and free from any thread, whichever device is current there.
// The default stream means something only with a context, so these calls make the device's own current meanwhile.
#pragma once

#include <cudapool.h>

#include <vector>

#define BRIDGE_EXPORT extern "C" __attribute__((visibility("default")))

BRIDGE_EXPORT pool_status bridge_allocate(void **ptr, size_t size, int device, CUstream_st *stream);

// Never fails, since it runs in destructors: a refusal is printed.
BRIDGE_EXPORT void bridge_free(void *ptr, size_t size, int device, CUstream_st *stream);

// Makes a device's primary context current for its lifetime.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard &) = delete;
  DeviceGuard &operator=(const DeviceGuard &) = delete;

  bool entered() const { return entered_; }

 private:
  bool entered_ = false;
  bool pushed_ = false;
};

// The devices that a guard has entered.
std::vector<int> devices_in_use();
