// Tensors, groups and mirrored buffers.
#include <thread>
#include <vector>

#include "support/all.hpp"

static pool_tensor_desc_t tensor(pool_element element, const std::vector<size_t> &shape, uint32_t index = 0,
                                 uint32_t count = 0) {
  return {element, uint32_t(shape.size()), shape.data(), index, count, {}};
}

static size_t size_of(const pool_tensor_desc_t &desc) {
  size_t bytes;
  OK(pool_tensor_size(&desc, &bytes));
  return bytes;
}

static void check_refused(const pool_tensor_desc_t &desc, pool_status status, const char *words) {
  void *block = &block;
  REFUSED(pool_tensor_allocate(&block, &desc, nullptr, nullptr), status);
  CHECK_CONTAINS(pool_last_error(), words);
  CHECK(!block);
}

CASE(tensors_are_sized_by_type_and_shard, "sim gpu") {
  cu::open();
  CHECK_EQ(size_of(tensor(POOL_ELEMENT_COMPLEX128, {})), 16);
  CHECK_EQ(size_of(tensor(POOL_ELEMENT_INT64, {SIZE_MAX, 4, 0})), 0);
  const std::vector<size_t> shape = {64, 100};
  const pool_tensor_desc_t shard = tensor(POOL_ELEMENT_BFLOAT16, shape, 3, 4);
  const pool_request_t named = request(POOL_KIND_DEVICE, 0, POOL_ZERO, "embedding");
  void *block;
  OK(pool_tensor_allocate(&block, &shard, &named, nullptr));
  CHECK_EQ(query(block).size, 3200);
  CHECK(holds(block, 0, 3200));
  OK(pool_free(block));

  check_refused(tensor(POOL_ELEMENT_FLOAT32, {SIZE_MAX / 4, 2}), 1, "float32[4611686018427387903, 2]: its size over");
  check_refused(tensor(POOL_ELEMENT_INT8, {10, 3}, 0, 4), 1, "shard 0 of 4 of int8[10, 3]");
  check_refused(tensor(POOL_ELEMENT_INT8, {8}, 4, 4), 1, "index");
  check_refused(tensor(POOL_ELEMENT_FLOAT16, {MiB, MiB}), 2, "float16[1048576, 1048576]");
  check_refused(tensor(0, {1}), 1, "POOL_ELEMENT");
  check_refused({POOL_ELEMENT_BOOL, UINT32_MAX, shape.data(), 0, 0, {}}, 1, "at most 32");
  check_refused({POOL_ELEMENT_BOOL, 1, nullptr, 0, 0, {}}, 1, "NULL");
  check_pool_empties();
}

static pool_group_t *new_group(size_t limit = POOL_UNLIMITED) {
  pool_group_t *group;
  OK(pool_group_create(&group, limit));
  return group;
}

static void *member(pool_group_t *group, const pool_request_t &request, cu::Stream stream = nullptr) {
  void *block;
  OK(pool_group_allocate(group, &block, &request, stream));
  return block;
}

static pool_usage_t usage(const pool_group_t *group) {
  pool_usage_t out;
  OK(pool_group_usage(group, &out));
  return out;
}

CASE(group_frees_behind_pending_work, "sim gpu backings frees") {
  cu::open();
  const cu::Stream busy = new_stream(), next = new_stream();
  pool_group_t *group = new_group();
  for (pool_kind kind : linear_kinds) member(group, request(kind, KiB));
  void *blocks[8];
  for (void *&block : blocks) block = member(group, request(POOL_KIND_DEVICE, MiB));
  delay(busy);
  for (void *block : blocks) fill(block, 1, MiB, busy);
  OK(pool_group_destroy(group));
  for (void *&block : blocks) fill(block = take(MiB), 2, MiB, next);
  synchronize();
  for (void *block : blocks) CHECK(holds(block, 2, MiB));
  for (void *block : blocks) give(block);
  INVALID(pool_group_destroy(group));
  OK(pool_group_destroy(nullptr));
  check_pool_empties();
}

CASE(group_waits_once_and_survives_a_failed_wait, "sim") {
  OK(pool_set_option("FREE", "wait"));
  cu::open();
  pool_group_t *group = new_group(), *ordered = new_group();
  for (int i = 0; i < 50; i++) member(i % 2 ? group : ordered, request(POOL_KIND_DEVICE, KiB));
  sim::fail("cuCtxSynchronize", 1, 999, sim::for_good);
  REFUSED(pool_group_destroy(group), 999);
  sim::clear_faults();
  CHECK_EQ(usage(group).blocks, 25);
  const uint64_t waits = sim::calls("cuCtxSynchronize");
  OK(pool_group_destroy_async(ordered, nullptr));
  OK(pool_group_destroy(group));
  CHECK_EQ(sim::calls("cuCtxSynchronize") - waits, 1);
  check_pool_empties();
}

CASE(group_limit_holds_across_threads, "sim gpu") {
  cu::open();
  pool_group_t *group = new_group(100 * KiB);
  const std::vector<size_t> shape = {16, 16};
  const pool_tensor_desc_t desc = tensor(POOL_ELEMENT_FLOAT32, shape);
  void *first = member(group, request(POOL_KIND_DEVICE, KiB));
  const auto exhaust = [&] {
    void *block;
    forget_last_error();
    while (pool_group_allocate_tensor(group, &block, &desc, nullptr, nullptr) == POOL_SUCCESS) continue;
    CHECK_CONTAINS(pool_last_error(), "float32[16, 16]: out of memory: 1.00 KiB would pass the group's limit");
  };
  std::thread threads[] = {std::thread(exhaust), std::thread(exhaust), std::thread(exhaust)};
  for (auto &thread : threads) thread.join();
  CHECK_EQ(usage(group).blocks, 100);
  OK(pool_group_free_async(group, first, nullptr));
  INVALID(pool_group_free(group, first));
  CHECK_EQ(usage(group).bytes, 99 * KiB);
  CHECK_EQ(usage(group).peak_bytes, 100 * KiB);
  OK(pool_group_destroy(group));
  check_pool_empties();
}

CASE(group_frees_only_its_own_references, "sim gpu backings") {
  cu::open();
  for (const char *name : {"", "stranger"}) {
    pool_group_t *group = new_group();
    void *lost = member(group, request(POOL_KIND_DEVICE, 4 * MiB));
    void *retained = member(group, request(POOL_KIND_DEVICE, KiB));
    OK(pool_retain(retained));
    OK(pool_free(lost));
    CHECK_EQ(usage(group).bytes, KiB);
    void *stranger = allocate(request(POOL_KIND_DEVICE, 4 * MiB, 0, name));
    CHECK_EQ(stranger, lost);
    INVALID(pool_group_free(group, stranger));
    OK(pool_group_destroy(group));
    OK(pool_free(stranger));
    OK(pool_release(retained));
    check_pool_empties();
  }
}

constexpr int on_host = POOL_SIDE_HOST, on_device = POOL_SIDE_DEVICE;

static pool_mirror_t *new_mirror(size_t size, void *host = nullptr, uint32_t flags = 0) {
  pool_mirror_desc_t desc = POOL_MIRROR_INIT;
  desc.size = size;
  desc.host = host;
  desc.flags = flags;
  pool_mirror_t *mirror;
  OK(pool_mirror_create(&mirror, &desc));
  return mirror;
}

static void *side(pool_mirror_t *mirror, int which, uint32_t access, cu::Stream stream = nullptr) {
  void *address;
  OK(pool_mirror_access(mirror, &address, which, access, stream));
  return address;
}

static pool_mirror_state_t state(const pool_mirror_t *mirror) {
  pool_mirror_state_t out;
  OK(pool_mirror_state(mirror, &out));
  return out;
}

CASE(mirror_copies_only_what_is_stale, "sim gpu backings frees") {
  cu::open();
  const cu::Stream stream = new_stream(), other = new_stream();
  std::vector<char> array(MiB);
  for (pool_mirror_t *mirror : {new_mirror(MiB), new_mirror(MiB, array.data())}) {
    void *host = side(mirror, on_host, POOL_WRITE);
    memset(host, 1, MiB);
    CHECK_EQ(device_stats().active_bytes, 0);
    delay(stream);
    void *device = side(mirror, on_device, POOL_READ, stream);
    memset(host, 9, MiB);
    CHECK(holds(device, 1, MiB, stream));

    slow_fill(side(mirror, on_device, POOL_READ | POOL_WRITE, stream), 2, MiB, stream);
    CHECK(host_holds(side(mirror, on_host, POOL_READ, other), 2, MiB));
    OK(pool_mirror_access(mirror, nullptr, on_host, POOL_READ, other));
    slow_fill(side(mirror, on_device, POOL_WRITE, stream), 3, MiB, stream);
    OK(pool_mirror_evict(mirror, stream));
    CHECK(host_holds(host, 3, MiB));
    const pool_mirror_state_t now = state(mirror);
    CHECK(now.host_valid && !now.device_valid && !now.device_allocated);
    CHECK(now.to_device == 1 && now.to_host == 2);
    OK(pool_mirror_destroy(mirror));
    INVALID(pool_mirror_evict(mirror, stream));
  }
  check_pool_empties();
}

CASE(mirrors_copy_and_move, "sim gpu") {
  cu::open();
  const cu::Stream stream = new_stream();
  pool_mirror_t *from = new_mirror(KiB), *to = new_mirror(KiB, nullptr, POOL_MIRROR_PAGEABLE), *small = new_mirror(1);
  CHECK_EQ(query(side(from, on_host, POOL_READ)).kind, POOL_KIND_PINNED);
  CHECK_EQ(query(side(to, on_host, POOL_READ)).kind, POOL_KIND_SYSTEM);
  slow_fill(side(from, on_device, POOL_WRITE, stream), 4, KiB, stream);
  INVALID(pool_mirror_copy(small, from, stream));
  OK(pool_mirror_copy(from, from, stream));
  OK(pool_mirror_copy(to, from, new_stream()));
  CHECK(state(to).device_to_device == 1 && !state(to).host_valid && state(from).to_host == 0);
  OK(pool_mirror_move(small, to));
  CHECK(state(to).size == 0 && !side(to, on_device, POOL_READ));
  CHECK(host_holds(side(small, on_host, POOL_READ), 4, KiB));

  OK(pool_mirror_invalidate(from, on_device));
  INVALID(pool_mirror_access(from, nullptr, on_host, POOL_READ, stream));
  INVALID(pool_mirror_copy(small, from, stream));
  OK(pool_mirror_validate(from, on_host));
  OK(pool_mirror_copy(small, from, stream));
  CHECK(!state(small).device_valid && host_holds(side(small, on_host, POOL_READ), 0, KiB));
  INVALID(pool_mirror_validate(from, 2));
  INVALID(pool_mirror_access(from, nullptr, on_host, 0, stream));
  INVALID(pool_group_destroy(reinterpret_cast<pool_group_t *>(from)));
  for (pool_mirror_t *mirror : {from, to, small}) OK(pool_mirror_destroy(mirror));
  check_pool_empties();
}

CASE(out_of_memory_callback_evicts_mirrors, "sim gpu") {
  cu::open();
  static pool_mirror_t *const mirrors[] = {new_mirror(48 * MiB), new_mirror(48 * MiB)};
  const auto evict_all = [](size_t, pool_kind, int, void *) -> int {
    for (pool_mirror_t *mirror : mirrors) OK(pool_mirror_evict(mirror, nullptr));
    return 1;
  };
  set_limit(POOL_LIMIT_HELD, 64 * MiB);
  OK(pool_set_oom_callback(evict_all, nullptr));
  fill(side(mirrors[0], on_device, POOL_WRITE), 5, 48 * MiB);
  side(mirrors[1], on_device, POOL_WRITE);
  CHECK(holds(side(mirrors[0], on_device, POOL_READ), 5, 48 * MiB));
}

CASE(mirror_notices_a_reset, "sim") {
  cu::open();
  pool_mirror_t *mirror = new_mirror(KiB);
  side(mirror, on_device, POOL_READ);
  OK(cu::DevicePrimaryCtxReset(0));
  cu::open();
  INVALID(pool_mirror_access(mirror, nullptr, on_host, POOL_READ, nullptr));
  CHECK_CONTAINS(pool_last_error(), "reset");
  void *block = take(KiB);
  INVALID(pool_mirror_access(mirror, nullptr, on_device, POOL_READ, nullptr));
  OK(pool_mirror_destroy(mirror));
  give(block);
}

CASE(mirror_without_a_gpu, "host sim gpu") {
  setenv("CUDAPOOL_SIM_DEVICES", "0", 1);
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  pool_mirror_t *from = new_mirror(KiB), *to = new_mirror(KiB);
  memset(side(from, on_host, POOL_WRITE), 6, KiB);
  REFUSED(pool_mirror_access(from, nullptr, on_device, POOL_WRITE, nullptr),
          cu::find("cuInit") ? POOL_ERROR_NO_DEVICE : POOL_ERROR_NO_DRIVER);
  CHECK_CONTAINS(pool_last_error(), "device side needs a GPU");
  OK(pool_mirror_evict(from, nullptr));
  OK(pool_mirror_copy(to, from, nullptr));
  CHECK(host_holds(side(to, on_host, POOL_READ), 6, KiB));
  for (pool_mirror_t *mirror : {from, to}) OK(pool_mirror_destroy(mirror));
  CHECK_EQ(stats(POOL_KIND_SYSTEM).active_bytes, 0);
}
