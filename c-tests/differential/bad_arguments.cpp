#include "bad_arguments.hpp"

#include "blocks.hpp"
#include "queries.hpp"

namespace differential {

void bad_allocation_step(World &world) {
  const Place &place = world.any(world.places);
  void *out;
  size_t pitch;
  cu::Array array;
  const cu::ArrayDescriptor no_width{0, 16, 1, 1}, square{16, 16, 1, 1};
  enter(place);
  NOTE(cu::MemAlloc(&out, 0));
  NOTE(cu::MemAlloc(&out, SIZE_MAX));
  NOTE(cu::MemAlloc(nullptr, 64));
  NOTE(cu::MemAllocPitch(&out, &pitch, 0, 4, 4));
  NOTE(cu::MemAllocPitch(&out, &pitch, 64, 0, 4));
  NOTE(cu::MemAllocPitch(&out, &pitch, 64, 4, 3));
  NOTE(cu::MemAllocPitch(&out, nullptr, 64, 4, 4));
  NOTE(cu::MemAllocManaged(&out, 0, 1));
  NOTE(cu::MemAllocManaged(&out, 64, 0));
  NOTE(cu::MemAllocManaged(&out, 64, 4));
  NOTE(cu::MemAllocManaged(nullptr, 64, 1));
  NOTE(cu::MemHostAlloc(&out, 0, 0));
  NOTE(cu::MemHostAlloc(&out, 64, 0x100));
  NOTE(cu::MemHostAlloc(nullptr, 64, 0));
  NOTE(cu::MemAllocAsync(&out, 0, place.stream));
  NOTE(cu::ArrayCreate(&array, &no_width));
  NOTE(cu::ArrayCreate(&array, nullptr));
  NOTE(cu::CtxSetCurrent(nullptr));
  NOTE(cu::MemAlloc(&out, 64));
  NOTE(cu::MemAllocManaged(&out, 64, 1));
  NOTE(cu::MemHostAlloc(&out, 64, 0));
  NOTE(cu::ArrayCreate(&array, &square));
}

void bad_free_step(World &world) {
  const Block &block = any_block(world);
  const cu::Stream stream = block.place->stream;
  char on_the_stack;
  say("  " + block.name);
  enter(*block.place);
  NOTE(cu::MemFree(nullptr));
  NOTE(cu::MemFreeHost(nullptr));
  NOTE(cu::MemFreeAsync(nullptr, stream));
  NOTE(cu::MemFree(&on_the_stack));
  NOTE(cu::MemFreeHost(&on_the_stack));
  NOTE(cu::MemFreeAsync(&on_the_stack, stream));
  NOTE(cu::IpcCloseMemHandle(&on_the_stack));
  if (block.kind == Kind::managed || block.kind == Kind::pinned) NOTE(cu::MemFreeAsync(block.start, stream));
  if (block.is_exportable()) NOTE(cu::MemFreeHost(block.start));
  if (block.size == 1) return;
  char *inside = block.start + 1 + world.dice.below(block.size - 1);
  NOTE(cu::MemFree(inside));
  NOTE(cu::MemFreeHost(inside));
  NOTE(cu::MemFreeAsync(inside, stream));
}

void bad_query_step(World &world) {
  constexpr int memory_type = 2, unknown = 999;
  const Block &block = any_block(world);
  uint64_t value = 1;
  void *out = &value;
  say("  " + block.name);
  enter(*block.place);
  NOTE(cu::PointerGetAttribute(&value, unknown, block.start));
  NOTE(cu::PointerGetAttribute(nullptr, memory_type, block.start));
  NOTE(cu::PointerGetAttributes(1, &unknown, &out, block.start));
  NOTE(cu::PointerGetAttributes(0, &memory_type, &out, block.start));
  NOTE(cu::PointerGetAttributes(1, nullptr, &out, block.start));
  NOTE(cu::PointerSetAttribute(&value, memory_type, block.start));
  NOTE(cu::PointerSetAttribute(nullptr, sync_memops, block.start));
  NOTE(cu::MemGetAddressRange(nullptr, nullptr, block.start));
  NOTE(cu::MemHostGetFlags(nullptr, block.start));
  NOTE(cu::MemHostGetDevicePointer(&out, block.start, 1));
  NOTE(cu::IpcGetMemHandle(nullptr, block.start));
  NOTE(cu::IpcOpenMemHandle(&out, cu::IpcHandle{}, 1));

  char bytes[8];
  Block ordinary;
  ordinary.start = bytes;
  ordinary.size = sizeof bytes;
  say("  ordinary host memory");
  ask_about(world, ordinary, 0);
}

}  // namespace differential
