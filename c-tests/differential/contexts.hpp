// The life cycle of primary, created and green contexts.
#pragma once

#include "world.hpp"

namespace differential {

void open_primary(World &world);

void new_context_step(World &world);
void end_context_step(World &world);
void reset_step(World &world);

}  // namespace differential
