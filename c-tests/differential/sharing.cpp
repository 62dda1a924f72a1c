#include "sharing.hpp"

#include <cstring>

#include "blocks.hpp"
#include "queries.hpp"

namespace differential {

constexpr unsigned lazy_peer_access = 1;

static void close_once(World &world, Block &block) {
  world.peer.ask({Request::close, block.in_peer});
  block.opens--;
}

void close_in_peer(World &world, Block &block) {
  while (block.opens > 0) close_once(world, block);
}

void export_step(World &world) {
  Block &block = any_block(world);
  const size_t offset = world.dice.one_in(4) ? world.dice.below(block.size) : 0;
  cu::IpcHandle handle{};
  enter(*block.place);
  if (!note(text("export %s+%zu", block.name.c_str(), offset), cu::IpcGetMemHandle(&handle, block.start + offset)))
    return;
  if (block.handle) say(memcmp(&handle, &*block.handle, sizeof handle) ? "  a new handle" : "  the same handle");
  block.handle = handle;
  void *own;
  if (world.dice.one_in(4)) note("open it in the exporter", cu::IpcOpenMemHandle(&own, handle, lazy_peer_access));

  char *opened = world.peer.ask({Request::open, nullptr, 0, 0, handle}).pointer;
  if (!opened) return;
  if (block.opens++) say(opened == block.in_peer ? "  at the same address" : "  at a new address");
  block.in_peer = opened;
  OK(cu::StreamSynchronize(block.place->stream));
  world.peer.ask({Request::inspect, opened, block.size});
}

void shared_use_step(World &world) {
  for (Block &block : world.blocks) {
    if (block.opens == 0 || world.dice.one_in(2)) continue;
    say("  " + block.name);
    enter(*block.place);
    OK(cu::StreamSynchronize(block.place->stream));
    world.peer.ask({Request::write, block.in_peer, block.size, world.new_byte()});
    say("  the exporter finds " + sample(block.start, block.size, block.place->stream));
    if (world.dice.one_in(2)) close_once(world, block);
  }
}

// A block of the peer's, filled and exported. It is no part of the world, and lasts for one step.
static Block offer(World &world, size_t size) {
  const Reply reply = world.peer.ask({Request::allocate, nullptr, size, world.new_byte()});
  Block block;
  block.name = world.new_name("import");
  block.kind = Kind::imported;
  block.size = size;
  block.place = &world.any(world.places);
  block.handle = reply.handle;
  block.in_peer = reply.pointer;
  return block;
}

static void read(const Block &block) {
  say("  " + block.name + " holds " + sample(block.start, block.size, block.place->stream));
}

static bool open(Block &block) {
  void *start;
  enter(*block.place);
  if (!note("open " + block.name + " in " + block.place->name,
            cu::IpcOpenMemHandle(&start, *block.handle, lazy_peer_access)))
    return false;
  if (block.start) say(start == block.start ? "  at the same address" : "  at a new address");
  block.start = static_cast<char *>(start);
  read(block);
  return true;
}

static void close(const Block &block) {
  enter(*block.place);
  note("close " + block.name, cu::IpcCloseMemHandle(block.start));
}

void import_step(World &world) {
  // Two at once, since small ones are neighbours in the exporter.
  Block first = offer(world, world.new_size()), second = offer(world, world.new_size());
  second.place = first.place;
  void *unused;
  enter(*first.place);
  note("open with bad flags", cu::IpcOpenMemHandle(&unused, *first.handle, 2));
  if (open(first) && open(second)) {
    ask_about(world, second, world.dice.below(second.size));
    if (second.size > 1) note("close inside it", cu::IpcCloseMemHandle(second.start + second.size - 1));
    cu::IpcHandle handle;
    note("export it again", cu::IpcGetMemHandle(&handle, second.start));
    if (world.dice.one_in(2) && open(second)) close(second);
    close(first);
    read(second);
    close(second);
    ask_about_freed(world, second);
    close(second);
  }
  for (const Block *block : {&first, &second}) world.peer.ask({Request::free, block->in_peer});
}

// A small block's fate after its free depends on its neighbours, so these steps take a large one.
static size_t large_size(World &world) { return 2 * test::MiB + world.dice.size(23); }

void exporter_frees_step(World &world) {
  Block block = offer(world, large_size(world));
  const bool is_open = world.dice.one_in(2) && open(block);
  world.peer.ask({Request::free, block.in_peer});
  // Only until the exporter allocates again: the driver may then take the old handle for the new block.
  if (!is_open && open(block)) close(block);
  Block next = offer(world, block.size);
  // For the same reason, it may refuse the new handle in a second context.
  next.place = block.place;
  say(memcmp(&*next.handle, &*block.handle, sizeof(cu::IpcHandle)) ? "  a new handle" : "  the same handle");
  if (open(next)) close(next);
  if (is_open) {
    enter(*block.place);
    read(block);
    close(block);
  }
  world.peer.ask({Request::free, next.in_peer});
}

void exporter_exits_step(World &world) {
  Block early = offer(world, large_size(world)), late = offer(world, large_size(world));
  const bool is_open = open(early);
  world.peer.stop();
  for (Block &block : world.blocks) block.opens = 0;
  if (open(late)) close(late);
  if (!is_open) return;
  enter(*early.place);
  read(early);
  close(early);
}

}  // namespace differential
