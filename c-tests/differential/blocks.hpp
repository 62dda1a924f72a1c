// Allocating, using and freeing memory.
#pragma once

#include "world.hpp"

namespace differential {

// Allocates and fills a block, and leaves its place's context current.
Block &allocate(World &world, Place &place, Kind kind, size_t size);
// A live block, or a new one if there is none.
Block &any_block(World &world);
// Queues a memset of the whole block, and does not wait for it.
void write(World &world, Block &block);
// The synchronous free that suits the block's kind.
int free_call(const Block &block);
// Frees the block, and asks about the pointer that is left.
void release(World &world, Block &block);
// Drops a block that is no longer allocated from the world.
void forget(World &world, Block &block);

void allocate_step(World &world);
void free_step(World &world);
void write_step(World &world);
void read_step(World &world);
void array_step(World &world);
void host_function_step(World &world);

}  // namespace differential
