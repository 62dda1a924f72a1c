// A framework's cap and the user's own limit share the pool's one limit, which is set to the lower of the two.
#include <algorithm>
#include <map>
#include <mutex>

#include "bridge.hpp"

namespace {

struct Setting {
  size_t users = POOL_UNLIMITED, applied = POOL_UNLIMITED;
};

struct Limit {
  Setting last;
  // The one that the user's last change replaced. The end of a `with cudapool.limit()` puts its value back.
  Setting replaced;

  size_t with_cap(size_t found, size_t cap) {
    if (found != last.applied) {
      const size_t users = found == replaced.applied ? replaced.users : found;
      replaced = last;
      last.users = users;
    }
    return last.applied = std::min(last.users, cap);
  }
};

// Never destroyed, since tensors outlive static objects.
struct Limits {
  std::mutex mutex;
  std::map<int, Limit> by_device;
} &limits = *new Limits;

}  // namespace

pool_status bridge_set_cap(int device, size_t cap) {
  const std::lock_guard lock(limits.mutex);
  size_t found;
  if (const pool_status status = pool_get_limit(POOL_KIND_DEVICE, device, POOL_LIMIT_HELD, &found)) return status;
  const size_t limit = limits.by_device[device].with_cap(found, cap);
  return pool_set_limit(POOL_KIND_DEVICE, device, POOL_LIMIT_HELD, limit, nullptr);
}
