#include "blocks.hpp"

#include <cudapool.h>

#include "memory_pools.hpp"
#include "queries.hpp"
#include "sharing.hpp"

namespace differential {

constexpr size_t most_blocks = 24;

// What a program may count on: 512 bytes, and a page for a large block that is not stream-ordered.
static size_t expected_alignment(const Block &block) {
  return block.size >= 2 * test::MiB && block.kind != Kind::stream_ordered ? 2 * test::MiB : 512;
}

// Returns the call's name with its arguments.
static std::string allocate_call(World &world, Block &block) {
  void **out = reinterpret_cast<void **>(&block.start);
  if (block.kind == Kind::pitched) {
    const size_t height = 1 + world.dice.below(9), width = 1 + block.size / height;
    size_t pitch;
    OK(cu::MemAllocPitch(out, &pitch, width, height, 4u << world.dice.below(3)));
    block.size = pitch * height;
    return text("cuMemAllocPitch of %zu x %zu", width, height);
  }
  if (block.kind == Kind::pinned) {
    const unsigned flags = world.dice.below(8);
    OK(cu::MemHostAlloc(out, block.size, flags));
    return text("cuMemHostAlloc with flags %u", flags);
  }
  if (block.kind == Kind::managed) {
    const unsigned flags = 1 + world.dice.one_in(4);
    OK(cu::MemAllocManaged(out, block.size, flags));
    return text("cuMemAllocManaged with flags %u", flags);
  }
  if (block.kind == Kind::stream_ordered) return allocate_from_a_pool(world, block);
  // With CUDAPOOL_TEST_SPILL, the device seems full to a third of these.
  const bool spills = getenv("CUDAPOOL_TEST_SPILL") && block.size % 3 == 0;
  if (spills) OK(pool_set_option("LIMIT", "2M"));
  OK(cu::MemAlloc(out, block.size));
  if (spills) OK(pool_set_option("LIMIT", "none"));
  return "cuMemAlloc";
}

Block &allocate(World &world, Place &place, Kind kind, size_t size) {
  Block &block = world.blocks.emplace_back();
  block.name = world.new_name("block");
  block.kind = kind;
  block.size = size;
  block.place = &place;
  enter(place);
  const std::string call = allocate_call(world, block);
  // Equal transcripts would prove nothing if the preload let the calls through.
  if (getenv("CUDAPOOL_TEST_PRELOAD") && kind != Kind::stream_ordered)
    CHECK_NE(pool_kind_of(block.start), POOL_KIND_NONE);
  const size_t alignment = expected_alignment(block);
  say(text("  %s = %s in %s: %zu bytes, %saligned to %zu", block.name.c_str(), call.c_str(), place.name.c_str(),
           block.size, reinterpret_cast<uintptr_t>(block.start) % alignment ? "not " : "", alignment));
  write(world, block);
  return block;
}

static Block &allocate_any(World &world) {
  constexpr Kind kinds[] = {Kind::device, Kind::device, Kind::device,  Kind::pitched,
                            Kind::pinned, Kind::pinned, Kind::managed, Kind::stream_ordered};
  Place &place = world.any(world.places);
  const Kind kind = world.dice.pick(kinds);
  return allocate(world, place, kind, world.new_size());
}

Block &any_block(World &world) { return world.blocks.empty() ? allocate_any(world) : world.any(world.blocks); }

void write(World &world, Block &block) {
  const int value = world.new_byte();
  enter(*block.place);
  note(text("set %s to %d", block.name.c_str(), value),
       cu::MemsetD8Async(block.start, value, block.size, block.place->stream));
}

int free_call(const Block &block) {
  return block.kind == Kind::pinned ? cu::MemFreeHost(block.start) : cu::MemFree(block.start);
}

void forget(World &world, Block &block) {
  world.blocks.remove_if([&](const Block &other) { return &other == &block; });
}

void release(World &world, Block &block) {
  close_in_peer(world, block);
  enter(*block.place);
  if (block.kind == Kind::stream_ordered && world.dice.one_in(4) && prepare_plain_free(world, block)) {
    // This free waits for nothing.
    OK(cu::StreamSynchronize(block.place->stream));
    note("cuMemFree of " + block.name, cu::MemFree(block.start));
    return forget(world, block);
  }
  if (block.kind == Kind::stream_ordered || (block.is_exportable() && world.dice.one_in(4))) {
    // The driver may go on describing the block for as long as it likes, so nothing more is asked.
    note("cuMemFreeAsync of " + block.name, cu::MemFreeAsync(block.start, block.place->stream));
    return forget(world, block);
  }
  const std::string place = enter_any(world, block);
  note("free " + block.name + " in " + place, free_call(block));
  if (world.dice.one_in(2)) ask_about_freed(world, block);
  if (world.dice.one_in(4)) note("free it again", free_call(block));
  forget(world, block);
}

void allocate_step(World &world) {
  if (world.blocks.size() >= most_blocks) free_step(world);
  allocate_any(world);
}

void free_step(World &world) { release(world, any_block(world)); }

void write_step(World &world) { write(world, any_block(world)); }

void read_step(World &world) {
  const Block &block = any_block(world);
  enter(*block.place);
  say("  " + block.name + " holds " + sample(block.start, block.size, block.place->stream));
  if (block.kind == Kind::pinned || block.kind == Kind::managed)
    say(text("  the host finds %d", static_cast<unsigned char>(block.start[block.size - 1])));
}

void array_step(World &world) {
  if (!world.arrays.empty() && world.dice.one_in(2)) {
    const Array &array = world.arrays.front();
    enter(*array.place);
    note("cuArrayDestroy of " + array.name, cu::ArrayDestroy(array.handle));
    return world.arrays.pop_front();
  }
  // Few shapes, so that a pool has some to reuse. A height of 0 makes a 1D array, and 3 channels are an error.
  constexpr size_t heights[] = {0, 16, 16, 300};
  constexpr unsigned byte = 0x01, half = 0x10, single = 0x20, formats[] = {byte, half, single};
  const cu::ArrayDescriptor wanted{64, world.dice.pick(heights), world.dice.pick(formats),
                                   unsigned(1 + world.dice.below(4))};
  Array array{world.new_name("array"), nullptr, &world.any(world.places)};
  enter(*array.place);
  if (!note(text("%s = cuArrayCreate in %s", array.name.c_str(), array.place->name.c_str()),
            cu::ArrayCreate(&array.handle, &wanted)))
    return;
  cu::ArrayDescriptor found{};
  NOTE(cu::ArrayGetDescriptor(&found, array.handle));
  say(text("  %zu x %zu, format %u, %u channels", found.width, found.height, found.format, found.channels));
  world.arrays.push_back(array);
}

void host_function_step(World &world) {
  struct Attempt {
    Block &block;
    int status;
  } attempt{allocate_any(world), -1};
  const cu::Stream stream = attempt.block.place->stream;
  const auto try_free = [](void *data) {
    Attempt &attempt = *static_cast<Attempt *>(data);
    attempt.status = free_call(attempt.block);
  };
  OK(cu::LaunchHostFunc(stream, try_free, &attempt));
  OK(cu::StreamSynchronize(stream));
  if (note("free it in a host function", attempt.status)) forget(world, attempt.block);
}

}  // namespace differential
