// Contexts that come and go behind the pool's back.
#include "calls.hpp"

namespace {

template <class End>
void check_forgotten_after(const char *call, End end) {
  fprintf(stderr, "%s\n", call);
  void *live = take(MiB), *cached = take(4 * MiB), *pinned = take_pinned(KiB);
  check_usable(live, MiB);
  give(cached);
  give_pinned(pinned);
  OK(end());
  for (void *block : {live, cached, pinned}) CHECK_EQ(pool_kind_of(block), POOL_KIND_NONE);
  CHECK_EQ(device_stats(0).held_bytes, 0);
}

}  // namespace

CASE(preload_follows_every_way_of_ending_a_context, "sim gpu") {
  // Releases come first, while there is only one reference to drop.
  for (const char *call : {"cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxReset_v2",
                           "cuDevicePrimaryCtxReset"}) {
    cu::open();
    check_forgotten_after(call, [=] { return cu::call(call, 0); });
  }
  for (const char *call : {"cuCtxDestroy_v2", "cuCtxDestroy"}) {
    cu::Context context;
    OK(cu::CtxCreate(&context, 0, 0));
    check_forgotten_after(call, [=] { return cu::call(call, context); });
  }
}

CASE(preload_keeps_blocks_over_a_release_that_is_not_the_last, "sim gpu") {
  cu::open();
  cu::open();
  void *block = take(KiB);
  fill(block, 7, KiB);
  OK(cu::call("cuDevicePrimaryCtxRelease_v2", 0));
  CHECK(holds(block, 7, KiB));
  give(block);
  CHECK_EQ(device_stats().frees, 1);
}

CASE(preload_waits_for_a_context_that_never_allocated, "sim gpu") {
  const cu::Context first = cu::open();
  void *block;
  OK(cu::MemHostAlloc(&block, KiB, cu::host_portable));
  CHECK_EQ(pool_kind_of(block), POOL_KIND_PINNED);

  cu::Context second;
  OK(cu::CtxCreate(&second, 0, 0));
  const cu::Stream stream = new_stream();
  OK(cu::LaunchHostFunc(stream, [](void *) { sleep_ms(200); }, nullptr));
  OK(cu::CtxSetCurrent(first));
  give_pinned(block);
  OK(cu::CtxSetCurrent(second));
  OK(cu::StreamQuery(stream));
}
