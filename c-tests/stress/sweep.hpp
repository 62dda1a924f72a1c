// Fails each driver call of a scenario in turn, each time in a new process. After the first round, a second fault
// follows soon, so that it strikes the recovery from the first.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include "round.hpp"
#include "shadow.hpp"
#include "support/all.hpp"
#include "support/dice.hpp"

// Each fault strikes once, so a call that they spoil must work when it is made again.
#define PERSIST(call)                                          \
  do {                                                         \
    if ((call) == POOL_SUCCESS) break;                         \
    if (test_round() == 1 || (call) != POOL_SUCCESS) OK(call); \
  } while (0)

// What scenarios are made of.
class Steps {
 protected:
  void *add(const pool_request_t &wanted, cu::Stream stream) {
    void *block;
    PERSIST(pool_allocate(&block, &wanted, stream));
    shadow.claim(block, wanted.size);
    if (wanted.kind != POOL_KIND_SYSTEM) OK(sim::launch(stream, uintptr_t(block), wanted.size, CUDAPOOL_SIM_WRITE));
    return block;
  }

  void *add_on(cu::Stream stream, size_t size) {
    return add(request(POOL_KIND_DEVICE, size, POOL_STREAM_ORDERED), stream);
  }

  void drop(void *block) {
    PERSIST(pool_free(block));
    shadow.drop(block);
  }

  void drop_on(cu::Stream stream, void *block) {
    PERSIST(pool_free_async(block, stream));
    shadow.drop(block);
  }

  const cu::Stream first = new_stream(), second = new_stream();
  Shadow shadow;
};

constexpr int ran_past_the_last_call = 10;

template <class Scenario>
int run_with_fault(uint64_t nth, int code) {
  alarm(20);
  cu::open();
  sim::pause();
  Scenario scenario;
  sim::fail(nullptr, nth, code, 1);
  const uint64_t gap = test_round() == 1 ? 0 : 1 + Dice(test_round() << 16 | nth).below(20);
  if (gap) sim::fail(nullptr, nth + gap, code, 1);
  scenario.run();
  const bool struck = sim::clear_faults() > 0;
  printf("call %lu, %s, failed with %d\n", nth + gap, sim::last_fault(), code);

  CHECK(struck || scenario.has_done_all());

  scenario.run();
  check_pool_empties();
  const cudapool_sim_resources_t left = sim::live();
  // The pool keeps two one-byte allocations for its waits.
  CHECK_LE(left.allocations, 2);
  CHECK_LE(left.device_bytes, 2 * MiB);
  CHECK_EQ(left.pinned + left.managed + left.arrays, 0);
  CHECK_EQ(left.handles + left.mappings + left.imports, 0);
  CHECK_EQ(sim::violations(), 0);
  return struck ? 0 : ran_past_the_last_call;
}

// Every call is tried even after a failure, so that one run shows them all.
template <class Scenario>
void sweep(int code) {
  setenv("CUDAPOOL_SIM_MEMORY", "256M", 1);
  uint64_t nth = 1, failures = 0;
  for (; failures < 40; nth++) {
    fflush(stdout);
    const pid_t child = fork();
    // _exit drops the child's buffered line, which a failed check would have printed.
    if (child == 0) _exit(run_with_fault<Scenario>(nth, code));
    int wait_status;
    CHECK_EQ(waitpid(child, &wait_status, 0), child);
    if (WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == ran_past_the_last_call) break;
    if (wait_status != 0) printf("failure %lu came with a fault in call %lu\n\n", ++failures, nth);
  }
  printf("failed each of %lu calls\n", nth - 1);
  CHECK_EQ(failures, 0);
  CHECK_GE(nth, 100);
}
