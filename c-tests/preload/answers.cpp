// Prints the driver's answers to odd and ordinary calls. They must be the same with and without the preload.
#include "calls.hpp"

#define SHOW(value) printf("%s: %lld\n", #value, (long long)(value))

namespace {

void bad_requests() {
  void *block;
  size_t pitch;
  SHOW(cu::MemAlloc(&block, 0));
  SHOW(cu::MemAlloc(nullptr, KiB));
  SHOW(cu::MemAlloc(&block, SIZE_MAX));
  SHOW(cu::MemAlloc(&block, 4096 * GiB));
  SHOW(cu::MemHostAlloc(&block, 0, 0));
  SHOW(cu::MemHostAlloc(&block, KiB, 64));
  SHOW(cu::MemAllocManaged(&block, 0, 1));
  SHOW(cu::MemAllocManaged(&block, KiB, 0));
  SHOW(cu::call("cuMemAllocPitch_v2", &block, &pitch, KiB, KiB, 3u));
  SHOW(cu::call("cuMemAllocPitch_v2", &block, &pitch, size_t{0}, KiB, 4u));
  SHOW(cu::call("cuMemAllocPitch_v2", &block, &pitch, SIZE_MAX / 2, KiB, 4u));
  for (const cu::ArrayDescriptor shape : {cu::ArrayDescriptor{0, 8, format_float, 1},
                                          {8, 8, format_float, 3},
                                          {8, 8, 0x7777, 1},
                                          {GiB, 8, format_float, 1},
                                          {8, 131072, format_float, 1}})
    SHOW(cu::call("cuArrayCreate_v2", &block, &shape));
}

void bad_frees() {
  void *device, *pinned;
  OK(cu::MemAlloc(&device, 4 * KiB));
  OK(cu::MemHostAlloc(&pinned, 4 * KiB, 0));
  SHOW(cu::MemFree(nullptr));
  SHOW(cu::MemFreeHost(nullptr));
  SHOW(cu::MemFree(&device));
  SHOW(cu::MemFree(offset(device, KiB)));
  SHOW(cu::MemFreeHost(device));
  SHOW(cu::MemFree(pinned));
  SHOW(cu::MemFree(device));
  SHOW(cu::MemFree(device));
  SHOW(cu::MemFreeHost(pinned));
  SHOW(cu::MemFreeHost(pinned));
  void *managed;
  OK(cu::MemAllocManaged(&managed, 4 * KiB, 1));
  SHOW(cu::call("cuMemFreeAsync", managed, nullptr));
  SHOW(cu::MemFree(managed));
}

void describe(void *block, size_t size) {
  constexpr int context = 1, memory_type = 2, device_pointer = 3, is_managed = 8, device_ordinal = 9;
  for (int attribute : {memory_type, is_managed, device_ordinal}) {
    unsigned value = 0;
    SHOW(cu::PointerGetAttribute(&value, attribute, offset(block, 1)));
    SHOW(value);
  }
  void *owner = nullptr, *mapped = nullptr, *base = nullptr;
  cu::Context current;
  size_t extent = 0;
  OK(cu::CtxGetCurrent(&current));
  SHOW(cu::PointerGetAttribute(&owner, context, block));
  SHOW(owner == current);
  SHOW(cu::PointerGetAttribute(&mapped, device_pointer, block));
  SHOW(mapped != nullptr);
  SHOW(cu::MemGetAddressRange(&base, &extent, block));
  SHOW(base <= block && offset(block, size) <= offset(base, extent));
}

unsigned reported_flags(size_t size, unsigned flags) {
  void *block;
  OK(cu::MemHostAlloc(&block, size, flags));
  OK(cu::MemHostGetFlags(&flags, block));
  return flags;
}

// Two blocks of each sort are live, so that the pool's second lies inside a segment.
void queries() {
  constexpr size_t size = 8 * KiB;
  void *block;
  for (int round = 0; round < 2; round++) {
    OK(cu::MemAlloc(&block, size));
    describe(block, size);
    OK(cu::MemAllocManaged(&block, size, 1));
    describe(block, size);
    for (unsigned flags : {0u, cu::host_portable, cu::host_device_map, cu::host_write_combined, 7u}) {
      // The driver packs small pinned allocations together, portable or not, and that bit then depends on the
      // neighbours. With unified addresses they are all portable in effect.
      SHOW(reported_flags(size, flags) & ~cu::host_portable);
      SHOW(reported_flags(4 * MiB, flags));
    }
    OK(cu::MemHostAlloc(&block, size, 0));
    describe(block, size);
    SHOW(cu::call("cuMemHostRegister_v2", block, size, 0u));
    SHOW(cu::call("cuMemHostUnregister", block));
    SHOW(cu::MemFreeHost(block));
  }
  block = aligned_alloc(64 * KiB, 64 * KiB);
  SHOW(cu::call("cuMemHostRegister_v2", block, 64 * KiB, 0u));
  SHOW(cu::call("cuMemHostUnregister", block));
  free(block);
}

// The block is cached, so the pool could serve it without the driver.
void allocation_in_a_capture(int mode) {
  void *block;
  cu::Graph graph;
  const cu::Stream stream = new_stream();
  OK(cu::MemAlloc(&block, KiB));
  OK(cu::MemFree(block));
  OK(cu::StreamBeginCapture(stream, mode));
  SHOW(cu::MemAlloc(&block, KiB));
  SHOW(cu::StreamEndCapture(stream, &graph));
}

void missing_context() {
  void *block;
  SHOW(cu::MemAlloc(&block, KiB));
  SHOW(cu::MemHostAlloc(&block, KiB, 0));
  SHOW(cu::MemAllocManaged(&block, KiB, 1));
  unsigned flags;
  int active;
  OK(cu::DevicePrimaryCtxGetState(0, &flags, &active));
  SHOW(active);
}

}  // namespace

CASE(print_answers, "") {
  const cu::Context context = cu::open();
  bad_requests();
  bad_frees();
  queries();
  for (int mode : {cu::capture_global, cu::capture_thread_local, cu::capture_relaxed}) allocation_in_a_capture(mode);
  OK(cu::CtxSetCurrent(nullptr));
  missing_context();
  OK(cu::CtxSetCurrent(context));
  OK(cu::DevicePrimaryCtxReset(0));
  missing_context();
}
