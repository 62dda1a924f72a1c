#include "check.hpp"

#include <cudapool.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace test {

const Case *Case::first = nullptr;
char **arguments = nullptr;

Case::Case(const char *name, void (*run)()) : name(name), run(run), next(first) { first = this; }

uint64_t number_argument(int index, uint64_t fallback) {
  for (int i = 0; i <= index; i++)
    if (!arguments[i]) return fallback;
  char *end;
  const uint64_t value = strtoull(arguments[index], &end, 10);
  if (*end || end == arguments[index]) fail(__FILE__, __LINE__, "not a number: %s", arguments[index]);
  return value;
}

void skip(const char *why) {
  fprintf(stderr, "skipped: %s\n", why);
  _exit(77);
}

void fail(const char *file, int line, const char *format, ...) {
  // To standard output, since a test may have redirected standard error.
  printf("%s:%d: failed: ", file, line);
  va_list values;
  va_start(values, format);
  vprintf(format, values);
  va_end(values);
  printf("\nthis thread's last pool error: %s\n", pool_last_error());
  fflush(stdout);
  // Not exit(): the driver's teardown would wait for streams that the test has gated.
  _exit(1);
}

void check_contains(const char *file, int line, const char *text, const char *part) {
  if (!strstr(text, part)) fail(file, line, "\"%s\" is not in \"%s\"", part, text);
}

}  // namespace test
