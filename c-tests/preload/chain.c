/* Looks symbols up in a process with no driver. It is linked to three copies of chain_link.c. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int chained(void);
int cuChained(void);

static int call(void *scope, const char *name) {
  int (*function)(void) = (int (*)(void))dlsym(scope, name);
  return function ? function() : -1;
}

int main(void) {
  Dl_info place;
  dladdr((void *)dlsym, &place);
  printf("%s\n", strstr(place.dli_fname, "libcudapool_preload") ? "intercepted" : "plain");

  void *second = dlopen("libchain_link2.so", RTLD_NOW);
  printf("%d %d\n", chained(), cuChained());
  printf("%d %d\n", call(RTLD_NEXT, "chained"), call(RTLD_DEFAULT, "cuChained"));
  printf("%d %d\n", call(second, "cuChained"), call(second, "cuFuncLoad"));
  printf("%d %d\n", call(RTLD_DEFAULT, "cuFuncLoad"), call(RTLD_DEFAULT, "cuMemAlloc_v2"));
  printf("%s\n", dlerror() ? "error" : "no error");
  return 0;
}
