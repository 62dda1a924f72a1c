// All that the random program owns. No choice depends on an address, so a seed makes the same calls on any driver.
#pragma once

#include <list>
#include <optional>
#include <set>

#include "peer.hpp"
#include "support/dice.hpp"
#include "transcript.hpp"

namespace differential {

enum class Kind { device, pitched, stream_ordered, managed, pinned, imported };

// A context, and the stream that carries all of its work.
struct Place {
  std::string name;
  cu::Context context = nullptr;
  cu::GreenContext green = nullptr;
  cu::Stream stream = nullptr;
};

struct MemoryPool {
  std::string name;
  cu::MemoryPool handle = nullptr;
  bool is_exportable = false;
  // The driver goes on counting a block that cuMemFree has freed.
  bool has_exact_figures = true;
};

struct Block {
  std::string name;
  Kind kind = Kind::device;
  char *start = nullptr;
  size_t size = 0;
  // Whose stream orders its uses.
  Place *place = nullptr;
  // For a stream-ordered block: where it came from. That may have been destroyed since.
  MemoryPool pool;
  // From the first query that gave one.
  std::optional<uint64_t> buffer_id;
  std::optional<cu::IpcHandle> handle;
  // For a block of ours: the peer's pointer to it, and how often the peer has opened it.
  char *in_peer = nullptr;
  int opens = 0;

  bool is_exportable() const { return kind == Kind::device || kind == Kind::pitched; }
};

struct Array {
  std::string name;
  cu::Array handle;
  Place *place;
};

struct World {
  explicit World(uint32_t seed) : dice(seed) {}

  Place &primary() { return places.front(); }
  std::string new_name(const char *prefix) { return text("%s%u", prefix, ++names); }
  int new_byte() { return 1 + dice.below(255); }
  // Random sizes, and those at which a driver or a pool may change its ways.
  size_t new_size();

  template <class Item>
  Item &any(std::list<Item> &items) {
    return *std::next(items.begin(), dice.below(items.size()));
  }

  test::Dice dice;
  unsigned names = 0;
  std::list<Place> places;
  std::list<Block> blocks;
  std::list<Array> arrays;
  // The default one comes first.
  std::list<MemoryPool> pools;
  std::set<uint64_t> buffer_ids;
  Peer peer;
};

// Makes the place's context current.
void enter(const Place &place);
// Makes the block's context current, or another, or none, and returns its name.
std::string enter_any(World &world, const Block &block);

}  // namespace differential
