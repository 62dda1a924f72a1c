/* Allocates through the pool. */
#include <cudapool.h>
#include <stdio.h>

int main(void) {
  pool_stats_t stats;
  int failed = 0;
  for (int i = 0; i < 100 && !failed; ++i) {
    void *block = NULL;
    failed = pool_malloc(&block, 1 << 20) || pool_free(block);
  }
  if (failed || pool_stats(0, &stats)) {
    fprintf(stderr, "%s\n", pool_last_error());
    return 1;
  }
  printf("pooled %d\n", (int)(stats.allocations - stats.driver_allocations));
  return 0;
}
