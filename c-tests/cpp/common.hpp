// What the tests of the C++ headers share.
#pragma once
#include <cudapool/cudapool.hpp>

#include "support/pool.hpp"
#include "support/process.hpp"
#include "support/work.hpp"

using cudapool::kind;
using cudapool::options;
using test::KiB;
using test::MiB;

inline uint64_t active(kind memory = kind::device) { return cudapool::stats(memory).active_bytes; }

// The exception that the action throws. The test fails if it throws none.
template <class Exception, class Action>
Exception thrown_by(Action action, const char *file = __builtin_FILE(), int line = __builtin_LINE()) {
  try {
    action();
  } catch (const Exception &exception) {
    return exception;
  }
  test::fail(file, line, "nothing was thrown");
}
