// What most test files need.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "heap.hpp"
#include "pool.hpp"
#include "sim.hpp"
#include "work.hpp"

using namespace heap;
using namespace test;
