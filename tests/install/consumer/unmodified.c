/* Reaches the driver as CUDA's runtime does. Prints which driver it got, and what a pool, if there is one, saved. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>

#define CALL(name, parameters, ...) ((int(*) parameters)dlsym(driver, name))(__VA_ARGS__)

int main(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
  struct link_map *file;
  if (!driver || dlinfo(driver, RTLD_DI_LINKMAP, &file)) return 1;
  printf("driver %s\n", file->l_name);

  if (CALL("cuInit", (unsigned), 0) || CALL("cuDevicePrimaryCtxRetain", (void **, int), &context, 0) ||
      CALL("cuCtxSetCurrent", (void *), context)) {
    return 2;
  }
  for (int i = 0; i < 100; ++i) {
    uint64_t block;
    if (CALL("cuMemAlloc_v2", (uint64_t *, size_t), &block, 1 << 20) || CALL("cuMemFree_v2", (uint64_t), block))
      return 3;
  }

  enum { allocations = 4, driver_allocations = 6 };
  uint64_t stats[32] = {0};
  void *pool = dlopen("libcudapool.so.0", RTLD_NOW | RTLD_NOLOAD);
  if (pool && ((int (*)(int, void *))dlsym(pool, "pool_stats"))(0, stats)) return 4;
  printf("pooled %d\n", (int)(stats[allocations] - stats[driver_allocations]));
  return 0;
}
