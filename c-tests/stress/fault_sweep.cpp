// Fails each driver call of a scenario in turn, each time in a new process.
#include <sys/wait.h>
#include <unistd.h>

#include <vector>

#include "shadow.hpp"
#include "support/all.hpp"

namespace {

// The fault strikes once, so a call that it spoils must work when it is made again.
#define PERSIST(call)                     \
  do {                                    \
    if ((call) != POOL_SUCCESS) OK(call); \
  } while (0)

uint64_t page_moves() {
  pool_stats_t now;
  PERSIST(pool_stats(0, &now));
  return now.page_moves;
}

class Scenario {
 public:
  void run() {
    every_kind();
    two_streams();
    arrays();
    stitch();
    out_of_memory();
    graph();
    spill();
    PERSIST(pool_clear());
  }

  bool stitched = false;

 private:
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

  void every_kind() {
    for (pool_kind kind : linear_kinds) {
      drop(add(request(kind, KiB), first));
      drop_on(second, add(request(kind, KiB, POOL_STREAM_ORDERED | POOL_ZERO), second));
    }
    drop(add(request(POOL_KIND_DEVICE, 3 * MiB, POOL_EXCLUSIVE), first));
  }

  void two_streams() {
    drop_on(first, add_on(first, 4 * MiB));
    void *block = add_on(second, 4 * MiB);
    PERSIST(pool_move_to_stream(block, second, first));
    PERSIST(pool_record_stream(block, second));
    OK(sim::launch(first, uintptr_t(block), 4 * MiB, CUDAPOOL_SIM_WRITE));
    drop_on(first, block);
    drop_on(second, add_on(second, 4 * MiB));
  }

  void arrays() {
    const pool_array_desc_t desc = {64, 64, format_float, 1, 0};
    cu::Array array;
    PERSIST(pool_array_malloc_async(&array, &desc, first));
    PERSIST(pool_array_free_async(array, first));
    PERSIST(pool_array_malloc(&array, &desc));
    PERSIST(pool_array_free(array));
  }

  // The second block takes over the first one's stitch, and the trim cuts that short while it is live.
  void stitch() {
    void *hole = add_on(first, 48 * MiB), *kept = add_on(first, 16 * MiB);
    drop_on(first, hole);
    const uint64_t before = page_moves();
    drop_on(first, add_on(first, 64 * MiB));
    stitched = page_moves() > before;
    void *again = add_on(first, 56 * MiB);
    PERSIST(pool_trim(0, 0));
    OK(sim::launch(first, uintptr_t(again), 56 * MiB, CUDAPOOL_SIM_WRITE));
    drop(again);
    drop_on(first, kept);
  }

  void out_of_memory() {
    drop_on(second, add_on(second, 160 * MiB));
    drop_on(first, add_on(first, 160 * MiB));
    drop(add(request(POOL_KIND_DEVICE, 200 * MiB), second));
  }

  void graph() {
    PERSIST(cu::StreamBeginCapture(first, cu::capture_global));
    drop_on(first, add_on(first, KiB));
    // Scratch is reused, then grows, and then is stitched around a live block.
    drop_on(first, add_on(first, KiB));
    void *const low = add_on(first, 4 * MiB), *const between = add_on(first, 2 * MiB);
    for (size_t size : {2 * MiB, 4 * MiB}) drop_on(first, add_on(first, size));
    drop_on(first, low);
    drop_on(first, add_on(first, 8 * MiB));
    drop_on(first, between);
    cu::Graph captured;
    PERSIST(cu::StreamEndCapture(first, &captured));
    PERSIST(cu::GraphDestroy(captured));
    CHECK(eventually([] { return sim::live().user_objects == 0; }));
  }

  // A block is split, two share a page, and they come home in two steps.
  void spill() {
    if (!has_host_pages) return;
    const auto limit = [](size_t bytes) {
      PERSIST(pool_set_limit(POOL_KIND_DEVICE, 0, POOL_LIMIT_HELD, bytes, nullptr));
    };
    PERSIST(pool_clear());
    PERSIST(pool_set_option("SPILL", "16M"));
    limit(2 * MiB);
    void *const split = add(request(POOL_KIND_DEVICE, 8 * MiB), first), *const small = add_on(first, KiB);
    drop_on(second, add_on(second, KiB));
    PERSIST(cu::MemsetD8Async(split, 42, 8 * MiB, first));
    for (size_t bytes : {6 * MiB, POOL_UNLIMITED}) {
      limit(bytes);
      PERSIST(pool_bring_home(0, nullptr));
    }
    for (size_t at = 0; at < 8 * MiB; at += 2 * MiB) {
      unsigned char byte = 0;
      PERSIST(cu::MemcpyDtoHAsync(&byte, static_cast<char *>(split) + at, 1, first));
      CHECK_EQ(byte, 42);
    }
    drop(split);
    drop_on(first, small);
    PERSIST(pool_set_option("SPILL", "0"));
  }

  const bool has_host_pages = cu::has_host_pages();
  const cu::Stream first = new_stream(), second = new_stream();
  Shadow shadow;
};

constexpr int ran_past_the_last_call = 10;

int run_with_fault(uint64_t nth, int code) {
  alarm(20);
  cu::open();
  sim::pause();
  Scenario scenario;
  sim::fail(nullptr, nth, code, 1);
  scenario.run();
  const bool struck = sim::clear_faults() > 0;
  printf("call %lu, %s, failed with %d\n", nth, sim::last_fault(), code);

  CHECK(struck || scenario.stitched);

  scenario.run();
  check_pool_empties();
  const cudapool_sim_resources_t left = sim::live();
  // The pool keeps two one-byte allocations for its waits.
  CHECK_LE(left.allocations, 2);
  CHECK_LE(left.device_bytes, 2 * MiB);
  CHECK_EQ(left.pinned + left.managed + left.arrays, 0);
  CHECK_EQ(left.handles + left.mappings, 0);
  CHECK_EQ(sim::violations(), 0);
  return struck ? 0 : ran_past_the_last_call;
}

// Every call is tried even after a failure, so that one run shows them all.
void sweep(int code) {
  setenv("CUDAPOOL_SIM_MEMORY", "256M", 1);
  uint64_t nth = 1, failures = 0;
  for (; failures < 40; nth++) {
    fflush(stdout);
    const pid_t child = fork();
    // _exit drops the child's buffered line, which a failed check would have printed.
    if (child == 0) _exit(run_with_fault(nth, code));
    int wait_status;
    CHECK_EQ(waitpid(child, &wait_status, 0), child);
    if (WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == ran_past_the_last_call) break;
    if (wait_status != 0) printf("failure %lu came with a fault in call %lu\n\n", ++failures, nth);
  }
  printf("failed each of %lu calls\n", nth - 1);
  CHECK_EQ(failures, 0);
  CHECK_GE(nth, 100);
}

}  // namespace

CASE(each_call_fails_in_turn, "sim native") { sweep(999); }

CASE(each_call_fails_in_turn_with_fences, "sim native recent") {
  setenv("CUDAPOOL_FREE", "fence", 1);
  sweep(999);
}

CASE(each_call_runs_out_of_memory_in_turn, "sim native recent") {
  setenv("CUDAPOOL_FREE", "driver", 1);
  sweep(POOL_ERROR_OUT_OF_MEMORY);
}
