#include "world.hpp"

namespace differential {

size_t World::new_size() {
  using test::KiB, test::MiB;
  constexpr size_t edges[] = {1, 512, 4 * KiB, 64 * KiB, MiB, MiB + 1, 2 * MiB - 1, 2 * MiB, 2 * MiB + 1, 3000000};
  return dice.one_in(3) ? dice.pick(edges) : dice.size(24);
}

void enter(const Place &place) { OK(cu::CtxSetCurrent(place.context)); }

std::string enter_any(World &world, const Block &block) {
  static const Place nowhere{"no context"};
  const Place &place = world.dice.one_in(8) ? nowhere : world.dice.one_in(4) ? world.any(world.places) : *block.place;
  enter(place);
  return place.name;
}

}  // namespace differential
