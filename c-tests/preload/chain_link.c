/* One of several libraries that each wrap the next through RTLD_NEXT. LINK is its digit. */
#define _GNU_SOURCE
#include <dlfcn.h>

static int append_to_next(const char *name) {
  int (*next)(void) = (int (*)(void))dlsym(RTLD_NEXT, name);
  return (next ? next() * 10 : 0) + LINK;
}

int chained(void) { return append_to_next("chained"); }
int cuChained(void) { return append_to_next("cuChained"); }
/* The name of a function that the preload wraps, in a library that is not the driver. */
int cuFuncLoad(void) { return append_to_next("cuFuncLoad"); }
