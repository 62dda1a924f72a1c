// UCX's memory hooks, which tell CUDA-aware MPI what is device memory, laid over the preload.
#include <dlfcn.h>
#include <ucm/api/ucm.h>

#include <utility>
#include <vector>

#include "../calls.hpp"

CASE(ucx_sees_the_programs_blocks_and_not_the_pools_segments, "child") {
  cu::open();
  // The runtime has the driver's functions before UCX starts, so only a patch of their code reaches it.
  int (*allocate)(void **, size_t), (*release)(void *);
  OK(cu::call("cuGetProcAddress", "cuMemAlloc", &allocate, 12000, uint64_t{0}));
  OK(cu::call("cuGetProcAddress", "cuMemFree", &release, 12000, uint64_t{0}));
  if (!dlopen(UCM_CUDA_LIBRARY, RTLD_LAZY)) skip(dlerror());

  static std::vector<std::pair<int, void *>> events, expected;
  const auto note = [](ucm_event_type_t type, ucm_event_t *event, void *) {
    events.emplace_back(type, event->mem_type.address);
  };
  OK(ucm_set_event_handler(UCM_EVENT_MEM_TYPE_ALLOC | UCM_EVENT_MEM_TYPE_FREE, 0, note, nullptr));
  events.clear();

  void *blocks[3];
  for (void *&block : blocks) {
    OK(allocate(&block, 4 * KiB));
    expected.emplace_back(UCM_EVENT_MEM_TYPE_ALLOC, block);
  }
  for (void *block : blocks) {
    OK(release(block));
    expected.emplace_back(UCM_EVENT_MEM_TYPE_FREE, block);
  }
  OK(pool_clear());
  CHECK_EQ(device_stats().frees, 3);
  CHECK_EQ(events.size(), expected.size());
  CHECK(events == expected);
}
