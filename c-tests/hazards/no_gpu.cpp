// Machines with no driver, or no device.
#include "support/all.hpp"

static void check_only_system_memory_works(pool_status expected) {
  void *block;
  pool_stats_t out;
  cu::Array array;
  const pool_array_desc_t desc = {8, 8, format_uint8, 1, 0};
  for (auto call : {pool_malloc, pool_malloc_host, pool_malloc_write_combined, pool_malloc_managed})
    REFUSED(call(&block, KiB), expected);
  REFUSED(pool_malloc_async(&block, KiB, nullptr), expected);
  REFUSED(pool_array_malloc(&array, &desc), expected);
  REFUSED(pool_stats(0, &out), expected);
  REFUSED(pool_trim(0, 0), expected);
  OK(pool_free(nullptr));
  INVALID(pool_free(&out));

  for (size_t size : {KiB, 4 * MiB}) {
    OK(pool_malloc_system(&block, size));
    memset(block, 1, size);
    OK(pool_free(block));
    CHECK_EQ(allocate(request(POOL_KIND_SYSTEM, size, POOL_ZERO)), block);
    CHECK(host_holds(block, 0, size));
    OK(pool_free(block));
  }
  char *json;
  OK(pool_snapshot(&json));
  pool_snapshot_free(json);
  OK(pool_clear());
  CHECK_EQ(stats(POOL_KIND_SYSTEM).frees, 4);
  CHECK_EQ(stats(POOL_KIND_SYSTEM).held_bytes, 0);
}

CASE(no_driver, "host") {
  if (cu::find("cuInit")) skip("this machine has a driver");
  check_only_system_memory_works(POOL_ERROR_NO_DRIVER);
}

CASE(no_device, "sim gpu") {
  setenv("CUDAPOOL_SIM_DEVICES", "0", 1);
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  if (!cu::find("cuInit")) skip("no driver");
  check_only_system_memory_works(POOL_ERROR_NO_DEVICE);
}
