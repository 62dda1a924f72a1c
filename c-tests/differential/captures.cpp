#include "captures.hpp"

#include <thread>

#include "blocks.hpp"
#include "memory_pools.hpp"
#include "queries.hpp"

namespace differential {

// What a capture on `captured` may forbid. `spare` is another stream of the victim's context.
struct Intrusion {
  Block &victim;
  cu::Stream captured, spare;
  // For the caller to free, once the capture has ended.
  void *device = nullptr, *ordered = nullptr, *pinned = nullptr;
};

static void intrude(World &world, Intrusion &intrusion) {
  auto &[victim, captured, spare, device, ordered, pinned] = intrusion;
  const size_t size = world.new_size();
  const unsigned on = 1;
  void *unused;
  const bool is_on_device = victim.kind == Kind::device || victim.kind == Kind::stream_ordered;
  bool is_freed = false;
  enter(*victim.place);
  switch (world.dice.below(13)) {
    case 0:
    case 1:
      if (!NOTE(cu::MemAlloc(&device, size))) device = nullptr;
      break;
    case 2:
      if (!NOTE(cu::MemHostAlloc(&pinned, size, 0))) pinned = nullptr;
      break;
    case 3:
      if (!NOTE(cu::MemAllocAsync(&ordered, size, spare))) ordered = nullptr;
      break;
    case 4:
      world.dice.one_in(2) ? NOTE(cu::MemFree(nullptr)) : NOTE(cu::MemFreeHost(nullptr));
      break;
    case 5:
      NOTE(cu::PointerSetAttribute(&on, sync_memops, victim.start));
      break;
    case 6:
      NOTE(cu::MemGetAddressRange(&unused, nullptr, victim.start));
      NOTE(cu::IpcGetMemHandle(&victim.handle.emplace(), victim.start));
      break;
    case 7:
      if (is_on_device) is_freed = NOTE(cu::MemFreeAsync(victim.start, captured));
      break;
    case 8:
      if (is_on_device) is_freed = NOTE(cu::MemFreeAsync(victim.start, spare));
      break;
    case 9: {
      uint64_t bytes;
      NOTE(cu::MemPoolGetAttribute(world.pools.front().handle, cu::used, &bytes));
      break;
    }
    default:
      if (prepare_plain_free(world, victim)) is_freed = note("free " + victim.name, free_call(victim));
  }
  if (is_freed) forget(world, victim);
}

static void launch(cu::Graph graph, cu::Stream stream) {
  cu::GraphExec executable;
  OK(cu::GraphInstantiateWithFlags(&executable, graph, 0));
  NOTE(cu::GraphLaunch(executable, stream));
  OK(cu::StreamSynchronize(stream));
  OK(cu::GraphExecDestroy(executable));
  OK(cu::GraphDestroy(graph));
}

void capture_step(World &world) {
  constexpr Kind kinds[] = {Kind::device, Kind::device, Kind::pinned, Kind::managed, Kind::stream_ordered};
  Place &place = world.any(world.places), &elsewhere = world.any(world.places);
  const Kind kind = world.dice.pick(kinds);
  Block &victim = allocate(world, elsewhere, kind, world.new_size());
  // It may be freed on a stream other than the one that filled it.
  OK(cu::StreamSynchronize(elsewhere.stream));
  Intrusion intrusion{victim, place.stream, test::new_stream()};
  Block &target = allocate(world, place, Kind::device, world.new_size());
  const int mode = world.dice.below(3);
  const bool is_on_this_thread = world.dice.one_in(2);
  say(text("  capture in mode %d; calls follow on %s thread", mode, is_on_this_thread ? "this" : "another"));

  OK(cu::StreamBeginCapture(place.stream, mode));
  write(world, target);
  if (is_on_this_thread)
    intrude(world, intrusion);
  else
    std::thread([&] { intrude(world, intrusion); }).join();
  enter(place);
  cu::Graph graph;
  if (NOTE(cu::StreamEndCapture(place.stream, &graph))) launch(graph, place.stream);
  say("  " + target.name + " holds " + sample(target.start, target.size, place.stream));
  OK(cu::MemFreeAsync(intrusion.ordered, intrusion.spare));
  OK(cu::StreamSynchronize(intrusion.spare));
  OK(cu::StreamDestroy(intrusion.spare));
  OK(cu::MemFree(intrusion.device));
  OK(cu::MemFreeHost(intrusion.pinned));
  release(world, target);
}

}  // namespace differential
