/* cudapool.h from plain C99, with no CUDA header, and the layout that is fixed for good. */
#include <cudapool.h>
#include <stdio.h>
#include <string.h>

#define EXPECT(condition)                                                          \
  if (!(condition)) {                                                              \
    printf("line %d: failed: %s (%s)\n", __LINE__, #condition, pool_last_error()); \
    return 1;                                                                      \
  }

int main(void) {
  pool_request_t request = POOL_REQUEST_INIT;
  pool_stats_t stats;
  void *block;
  pool_status status;

  EXPECT(sizeof stats == 256);
  EXPECT(offsetof(pool_stats_t, active_bytes) == 0 && offsetof(pool_stats_t, peak_active_bytes) == 8);
  EXPECT(offsetof(pool_stats_t, held_bytes) == 16 && offsetof(pool_stats_t, peak_held_bytes) == 24);
  EXPECT(offsetof(pool_stats_t, allocations) == 32 && offsetof(pool_stats_t, frees) == 40);
  EXPECT(offsetof(pool_stats_t, driver_allocations) == 48);
  EXPECT(strcmp(pool_version(), PROJECT_VERSION) == 0);

  status = pool_malloc(&block, 1024);
  if (status == POOL_ERROR_NO_DRIVER || status == POOL_ERROR_NO_DEVICE) return 77;
  EXPECT(status == POOL_SUCCESS);
  EXPECT(pool_free(block) == POOL_SUCCESS);
  request.size = 1024;
  EXPECT(pool_allocate(&block, &request, NULL) == POOL_SUCCESS);
  EXPECT(pool_free_async(block, NULL) == POOL_SUCCESS);
  EXPECT(pool_stats(POOL_CURRENT_DEVICE, &stats) == POOL_SUCCESS);
  EXPECT(stats.allocations == 2 && stats.frees == 2 && stats.driver_allocations == 1);
  return 0;
}
