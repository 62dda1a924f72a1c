/* Allocates and frees three times through the variables of variables.c. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

extern int (*cuInit)(unsigned flags);
extern int (*cuDevicePrimaryCtxRetain)(void **context, int device);
extern int (*cuCtxSetCurrent)(void *context);
extern int (*cuMemAlloc_v2)(void **block, size_t size);
extern int (*cuMemFree_v2)(void *block);
extern int (*cuFuncLoad)(void);

int main(void) {
  void *context, *block;
  if (!cuInit || cuInit(0) != 0) return 77;
  if (cuFuncLoad() != -1 || dlsym(RTLD_DEFAULT, "cuMemFree_v2") != &cuMemFree_v2) return 2;
  if (cuDevicePrimaryCtxRetain(&context, 0) != 0 || cuCtxSetCurrent(context) != 0) return 1;
  for (int i = 0; i < 3; i++)
    if (cuMemAlloc_v2(&block, 1 << 20) != 0 || cuMemFree_v2(block) != 0) return 1;
  puts("done");
  return 0;
}
