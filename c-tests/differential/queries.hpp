// Every question that can be asked about a pointer.
#pragma once

#include "world.hpp"

namespace differential {

constexpr int sync_memops = 6;

// Asks in the current context about the byte at `offset` in a live block.
void ask_about(World &world, Block &block, size_t offset);
// Only until the next allocation, which may take the same address.
void ask_about_freed(World &world, Block &block);

void query_step(World &world);
void past_the_end_step(World &world);
void sync_memops_step(World &world);
void register_step(World &world);

}  // namespace differential
