// The address ranges that the pool has handed out and must not hand out again.
#pragma once

#include <map>

#include "support/check.hpp"

class Shadow {
 public:
  void check_unclaimed(const void *block, size_t size) const {
    const auto after = ends.lower_bound(uintptr_t(block) + size);
    if (after != ends.begin() && std::prev(after)->second > uintptr_t(block))
      test::fail(__FILE__, __LINE__, "%zu bytes at %p overlap the live block at %#lx", size, block,
                 std::prev(after)->first);
  }

  void claim(const void *block, size_t size) {
    check_unclaimed(block, size);
    ends[uintptr_t(block)] = uintptr_t(block) + size;
  }

  void drop(const void *block) { CHECK_EQ(ends.erase(uintptr_t(block)), 1); }

 private:
  std::map<uintptr_t, uintptr_t> ends;
};
