// Calls before main() and after it. A program of its own, since its objects are static.
#include <thread>

#include "support/all.hpp"

namespace {

// After main() the driver may be gone, so a call may fail. It must return.
void use_late(void *block) {
  try_give(block);
  void *another;
  if (try_take(&another, 2 * MiB) == POOL_SUCCESS) try_give(another);
}

struct Owner {
  void *block = nullptr;
  ~Owner() { use_late(block); }
};

// Made before the driver and the pool start, so destroyed after their exit handlers have run.
struct LastOwner {
  void *block = nullptr;
  ~LastOwner() {
    const bool counted = cu::simulated();
    const uint64_t calls = counted ? sim::calls(nullptr) : 0;
    OK(pool_free(block));
    if (counted) CHECK_EQ(sim::calls(nullptr), calls);
    use_late(nullptr);
  }
} outlives_the_driver;

const cu::Context context = cu::open();
Owner made_before_main{take(KiB)};
thread_local Owner of_this_thread;
void *for_the_exit_handler;

}  // namespace

CASE(calls_before_and_after_main, "sim gpu backings frees preload valgrind") {
  check_usable(made_before_main.block, KiB);
  outlives_the_driver.block = take(4 * MiB);
  of_this_thread.block = take(KiB);
  for_the_exit_handler = take(KiB);
  OK(atexit([] { use_late(for_the_exit_handler); }));

  const uint64_t active = device_stats().active_bytes;
  std::thread([] {
    OK(cu::CtxSetCurrent(context));
    // Touched before the pool's own thread-local state exists, so destroyed after it.
    Owner &owner = of_this_thread;
    owner.block = take(KiB);
  }).join();
  CHECK_EQ(device_stats().active_bytes, active);
}
