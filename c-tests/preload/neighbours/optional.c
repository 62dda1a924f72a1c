/* Uses the driver only if the process has it, which it learns from a weak reference and from RTLD_NEXT. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

__attribute__((weak)) int cuMemFree_v2(void *block);

int main(void) {
  printf("%d %d\n", cuMemFree_v2 != NULL, dlsym(RTLD_NEXT, "cuMemFree_v2") != NULL);
  return 0;
}
