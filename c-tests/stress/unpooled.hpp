// The random test's own driver memory, which the preload counts against the limit.
#pragma once

#include <vector>

#include "preload/calls.hpp"
#include "support/dice.hpp"

class Unpooled {
 public:
  // Returns the status, which may be a refusal.
  int add(int device, size_t size) {
    const cu::AllocationProperties properties{device};
    uint64_t handle;
    const int status = cu::call("cuMemCreate", &handle, size, &properties, uint64_t{0});
    if (status == 0) pages.push_back({handle, size, device});
    return status;
  }

  void keep_at_most(size_t count) {
    for (; pages.size() > count; pages.erase(pages.begin())) OK(cu::call("cuMemRelease", pages.front().handle));
  }

  size_t bytes_on(int device) const {
    size_t sum = 0;
    for (const Page &page : pages) sum += page.device == device ? page.size : 0;
    return sum;
  }

 private:
  struct Page {
    uint64_t handle;
    size_t size;
    int device;
  };
  std::vector<Page> pages;
};
