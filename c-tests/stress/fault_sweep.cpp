// The fault sweep of the pool's own calls.
#include "sweep.hpp"

namespace {

uint64_t page_moves() {
  pool_stats_t now;
  PERSIST(pool_stats(0, &now));
  return now.page_moves;
}

class Scenario : Steps {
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

  bool has_done_all() const { return stitched; }

 private:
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
  bool stitched = false;
};

}  // namespace

CASE(each_call_fails_in_turn, "sim native") { sweep<Scenario>(999); }

CASE(each_call_fails_in_turn_with_fences, "sim native recent") {
  setenv("CUDAPOOL_FREE", "fence", 1);
  sweep<Scenario>(999);
}

CASE(each_call_runs_out_of_memory_in_turn, "sim native recent") {
  setenv("CUDAPOOL_FREE", "driver", 1);
  sweep<Scenario>(POOL_ERROR_OUT_OF_MEMORY);
}
