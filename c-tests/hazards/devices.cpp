// Two devices. With one GPU these are skipped.
#include <thread>

#include "support/all.hpp"

namespace {

struct Devices {
  Devices() {
    cu::want_two_devices();
    second = cu::open(1);
    first = cu::open(0);
  }
  cu::Context first, second;
};

void check_current(cu::Context expected) {
  cu::Context current;
  OK(cu::CtxGetCurrent(&current));
  CHECK_EQ(current, expected);
}

// A copy crosses devices without peer access; a kernel does not.
void touch_from_current_device(void *block, size_t size) {
  if (cu::simulated()) OK(sim::launch(nullptr, uintptr_t(block), size, CUDAPOOL_SIM_WRITE));
  check_usable(block, size);
}

}  // namespace

CASE(free_while_another_device_is_current, "sim gpu backings frees preload") {
  const Devices devices;
  const cu::Stream busy = new_stream(), other = new_stream();
  void *block = take(MiB);
  slow_fill(block, 1, MiB, busy);
  OK(cu::CtxSetCurrent(devices.second));
  give(block);
  check_current(devices.second);
  CHECK_EQ(device_stats(0).frees, 1);
  CHECK_EQ(query(take(MiB)).device, 1);

  OK(cu::CtxSetCurrent(devices.first));
  CHECK_EQ(take(MiB), block);
  fill(block, 2, MiB, other);
  synchronize();
  CHECK(holds(block, 2, MiB));
}

CASE(unused_device_gets_no_context, "sim gpu backings preload") {
  cu::want_two_devices();
  cu::open(1);
  give(take(MiB));
  give_pinned(take_pinned(MiB));
  void *left = take(MiB);
  std::thread([=] {
    OK(pool_free(left));
    CHECK_EQ(device_stats(1).frees, 2);
    CHECK_EQ(device_stats(0).held_bytes, 0);
    OK(pool_trim(0, 0));
    OK(pool_trim(1, 0));
    OK(pool_clear());
    CHECK_EQ(device_stats(1).held_bytes, 0);
  }).join();
  unsigned flags;
  int active;
  OK(cu::DevicePrimaryCtxGetState(0, &flags, &active));
  CHECK_EQ(active, 0);
}

CASE(async_calls_use_the_streams_device, "sim gpu backings") {
  const Devices devices;
  const cu::Stream on_first = new_stream();
  OK(cu::CtxSetCurrent(devices.second));
  void *block = take_on(on_first, MiB);
  CHECK_EQ(query(block).device, 0);
  give_on(on_first, block);
  check_current(devices.second);
  CHECK_EQ(device_stats(1).held_bytes, 0);
}

CASE(request_names_its_device, "sim gpu") {
  const Devices devices;
  pool_request_t on_second = request(POOL_KIND_DEVICE, MiB);
  on_second.device = 1;
  CHECK_EQ(query(allocate(on_second)).device, 1);
  check_current(devices.first);
  CHECK_EQ(device_stats(0).allocations, 0);
  CHECK_EQ(device_stats(1).active_bytes, MiB);
}

CASE(each_device_has_its_own_limit, "sim gpu") {
  const Devices devices;
  set_limit(POOL_LIMIT_HELD, 64 * MiB);
  void *block;
  REFUSED(pool_malloc(&block, 128 * MiB), POOL_ERROR_OUT_OF_MEMORY);
  OK(cu::CtxSetCurrent(devices.second));
  OK(pool_malloc(&block, 128 * MiB));
}

CASE(peer_reaches_old_and_new_blocks, "sim gpu backings preload") {
  const Devices devices;
  void *before[] = {take(MiB), take_on(cu::legacy_stream, MiB)};
  OK(cu::CtxSetCurrent(devices.second));
  if (cu::CtxEnablePeerAccess(devices.first, 0) != 0) skip("no peer access");
  if (!preloaded()) OK(pool_enable_peer_access(0, 1));
  OK(cu::CtxSetCurrent(devices.first));
  void *after[] = {take(100 * MiB), take_on(cu::legacy_stream, 100 * MiB)};
  synchronize();

  OK(cu::CtxSetCurrent(devices.second));
  for (void *block : before) touch_from_current_device(block, MiB);
  for (void *block : after) touch_from_current_device(block, 100 * MiB);
}

CASE(free_waits_for_a_peers_work, "sim gpu backings frees preload") {
  const Devices devices;
  void *block = take(MiB), *pinned = take_pinned(MiB);
  OK(cu::CtxSetCurrent(devices.second));
  if (cu::CtxEnablePeerAccess(devices.first, 0) != 0) skip("no peer access");
  if (!preloaded()) {
    OK(pool_context_add(nullptr));
    OK(pool_enable_peer_access(0, 1));
  }
  const cu::Stream peer = new_stream();
  slow_fill(block, 1, MiB, peer);
  OK(cu::CtxSetCurrent(devices.first));
  give(block);
  OK(cu::StreamQuery(peer));
  slow_fill(pinned, 1, MiB, peer);
  give_pinned(pinned);
  OK(cu::StreamQuery(peer));
}

CASE(refused_peer_is_not_granted_later_pages, "sim") {
  const Devices devices;
  take_on(cu::legacy_stream, MiB);
  constexpr int too_many_peers = 711, device_pointer = 3;
  sim::fail("cuMemSetAccess", 1, too_many_peers, 1);
  REFUSED(pool_enable_peer_access(0, 1), too_many_peers);
  void *later = take_on(cu::legacy_stream, 64 * MiB), *mapped;
  OK(cu::CtxSetCurrent(devices.second));
  CHECK_NE(cu::PointerGetAttribute(&mapped, device_pointer, later), 0);
  OK(pool_enable_peer_access(0, 1));
  OK(cu::PointerGetAttribute(&mapped, device_pointer, later));
}
