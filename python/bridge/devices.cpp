#include <array>
#include <atomic>
#include <mutex>

#include "bridge.hpp"
#include "driver.hpp"

namespace {

// PyTorch keeps a device's number in a signed byte.
constexpr int max_devices = 128;

std::array<std::atomic<CUctx_st *>, max_devices> contexts;
std::mutex first_use;

// Frameworks turn on peer access with a call that does not cover the pool's pages. Devices that cannot be peers refuse.
void share_pages_with_others(int device) {
  for (int other : devices_in_use()) {
    pool_enable_peer_access(device, other);
    pool_enable_peer_access(other, device);
  }
}

// Null if there is no such device.
CUctx_st *primary_context(int device) {
  if (device < 0 || device >= max_devices) return nullptr;
  if (CUctx_st *known = contexts[device]) return known;

  const Driver &cuda = driver();
  const std::lock_guard lock(first_use);
  if (CUctx_st *known = contexts[device]) return known;
  int handle = 0;
  CUctx_st *context = nullptr;
  if (!cuda.is_loaded || cuda.init(0) || cuda.get_device(&handle, device) || cuda.retain_primary(&context, handle)) {
    return nullptr;
  }
  share_pages_with_others(device);
  return contexts[device] = context;
}

}  // namespace

DeviceGuard::DeviceGuard(int device, Context wanted) {
  CUctx_st *primary = primary_context(device);
  CUctx_st *current = nullptr;
  if (!primary || driver().get_current(&current)) return;
  int current_device = -1;
  if (current && current != primary && wanted == Context::any) driver().get_current_device(&current_device);
  pushed_ = current != primary && current_device != device && driver().push(primary) == 0;
  is_primary_ = current == primary || pushed_;
  entered_ = is_primary_ || current_device == device;
}

DeviceGuard::~DeviceGuard() {
  CUctx_st *popped = nullptr;
  if (pushed_) driver().pop(&popped);
}

bool is_primary_current(int device) {
  CUctx_st *const primary = device >= 0 && device < max_devices ? contexts[device].load() : nullptr;
  CUctx_st *current = nullptr;
  return primary && driver().get_current(&current) == 0 && current == primary;
}

std::vector<int> devices_in_use() {
  std::vector<int> devices;
  for (int device = 0; device < max_devices; ++device) {
    if (contexts[device]) devices.push_back(device);
  }
  return devices;
}
