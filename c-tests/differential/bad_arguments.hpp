// Calls that the driver refuses, or that do nothing.
#pragma once

#include "world.hpp"

namespace differential {

void bad_allocation_step(World &world);
void bad_free_step(World &world);
void bad_query_step(World &world);

}  // namespace differential
