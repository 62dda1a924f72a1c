/* A loader that keeps the driver's functions in exported variables of the same names. It fills them in its constructor.
 */
#include <dlfcn.h>
#include <stddef.h>

static int not_loaded(void) { return -1; }

int (*cuInit)(unsigned flags);
int (*cuDevicePrimaryCtxRetain)(void **context, int device);
int (*cuCtxSetCurrent)(void *context);
int (*cuMemAlloc_v2)(void **block, size_t size);
int (*cuMemFree_v2)(void *block);
/* This one keeps its first value. */
int (*cuFuncLoad)(void) = not_loaded;

static const struct {
  const char *name;
  void *variable;
} table[] = {{"cuInit", &cuInit},
             {"cuDevicePrimaryCtxRetain", &cuDevicePrimaryCtxRetain},
             {"cuCtxSetCurrent", &cuCtxSetCurrent},
             {"cuMemAlloc_v2", &cuMemAlloc_v2}};

__attribute__((constructor)) static void load(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver) return;
  for (size_t i = 0; i < sizeof table / sizeof *table; i++) *(void **)table[i].variable = dlsym(driver, table[i].name);
  *(void **)&cuMemFree_v2 = dlsym(driver, "cuMemFree_v2");
}
