/* A tracer: prints the allocations and frees that it sees, and passes them on through RTLD_NEXT. NAME tells copies
 * apart. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int cuMemAlloc_v2(void **block, size_t size) {
  printf("%s+%zu ", NAME, size);
  return NEXT(cuMemAlloc_v2)(block, size);
}

int cuMemFree_v2(void *block) {
  printf("%s- ", NAME);
  return NEXT(cuMemFree_v2)(block);
}
