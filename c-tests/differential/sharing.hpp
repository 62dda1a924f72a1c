// IPC with the peer, in both directions.
#pragma once

#include "world.hpp"

namespace differential {

// Has the peer close the block as often as it has opened it.
void close_in_peer(World &world, Block &block);

void export_step(World &world);
void shared_use_step(World &world);
void import_step(World &world);
void exporter_frees_step(World &world);
void exporter_exits_step(World &world);

}  // namespace differential
