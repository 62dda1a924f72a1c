// Every C++ header that needs nothing from CUDA. The others are thrust.hpp, resource.hpp and redirect.h.
#pragma once
#include "allocator.hpp"
#include "arena.hpp"
#include "array.hpp"
#include "buffer.hpp"
#include "callbacks.hpp"
#include "control.hpp"
#include "group.hpp"
#include "guards.hpp"
#include "ipc.hpp"
#include "mirrored.hpp"
#include "tensor.hpp"
#include "usage.hpp"
