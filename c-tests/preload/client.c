/* A driver-API program that knows nothing of cudapool. It allocates and frees 1 MiB three times.
 * Given "wait", it then prints its process id and waits to be killed.
 * Built twice: linked to the driver, and with LOAD_DRIVER to find it by dlopen. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(void **block, size_t size);
int cuMemFree_v2(void *block);

#ifdef LOAD_DRIVER
static void *find(const char *name) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver) exit(77);
  return dlsym(driver, name);
}
#define DRIVER(name) ((__typeof__(name) *)find(#name))
#else
#define DRIVER(name) name
#endif

int main(int argc, char **argv) {
  void *context, *block;
  /* A relative LD_PRELOAD no longer leads anywhere after this. */
  if (chdir("/") != 0) return 1;
  if (DRIVER(cuInit)(0) != 0) return 77;
  if (DRIVER(cuDevicePrimaryCtxRetain)(&context, 0) != 0 || DRIVER(cuCtxSetCurrent)(context) != 0) return 1;
  for (int i = 0; i < 3; i++)
    if (DRIVER(cuMemAlloc_v2)(&block, 1 << 20) != 0 || DRIVER(cuMemFree_v2)(block) != 0) return 1;
  if (argc > 1 && strcmp(argv[1], "wait") == 0) {
    printf("%d\n", getpid());
    fflush(stdout);
    sleep(30);
  }
  puts("done");
  return 0;
}
