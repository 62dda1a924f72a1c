// Which of scripts/long-test's rounds this is. Each has seeds of its own, and CI runs the first.
#pragma once

#include <cstdint>
#include <cstdlib>

inline uint32_t test_round() {
  const char *text = getenv("CUDAPOOL_TEST_ROUND");
  return text ? atoi(text) : 1;
}

// For a test that uses `count` seeds in a row.
inline uint64_t first_seed(uint64_t count) { return (test_round() - 1) * count + 1; }
