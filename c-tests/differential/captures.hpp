// Allocating and freeing while a graph is being captured.
#pragma once

#include "world.hpp"

namespace differential {

void capture_step(World &world);

}  // namespace differential
