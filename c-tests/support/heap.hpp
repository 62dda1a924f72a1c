// The allocator under test: the pool's own calls, or with CUDAPOOL_TEST_PRELOAD=1 the driver's, which
// the preload must then be seen to intercept.
#pragma once

#include "driver.hpp"

namespace heap {

bool preloaded();

int try_take(void **block, size_t size);
int try_give(void *block);

// These end the test if the call fails.
void *take(size_t size);
void give(void *block);
// Under the preload this is take() during a capture, or with segments, since the driver would serve those.
void *take_on(cu::Stream stream, size_t size);
void give_on(cu::Stream stream, void *block);
void *take_pinned(size_t size);
void give_pinned(void *block);
void *take_managed(size_t size);

// The pool records an event for each of a stream's first frees and stops later: this gets past that point.
void age(cu::Stream stream);

// Runs a scenario on a young and an aged stream, with a block that thread caches keep and one that they
// do not, each time from an empty cache.
void on_each_path(void (*scenario)(cu::Stream stream, size_t size));

}  // namespace heap
