#include "contexts.hpp"

#include <vector>

#include "blocks.hpp"
#include "queries.hpp"
#include "sharing.hpp"

namespace differential {

constexpr size_t most_places = 4;

void open_primary(World &world) { world.places.push_front({"primary", cu::open(), nullptr, test::new_stream()}); }

static bool has_green_contexts() {
  int version;
  OK(cu::DriverGetVersion(&version));
  return version >= 12040;
}

void new_context_step(World &world) {
  if (world.places.size() >= most_places) end_context_step(world);
  Place place;
  if (world.dice.one_in(2) && has_green_contexts()) {
    place.name = world.new_name("green");
    place.green = cu::new_green_context();
    OK(cu::CtxFromGreenCtx(&place.context, place.green));
  } else {
    place.name = world.new_name("created");
    OK(cu::CtxSetCurrent(nullptr));
    OK(cu::CtxCreate(&place.context, 0, 0));
  }
  enter(place);
  place.stream = test::new_stream();
  say("  " + place.name);
  world.places.push_back(place);
}

static std::vector<Block *> blocks_of(World &world, const Place &place) {
  std::vector<Block *> blocks;
  for (Block &block : world.blocks)
    if (block.place == &place) blocks.push_back(&block);
  return blocks;
}

// Does what a correct program must before a context ends. The blocks and the arrays are left allocated.
static void wind_down(World &world, Place &place) {
  for (Block *block : blocks_of(world, place)) close_in_peer(world, *block);
  enter(place);
  OK(cu::StreamSynchronize(place.stream));
  OK(cu::StreamDestroy(place.stream));
  OK(cu::CtxSetCurrent(nullptr));
}

// Call it before anything else can take the addresses that the context has left.
static void lose_memory(World &world, Place &place) {
  for (Block *block : blocks_of(world, place)) {
    if (block->kind == Kind::stream_ordered) {
      // It belongs to the device.
      block->place = &world.primary();
      continue;
    }
    // Pages outlive their context.
    if (!block->is_exportable() || !getenv("CUDAPOOL_TEST_PAGES")) ask_about_freed(world, *block);
    forget(world, *block);
  }
  world.arrays.remove_if([&](const Array &array) { return array.place == &place; });
}

static void end_place(World &world, Place &place) {
  wind_down(world, place);
  enter(world.primary());
  if (place.green) {
    note("destroy " + place.name, cu::GreenCtxDestroy(place.green));
    // Its memory is the primary context's.
    for (Block *block : blocks_of(world, place)) block->place = &world.primary();
    for (Array &array : world.arrays)
      if (array.place == &place) array.place = &world.primary();
  } else {
    note("destroy " + place.name, cu::CtxDestroy(place.context));
    lose_memory(world, place);
  }
  world.places.remove_if([&](const Place &other) { return &other == &place; });
}

void end_context_step(World &world) {
  if (world.places.size() > 1)
    end_place(world, *std::next(world.places.begin(), 1 + world.dice.below(world.places.size() - 1)));
}

void reset_step(World &world) {
  for (auto next = world.places.begin(); next != world.places.end();)
    if (Place &place = *next++; place.green) end_place(world, place);
  Place &primary = world.primary();
  wind_down(world, primary);
  if (world.dice.one_in(2)) NOTE(cu::DevicePrimaryCtxReset(0));
  // The only reference, so this ends the context if the reset has not.
  NOTE(cu::DevicePrimaryCtxRelease(0));
  lose_memory(world, primary);
  primary.context = cu::open();
  primary.stream = test::new_stream();
}

}  // namespace differential
