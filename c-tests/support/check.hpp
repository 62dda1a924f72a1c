// Named test cases and their checks. A program runs one case: `program NAME [ARGUMENT...]`.
// A program that defines its own main() can still use the checks.
//
//   CASE(trim_returns_memory, "sim gpu backings") { OK(pool_trim(0, 0)); CHECK_EQ(held(), 0); }
//
// register.cmake reads the tags. A failed check prints its place and values, and ends the process.
#pragma once

#include <cstddef>
#include <cstdint>

namespace test {

constexpr size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;

struct Case {
  Case(const char *name, void (*run)());
  const char *name;
  void (*run)();
  const Case *next;
  static const Case *first;
};

// The words after the case's name on the command line, ended by a null pointer.
extern char **arguments;
uint64_t number_argument(int index, uint64_t fallback);

[[noreturn]] void skip(const char *why);
[[noreturn]] void fail(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
void check_contains(const char *file, int line, const char *text, const char *part);

}  // namespace test

#define CASE(name, tags)                                    \
  static void case_##name();                                \
  static const test::Case entry_##name(#name, case_##name); \
  static void case_##name()

#define CHECK(condition) ((condition) ? void() : test::fail(__FILE__, __LINE__, "%s", #condition))

// Compares integers or pointers.
#define CHECK_THAT(left, op, right)                                                                                \
  do {                                                                                                             \
    const long long left_value = (long long)(left), right_value = (long long)(right);                              \
    if (!(left_value op right_value))                                                                              \
      test::fail(__FILE__, __LINE__, "%s %s %s, with %lld and %lld", #left, #op, #right, left_value, right_value); \
  } while (0)
#define CHECK_EQ(left, right) CHECK_THAT(left, ==, right)
#define CHECK_NE(left, right) CHECK_THAT(left, !=, right)
#define CHECK_LE(left, right) CHECK_THAT(left, <=, right)
#define CHECK_GE(left, right) CHECK_THAT(left, >=, right)
#define CHECK_CONTAINS(text, part) test::check_contains(__FILE__, __LINE__, text, part)

// For a status of the pool, the driver or the runtime.
#define OK(call) CHECK_EQ(call, 0)
