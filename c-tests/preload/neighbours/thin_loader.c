/* A libcuda.so.1 that only passes calls on to another library, as WSL's does. So dlsym gives its stubs, and
 * cuGetProcAddress the functions behind them. forwarded.inc names each export of the simulated driver. */
#include <dlfcn.h>
#include <stdlib.h>

/* More words than any function of the driver takes. */
#define WORDS(type)                                                                                               \
  type a, type b, type c, type d, type e, type f, type g, type h, type i, type j, type k, type l, type m, type n, \
      type o, type p

static long (*inner(const char *name))(WORDS(long)) {
  static void *library;
  if (!library && !(library = dlopen(INNER_DRIVER, RTLD_NOW | RTLD_LOCAL))) abort();
  return (long (*)(WORDS(long)))dlsym(library, name);
}

#define FORWARD(name) \
  long name(WORDS(long)) { return inner(#name)(WORDS()); }
#include "forwarded.inc"

/* Newer functions, acted by the ordinary capture. */
enum { relaxed = 2 };
#define CALL(name, first, second) ((int (*)(void *, long))(void *)inner(name))(first, (long)(second))
#define ADD_CAPTURES(variant)                                          \
  int cuStreamBeginRecaptureToGraph##variant(void *stream, int mode) { \
    return CALL("cuStreamBeginCapture_v2" #variant, stream, mode);     \
  }                                                                    \
  int cuStreamBeginCaptureToCig##variant(void *stream) {               \
    return CALL("cuStreamBeginCapture_v2" #variant, stream, relaxed);  \
  }                                                                    \
  int cuStreamEndCaptureToCig##variant(void *stream) {                 \
    void *graph;                                                       \
    return CALL("cuStreamEndCapture" #variant, stream, &graph);        \
  }
ADD_CAPTURES()
ADD_CAPTURES(_ptsz)
