// Emptying the cache, as the frameworks mean it.
#include "bridge.hpp"
#include "driver.hpp"

namespace {

// Freeing something waits for the context and spares an open capture, which synchronizing would break.
void wait_for(int device) {
  const DeviceGuard guard(device, DeviceGuard::Context::primary);
  if (!guard.entered()) return;
  const RelaxedCaptureMode relaxed;
  void *spare = nullptr;
  const int status = driver().allocate(&spare, 1);
  if (status == 0) driver().free(spare);
  // A lost capture is reported, and memory that is unmapped in use is not.
  if (status == POOL_ERROR_OUT_OF_MEMORY) driver().synchronize();
}

}  // namespace

pool_status bridge_trim(int device) {
  pool_stats_t stats;
  if (pool_kind_stats(POOL_KIND_DEVICE, device, &stats) == POOL_SUCCESS && stats.cached_bytes != 0) wait_for(device);
  return pool_trim(device, 0);
}

pool_status bridge_empty_cache() {
  for (int device : devices_in_use()) {
    if (const pool_status status = bridge_trim(device)) return status;
  }
  return POOL_SUCCESS;
}
