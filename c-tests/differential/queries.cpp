#include "queries.hpp"

#include <cstring>

#include "blocks.hpp"

namespace differential {
namespace {

// How an attribute's value is put into words that are the same in every run.
enum class Form { number, context, address, buffer_id, mapping_size, mapping_start, pool, presence };

struct Attribute {
  int number;
  const char *name;
  Form form;
};

// CUpointer_attribute, but for the peer-to-peer tokens, since asking for those changes the block.
constexpr Attribute attributes[] = {
    {1, "context", Form::context},
    {2, "type", Form::number},
    {3, "device_pointer", Form::address},
    {4, "host_pointer", Form::address},
    {sync_memops, "sync_memops", Form::number},
    {7, "buffer_id", Form::buffer_id},
    {8, "managed", Form::number},
    {9, "ordinal", Form::number},
    {10, "legacy_ipc", Form::number},
    {11, "range_start", Form::address},
    {12, "range_size", Form::number},
    {13, "mapped", Form::number},
    {14, "handle_types", Form::number},
    {15, "rdma", Form::number},
    {16, "access", Form::number},
    {17, "memory_pool", Form::pool},
    {18, "mapping_size", Form::mapping_size},
    {19, "mapping_start", Form::mapping_start},
    {20, "block_id", Form::presence},
    {21, "decompress", Form::number},
};
constexpr size_t attribute_count = std::size(attributes);

// Room for an answer, filled with a pattern that shows how much of it the driver writes.
struct Answer {
  static constexpr unsigned char filler = 0xEE;
  alignas(8) unsigned char bytes[16];

  Answer() { memset(bytes, filler, sizeof bytes); }

  size_t width() const {
    size_t width = sizeof bytes;
    while (width > 0 && bytes[width - 1] == filler) width--;
    return width;
  }

  uint64_t value() const {
    uint64_t value = 0;
    memcpy(&value, bytes, std::min(width(), sizeof value));
    return value;
  }
};

std::string judge_buffer_id(World &world, Block &block, uint64_t id) {
  if (block.buffer_id) return id == *block.buffer_id ? "own" : "changed";
  block.buffer_id = id;
  return world.buffer_ids.insert(id).second ? "own" : "another block's";
}

std::string in_words(World &world, Block &block, Form form, uint64_t value) {
  const char *address = reinterpret_cast<const char *>(value);
  if (value == 0) return "0";
  switch (form) {
    case Form::context:
      for (const Place &place : world.places)
        if (reinterpret_cast<uintptr_t>(place.context) == value) return place.name;
      return "unknown";
    case Form::address:
      return relative(address, block.start);
    case Form::buffer_id:
      return judge_buffer_id(world, block, value);
    case Form::mapping_size:
      return value >= block.size ? "enough" : "short";
    case Form::mapping_start:
      return address <= block.start ? "before" : "inside";
    case Form::pool:
      return value == reinterpret_cast<uintptr_t>(block.pool.handle) ? "own" : "another";
    case Form::presence:
      return "some";
    default:
      return std::to_string(value);
  }
}

// A line for each attribute would bury the rest, so they share one: name=value/width.
std::string describe(World &world, Block &block, const Attribute &attribute, int status, const Answer &answer) {
  if (status) return text(" %s=error%d", attribute.name, status);
  if (answer.width() == 0) return text(" %s=unwritten", attribute.name);
  const std::string value = in_words(world, block, attribute.form, answer.value());
  return text(" %s=%s/%zu", attribute.name, value.c_str(), answer.width());
}

void ask_each_attribute(World &world, Block &block, char *pointer) {
  std::string line = "  cuPointerGetAttribute:";
  for (const Attribute &attribute : attributes) {
    Answer answer;
    const int status = cu::PointerGetAttribute(answer.bytes, attribute.number, pointer);
    line += describe(world, block, attribute, status, answer);
  }
  say(line);
}

void ask_all_attributes(World &world, Block &block, char *pointer) {
  int numbers[attribute_count];
  Answer answers[attribute_count];
  void *outs[attribute_count];
  for (size_t i = 0; i < attribute_count; i++) numbers[i] = attributes[i].number, outs[i] = answers[i].bytes;
  const int status = cu::PointerGetAttributes(attribute_count, numbers, outs, pointer);
  std::string line = text("  cuPointerGetAttributes: %d", status);
  for (size_t i = 0; i < attribute_count && !status; i++) line += describe(world, block, attributes[i], 0, answers[i]);
  say(line);
}

void ask_the_rest(const Block &block, char *pointer) {
  void *address;
  size_t size;
  if (note("cuMemGetAddressRange", cu::MemGetAddressRange(&address, &size, pointer)))
    say(text("    %s, %zu bytes", relative(address, block.start).c_str(), size));
  unsigned flags;
  // A small block reports the portable bit of whichever neighbour came first.
  const unsigned reliable_flags = block.size < 2 * test::MiB ? ~1u : ~0u;
  if (note("cuMemHostGetFlags", cu::MemHostGetFlags(&flags, pointer))) say(text("    %u", flags & reliable_flags));
  if (note("cuMemHostGetDevicePointer", cu::MemHostGetDevicePointer(&address, pointer, 0)))
    say("    " + relative(address, block.start));
  unsigned long long chunk;
  note("cuMemRetainAllocationHandle", cu::MemRetainAllocationHandle(&chunk, pointer));
}

}  // namespace

void ask_about(World &world, Block &block, size_t offset) {
  ask_each_attribute(world, block, block.start + offset);
  ask_all_attributes(world, block, block.start + offset);
  ask_the_rest(block, block.start + offset);
}

void ask_about_freed(World &world, Block &block) {
  say("  what was " + block.name);
  ask_about(world, block, world.dice.one_in(2) ? 0 : block.size - 1);
  const unsigned on = 1;
  cu::IpcHandle handle;
  note("cuPointerSetAttribute", cu::PointerSetAttribute(&on, sync_memops, block.start));
  note("cuIpcGetMemHandle", cu::IpcGetMemHandle(&handle, block.start));
}

void query_step(World &world) {
  Block &block = any_block(world);
  const size_t offsets[] = {0, world.dice.below(block.size), block.size - 1};
  const size_t offset = world.dice.pick(offsets);
  say(text("  %s%+td in %s", block.name.c_str(), ptrdiff_t(offset), enter_any(world, block).c_str()));
  ask_about(world, block, offset);
}

void past_the_end_step(World &world) {
  Block &block = any_block(world);
  enter(*block.place);
  say("  the byte after " + block.name);
  // No block can start in another's padding.
  if (block.size % 512 != 0) return ask_about(world, block, block.size);
  void *start = nullptr;
  size_t size;
  const bool is_inside = cu::MemGetAddressRange(&start, &size, block.start + block.size) == 0 && start == block.start;
  say(is_inside ? "  is part of it" : "  is no part of it");
}

void sync_memops_step(World &world) {
  Block &block = any_block(world);
  const unsigned value = world.dice.below(2);
  const size_t offset = world.dice.below(block.size);
  const std::string place = enter_any(world, block);
  note(text("set SYNC_MEMOPS of %s to %u in %s", block.name.c_str(), value, place.c_str()),
       cu::PointerSetAttribute(&value, sync_memops, block.start + offset));
  // This sets it too.
  constexpr int peer_tokens = 5;
  if (world.dice.one_in(4)) NOTE(cu::PointerGetAttribute(Answer().bytes, peer_tokens, block.start));
  // No other block may change with it.
  std::string line = "  now set:";
  for (const Block &other : world.blocks) {
    unsigned is_set = 0;
    if (cu::PointerGetAttribute(&is_set, sync_memops, other.start) == 0 && is_set) line += " " + other.name;
  }
  say(line);
}

void register_step(World &world) {
  const Block &block = any_block(world);
  enter(*block.place);
  note("cuMemHostRegister of " + block.name, cu::MemHostRegister(block.start, block.size, 0));
  note("cuMemHostUnregister", cu::MemHostUnregister(block.start));
}

}  // namespace differential
