#include <dlfcn.h>

#include <array>
#include <atomic>
#include <mutex>

#include "bridge.hpp"

namespace {

// PyTorch keeps a device's number in a signed byte.
constexpr int max_devices = 128;

struct Driver {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);

  template <class... Arguments>
  using Call = int (*)(Arguments...);

  template <class Function>
  Function find(const char *name) const {
    return reinterpret_cast<Function>(library ? dlsym(library, name) : nullptr);
  }

  Call<unsigned> init = find<decltype(init)>("cuInit");
  Call<int *, int> get_device = find<decltype(get_device)>("cuDeviceGet");
  Call<CUctx_st **, int> retain_primary = find<decltype(retain_primary)>("cuDevicePrimaryCtxRetain");
  Call<CUctx_st **> get_current = find<decltype(get_current)>("cuCtxGetCurrent");
  Call<int *> get_current_device = find<decltype(get_current_device)>("cuCtxGetDevice");
  Call<CUctx_st *> push = find<decltype(push)>("cuCtxPushCurrent_v2");
  Call<CUctx_st **> pop = find<decltype(pop)>("cuCtxPopCurrent_v2");

  bool loaded() const {
    return init && get_device && retain_primary && get_current && get_current_device && push && pop;
  }
};

const Driver &driver() {
  static const Driver instance;
  return instance;
}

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
  if (!cuda.loaded() || cuda.init(0) || cuda.get_device(&handle, device) || cuda.retain_primary(&context, handle)) {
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

std::vector<int> devices_in_use() {
  std::vector<int> devices;
  for (int device = 0; device < max_devices; ++device) {
    if (contexts[device]) devices.push_back(device);
  }
  return devices;
}
