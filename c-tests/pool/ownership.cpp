// Reference counts, adopted and detached blocks, and sharing with another process.
#include <string>
#include <thread>
#include <vector>

#include "support/all.hpp"
#include "support/process.hpp"

CASE(last_release_frees, "sim gpu backings") {
  cu::open();
  for (pool_kind kind : linear_kinds) {
    void *block = allocate(request(kind, KiB));
    OK(pool_retain(block));
    OK(pool_retain(block));
    OK(pool_release(block));
    OK(pool_free_async(block, nullptr));
    CHECK_EQ(stats(kind).active_bytes, KiB);
    OK(pool_free(block));
    CHECK_EQ(stats(kind).active_bytes, 0);
    CHECK_EQ(stats(kind).frees, 1);
    INVALID(pool_retain(block));
    INVALID(pool_release(block));
  }
}

CASE(reference_counts_are_thread_safe, "sim") {
  cu::open();
  void *block = take(KiB);
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; i++) {
    threads.emplace_back([=] {
      for (int round = 0; round < 500; round++) {
        OK(pool_retain(block));
        OK(pool_release(block));
      }
    });
  }
  for (auto &thread : threads) thread.join();
  CHECK_EQ(device_stats().frees, 0);
  give(block);
  check_pool_empties();
}

CASE(every_releasing_stream_is_waited_for, "sim gpu backings") {
  cu::open();
  on_each_path([](cu::Stream busy, size_t size) {
    const cu::Stream own = new_stream();
    void *block = take_on(own, size);
    OK(pool_retain(block));
    slow_fill(block, 1, size, busy);
    give_on(busy, block);
    give_on(own, block);
    block = take_on(own, size);
    fill(block, 2, size, own);
    synchronize();
    CHECK(holds(block, 2, size));
    give(block);
  });
}

CASE(adopted_block_goes_to_its_deleter, "sim gpu") {
  cu::open();
  const cu::Stream busy = new_stream();
  static int deleted = 0;
  const pool_deleter deleter = [](void *block, void *stream) {
    OK(cu::StreamQuery(static_cast<cu::Stream>(stream)));
    OK(cu::MemFree(block));
    deleted++;
  };
  for (bool ordered : {false, true}) {
    void *block;
    OK(cu::MemAlloc(&block, MiB));
    OK(pool_adopt(block, MiB, POOL_KIND_DEVICE, deleter, busy));
    INVALID(pool_adopt(block, MiB, POOL_KIND_DEVICE, deleter, busy));
    CHECK_EQ(query(static_cast<char *>(block) + 5).base, block);
    CHECK_EQ(device_stats().active_bytes, MiB);
    slow_fill(block, 1, MiB, busy);
    OK(ordered ? pool_free_async(block, busy) : pool_free(block));
    if (ordered) OK(pool_trim(0, 0));
    CHECK_EQ(deleted, 1 + ordered);
  }
  check_pool_empties();
}

CASE(adopted_block_without_a_deleter_gets_its_kinds_free, "sim valgrind") {
  cu::open();
  give(take(KiB));
  const cudapool_sim_resources_t before = sim::live();
  void *device, *managed, *pinned, *system = malloc(MiB);
  OK(cu::MemAlloc(&device, MiB));
  OK(cu::MemAllocManaged(&managed, MiB, 1));
  OK(cu::MemHostAlloc(&pinned, MiB, 0));
  const size_t peak_cached = device_stats().peak_cached_bytes;
  OK(pool_adopt(device, MiB, POOL_KIND_DEVICE, nullptr, nullptr));
  CHECK_EQ(device_stats().peak_cached_bytes, peak_cached);
  OK(pool_adopt(managed, MiB, POOL_KIND_MANAGED, nullptr, nullptr));
  OK(pool_adopt(pinned, MiB, POOL_KIND_PINNED, nullptr, nullptr));
  OK(pool_adopt(system, MiB, POOL_KIND_SYSTEM, nullptr, nullptr));
  for (void *block : {device, managed, pinned, system}) OK(pool_free(block));
  CHECK_EQ(sim::live().allocations, before.allocations);
  CHECK_EQ(sim::live().managed + sim::live().pinned, 0);
  CHECK_EQ(stats(POOL_KIND_SYSTEM).held_bytes, 0);

  INVALID(pool_adopt(nullptr, MiB, POOL_KIND_DEVICE, nullptr, nullptr));
  INVALID(pool_adopt(static_cast<char *>(take(MiB)) + 512, 512, POOL_KIND_DEVICE, nullptr, nullptr));
}

CASE(adopted_block_is_not_freed_again_after_a_reset, "sim") {
  for (bool known_finished : {false, true}) {
    cu::open();
    const cu::Stream stream = new_stream();
    void *block;
    OK(cu::MemAlloc(&block, 4 * MiB));
    OK(pool_adopt(block, 4 * MiB, POOL_KIND_DEVICE, nullptr, nullptr));
    slow_fill(block, 1, KiB, stream);
    give_on(stream, block);
    if (known_finished) give(take(KiB));
    OK(cu::DevicePrimaryCtxReset(0));
    cu::open();
    const uint64_t frees = sim::calls("cuMemFree");
    check_pool_empties();
    CHECK_EQ(sim::calls("cuMemFree"), frees);
  }
}

CASE(only_exclusive_blocks_detach, "sim gpu") {
  cu::open();
  void *block = allocate(request(POOL_KIND_DEVICE, MiB, POOL_EXCLUSIVE));
  fill(block, 6, MiB);
  OK(pool_detach(block));
  CHECK_EQ(pool_kind_of(block), POOL_KIND_NONE);
  INVALID(pool_free(block));
  check_pool_empties();
  CHECK(holds(block, 6, MiB));
  OK(cu::MemFree(block));

  for (void *carved : {take(KiB), take_on(nullptr, 4 * MiB)}) {
    forget_last_error();
    CHECK_NE(pool_detach(carved), POOL_SUCCESS);
    CHECK_CONTAINS(pool_last_error(), "EXCLUSIVE");
    give(carved);
  }
}

namespace {

constexpr size_t shared_size = 4 * KiB;

struct Shared {
  pool_ipc_handle_t handle;
  int stamp;
};

// The child gets the structure as one letter for each half byte.
void run_reader(const char *reader, const Shared &shared) {
  std::string text;
  for (size_t i = 0; i < 2 * sizeof shared; i++)
    text += static_cast<char>('a' + (reinterpret_cast<const unsigned char *>(&shared)[i / 2] >> i % 2 * 4 & 15));
  synchronize();
  run_case(reader, text.c_str());
}

Shared received() {
  Shared shared = {};
  for (size_t i = 0; i < 2 * sizeof shared; i++)
    reinterpret_cast<unsigned char *>(&shared)[i / 2] |= (arguments[0][i] - 'a') << i % 2 * 4;
  return shared;
}

void *stamped_block(int stamp) {
  void *block = take(shared_size);
  fill(block, stamp, shared_size);
  return block;
}

}  // namespace

CASE(read_through_the_pool, "child") {
  cu::open();
  const Shared shared = received();
  void *blocks[2];
  for (void *&block : blocks) OK(pool_ipc_open(&block, &shared.handle));
  for (void *block : blocks) {
    CHECK(holds(block, shared.stamp, shared_size));
    OK(pool_ipc_close(block));
  }
  INVALID(pool_ipc_close(blocks[0]));
}

CASE(ipc_carries_the_offset, "sim gpu backings") {
  cu::open();
  stamped_block(1);
  Shared shared = {{}, 2};
  OK(pool_ipc_export(&shared.handle, stamped_block(2)));
  CHECK_GE(shared.handle.size, shared_size);
  stamped_block(3);
  run_reader("read_through_the_pool", shared);
}

CASE(ipc_exports_from_inside_stream_ordered_memory, "sim gpu") {
  cu::open();
  take_on(nullptr, 3 * MiB / 2);
  char *block = static_cast<char *>(take_on(nullptr, 9 * MiB)), *part = block + 5 * MiB + 1;
  fill(block, 1, 9 * MiB);
  fill(part, 2, shared_size);
  Shared shared = {{}, 2};
  OK(pool_ipc_export(&shared.handle, part));
  run_reader("read_through_the_pool", shared);
}

CASE(write_through_a_peer, "child") {
  cu::want_two_devices();
  const cu::Context second = cu::open(1), first = cu::open(0);
  const Shared shared = received();
  void *block;
  OK(pool_ipc_open(&block, &shared.handle));
  OK(pool_enable_peer_access(0, 1));
  OK(cu::CtxSetCurrent(second));
  const cu::Stream peer = new_stream();
  slow_fill(block, 1, shared_size, peer);
  OK(cu::CtxSetCurrent(first));
  OK(pool_ipc_close(block));
  OK(cu::StreamQuery(peer));
}

CASE(imported_pages_open_to_a_later_peer_and_wait_for_it, "sim") {
  cu::want_two_devices();
  cu::open();
  Shared shared = {};
  OK(pool_ipc_export(&shared.handle, take_on(nullptr, shared_size)));
  run_reader("write_through_a_peer", shared);
}

CASE(pages_are_shareable_as_far_as_the_device_allows, "sim") {
  constexpr int handle_types = 14, rdma_capable = 15;
  const auto has = [](int attribute, void *block) {
    uint64_t value = 0;
    OK(cu::PointerGetAttribute(&value, attribute, block));
    return value != 0;
  };
  cu::open();
  for (int refusals : {0, 1, 2}) {
    if (refusals) sim::fail("cuMemCreate", 1, POOL_ERROR_NOT_SUPPORTED, refusals);
    void *block = take_on(nullptr, 8 * MiB);
    CHECK_EQ(has(rdma_capable, block), refusals < 1);
    CHECK_EQ(has(handle_types, block), refusals < 2);
    pool_ipc_handle_t handle;
    CHECK_EQ(pool_ipc_export(&handle, block), refusals < 2 ? POOL_SUCCESS : POOL_ERROR_NOT_SUPPORTED);
  }
}

// Another allocator's block may itself lie inside a driver allocation.
CASE(ipc_of_adopted_memory_carries_its_offset, "sim gpu") {
  cu::open();
  void *theirs;
  OK(cu::MemAlloc(&theirs, 4 * MiB + shared_size));
  void *part = static_cast<char *>(theirs) + 4 * MiB;
  fill(theirs, 1, 4 * MiB);
  fill(part, 2, shared_size);
  synchronize();
  OK(pool_adopt(part, shared_size, POOL_KIND_DEVICE, [](void *, void *) {}, nullptr));
  Shared shared = {{}, 2};
  OK(pool_ipc_export(&shared.handle, part));
  run_reader("read_through_the_pool", shared);
  REFUSED(pool_ipc_check(part), POOL_ERROR_NOT_SUPPORTED);
}

CASE(read_through_the_driver, "child") {
  constexpr unsigned lazy_peer_access = 1;
  cu::open();
  const Shared shared = received();
  cu::IpcHandle handle;
  memcpy(&handle, shared.handle.driver_handle, sizeof handle);
  void *base;
  OK(cu::IpcOpenMemHandle(&base, handle, lazy_peer_access));
  CHECK(holds(static_cast<char *>(base) + shared.handle.offset, shared.stamp, shared_size));
  OK(cu::IpcCloseMemHandle(base));
}

CASE(ipc_by_base_and_offset_as_mpi_does, "sim gpu preload") {
  cu::open();
  stamped_block(1);
  void *block = stamped_block(2), *base;
  stamped_block(3);
  size_t size;
  cu::IpcHandle handle;
  OK(cu::MemGetAddressRange(&base, &size, block));
  OK(cu::IpcGetMemHandle(&handle, base));
  Shared shared = {{}, 2};
  memcpy(shared.handle.driver_handle, &handle, sizeof handle);
  shared.handle.offset = uintptr_t(block) - uintptr_t(base);
  run_reader("read_through_the_driver", shared);
}

CASE(ipc_is_never_silently_wrong, "sim gpu") {
  cu::open();
  void *first = take(KiB), *second = take(KiB), *paged = take_on(nullptr, KiB);
  void *inner = query(first).segment == first ? second : first;
  OK(pool_ipc_check(query(inner).segment));
  OK(pool_ipc_check(allocate(request(POOL_KIND_DEVICE, KiB, POOL_EXCLUSIVE))));
  for (void *block : {inner, paged}) {
    REFUSED(pool_ipc_check(block), POOL_ERROR_NOT_SUPPORTED);
    CHECK_CONTAINS(pool_last_error(), "CUDAPOOL_EXCLUSIVE=1");
  }
  pool_ipc_handle_t handle = {};
  void *opened;
  CHECK_NE(pool_ipc_open(&opened, &handle), POOL_SUCCESS);
}
