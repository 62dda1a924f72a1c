// The fault sweep of what involves more than the pool: arenas, green contexts, other processes, the helper and the
// preload.
#include "own_helper.hpp"
#include "partner.hpp"
#include "preload/calls.hpp"
#include "sweep.hpp"

namespace {

Partner *partner;
std::vector<Partner::Handle> offers;

class Scenario : Steps {
 public:
  Scenario() {
    cu::Context context;
    OK(cu::CtxFromGreenCtx(&context, cu::new_green_context()));
    OK(cu::CtxSetCurrent(context));
    green = new_stream();
    cu::open();
  }

  void run() {
    if (preloaded()) {
      memory_pool();
      unpooled_at_the_limit();
    } else {
      arena();
      lend();
      borrow();
    }
    drop_on(green, add_on(green, KiB));
    drop(add(request(POOL_KIND_DEVICE, 4 * MiB), green));
    helper();
    PERSIST(pool_clear());
  }

  bool has_done_all() const { return has_helper_trimmed; }

 private:
  void arena() {
    pool_arena_t *shared;
    OK(pool_arena_create(&shared));
    cu::Graph graphs[2];
    for (cu::Graph &graph : graphs) {
      PERSIST(cu::StreamBeginCapture(first, cu::capture_global));
      PERSIST(pool_arena_use(shared, first));
      drop_on(first, add_on(first, 4 * MiB));
      PERSIST(cu::StreamEndCapture(first, &graph));
    }
    for (cu::Graph graph : graphs) PERSIST(cu::GraphDestroy(graph));
    OK(pool_arena_destroy(shared));
    CHECK(eventually([] { return sim::live().user_objects == 0; }));
  }

  // A segment's block and one of pages are freed while they are open, and so are not handed out again.
  void lend() {
    for (uint32_t flags : {uint32_t(0), uint32_t(POOL_STREAM_ORDERED)}) {
      const pool_request_t wanted = request(POOL_KIND_DEVICE, 4 * MiB, flags);
      void *const block = add(wanted, first), *there;
      Partner::Handle handle = {false, {}};
      PERSIST(handle.name(block));
      PERSIST(int(!(there = partner->open(handle))));
      PERSIST(pool_free(block));
      drop(add(wanted, first));
      partner->close(there);
      shadow.drop(block);
    }
  }

  void borrow() {
    for (const Partner::Handle &handle : offers) {
      void *block;
      PERSIST(handle.open(&block));
      OK(sim::launch(first, uintptr_t(block), 1, CUDAPOOL_SIM_READ));
      PERSIST(pool_ipc_close(block));
    }
  }

  void memory_pool() {
    const cu::PoolProperties properties;
    cu::MemoryPool pool;
    PERSIST(cu::MemPoolCreate(&pool, &properties));
    for (size_t size : {KiB, 4 * MiB}) {
      void *block;
      PERSIST(cu::MemAllocFromPoolAsync(&block, size, pool, first));
      OK(sim::launch(first, uintptr_t(block), size, CUDAPOOL_SIM_WRITE));
      PERSIST(cu::MemFreeAsync(block, first));
    }
    uint64_t used;
    PERSIST(cu::MemPoolGetAttribute(pool, cu::used, &used));
    CHECK_EQ(used, 0);
    PERSIST(cu::StreamSynchronize(first));
    PERSIST(cu::MemPoolTrimTo(pool, 0));
    PERSIST(cu::MemPoolDestroy(pool));
  }

  // The cache has to give way.
  void unpooled_at_the_limit() {
    PERSIST(pool_set_option("LIMIT", "32M"));
    void *block;
    PERSIST(cu::MemAlloc(&block, 24 * MiB));
    PERSIST(cu::MemFree(block));
    const cu::AllocationProperties properties{0};
    uint64_t handle;
    PERSIST(cu::call("cuMemCreate", &handle, 24 * MiB, &properties, uint64_t{0}));
    PERSIST(cu::call("cuMemRelease", handle));
    pool_stats_t now;
    PERSIST(pool_stats(0, &now));
    CHECK_EQ(now.unpooled_bytes, 0);
    PERSIST(pool_set_option("LIMIT", "none"));
  }

  void helper() {
    PERSIST(pool_set_option("CONTROL", "1"));
    sim::resume();
    for (const char *request : {"reading", "trim", "set CACHE_LIMIT=0", "set CACHE_LIMIT=none"}) {
      drop(add(request_for_a_segment, first));
      std::string reply;
      PERSIST(int((reply = ask_own_helper(request)).find("ok ")));
      if (strcmp(request, "trim") == 0) has_helper_trimmed = reply.find("ok 0 ") != 0;
    }
    sim::pause();
  }

  const pool_request_t request_for_a_segment = request(POOL_KIND_DEVICE, 4 * MiB);
  cu::Stream green;
  bool has_helper_trimmed = false;
};

}  // namespace

CASE(each_call_for_others_fails_in_turn, "sim preload native recent") {
  Machine machine;
  OK(setenv("CUDAPOOL_IDLE", "0", 1));
  Partner other;
  partner = &other;
  for (bool on_pages : {false, true}) offers.push_back(other.offer(4 * MiB, on_pages, false));
  sweep<Scenario>(999);
}
