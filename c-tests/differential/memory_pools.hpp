// The driver's memory pools, and their figures.
#pragma once

#include "world.hpp"

namespace differential {

void open_default_pool(World &world);
// Allocates a stream-ordered block from some pool, and returns the call's name with its arguments.
std::string allocate_from_a_pool(World &world, Block &block);
// Whether cuMemFree may free it. For a stream-ordered block that spoils its pool's figures, so the default pool is
// spared.
bool prepare_plain_free(World &world, const Block &block);

void new_pool_step(World &world);
void destroy_pool_step(World &world);
void choose_pool_step(World &world);
void pool_figures_step(World &world);
void change_pool_step(World &world);
void fresh_pool_step(World &world);
void bad_pool_call_step(World &world);

}  // namespace differential
