// First calls, forks, resets and destroyed contexts.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "support/all.hpp"

CASE(first_call_of_the_process_allocates, "sim gpu") {
  void *block;
  const pool_status status = pool_malloc(&block, KiB);
  cu::open();
  OK(status);
  check_usable(block, KiB);
  give(block);
}

CASE(first_call_of_a_thread_allocates_or_frees, "sim gpu backings frees") {
  const cu::Context primary = cu::open();
  void *blocks[2];
  std::thread([&] {
    OK(pool_malloc(&blocks[0], KiB));
    cu::Context current;
    OK(cu::CtxGetCurrent(&current));
    CHECK_EQ(current, primary);
  }).join();
  std::thread([&] { blocks[1] = take_on(nullptr, KiB); }).join();
  for (void *block : blocks) check_usable(block, KiB);
  std::thread([&] { give(blocks[0]); }).join();
  std::thread([&] { give_on(nullptr, blocks[1]); }).join();
  check_pool_empties();
}

CASE(exited_threads_leave_their_blocks_to_others, "sim gpu backings preload") {
  const cu::Context context = cu::open();
  uint64_t held = 0;
  for (int round = 0; round < 40; round++) {
    std::thread([=] {
      OK(cu::CtxSetCurrent(context));
      give(take(512 * KiB));
    }).join();
    if (round == 0) held = device_stats().held_bytes;
  }
  CHECK_EQ(device_stats().held_bytes, held);
  CHECK_EQ(device_stats().frees, 40);
}

CASE(fork_while_threads_allocate, "sim gpu preload native") {
  const cu::Context context = cu::open();
  void *inherited = take(MiB), *system = allocate(request(POOL_KIND_SYSTEM, KiB));
  fill(inherited, 3, MiB);
  std::atomic<bool> done{false};
  auto churn = [&](size_t size) {
    OK(cu::CtxSetCurrent(context));
    while (!done) {
      give(take(size));
      OK(pool_free(allocate(request(POOL_KIND_SYSTEM, size))));
    }
  };
  std::thread small(churn, KiB), large(churn, 8 * MiB);
  for (int round = 0; round < 10; round++) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      // CUDA does not work in a child, and the parent's threads may have held any lock.
      give(inherited);
      OK(pool_free(system));
      exit(0);
    }
    int wait_status;
    CHECK_EQ(waitpid(child, &wait_status, 0), child);
    CHECK_EQ(wait_status, 0);
  }
  done = true;
  small.join();
  large.join();
  CHECK(holds(inherited, 3, MiB));
  give(inherited);
}

CASE(reset_leaves_no_stale_block, "sim gpu backings frees preload valgrind") {
  for (int round = 0; round < 2; round++) {
    cu::open();
    const cu::Stream stream = new_stream();
    for (size_t size : {KiB, 4 * MiB}) {
      void *blocks[] = {take(size), take_on(stream, size), take_managed(size)}, *pinned = take_pinned(size);
      for (void *block : blocks) check_usable(block, size, stream);
      check_usable(pinned, size, stream);
      give_pinned(pinned);
      give(blocks[0]);
      give(blocks[2]);
      give_on(stream, blocks[1]);
    }
    OK(cu::DevicePrimaryCtxReset(0));
  }
  cu::open();
  give(take(KiB));
  check_pool_empties();
}

CASE(reset_forgets_live_segment_blocks, "sim gpu preload") {
  cu::open();
  void *lost = take(64 * MiB);
  OK(cu::DevicePrimaryCtxReset(0));
  cu::open();
  if (!preloaded()) OK(pool_context_check());
  CHECK_EQ(device_stats().active_bytes, 0);
  CHECK_EQ(device_stats().held_bytes, 0);
  CHECK_EQ(pool_kind_of(lost), POOL_KIND_NONE);
  CHECK_EQ(try_give(lost), POOL_ERROR_INVALID_VALUE);
}

CASE(each_context_has_its_own_pool, "sim gpu preload") {
  const cu::Context primary = cu::open();
  void *cached = take(KiB);
  give(cached);
  for (int round = 0; round < 2; round++) {
    cu::Context created;
    OK(cu::CtxCreate(&created, 0, 0));
    void *block = take(KiB);
    CHECK_NE(block, cached);
    check_usable(block, KiB);
    give(block);
    OK(cu::CtxDestroy(created));
  }
  OK(cu::CtxSetCurrent(primary));
  CHECK_EQ(take(KiB), cached);
  check_usable(cached, KiB);
  give(cached);
  check_pool_empties();
}
