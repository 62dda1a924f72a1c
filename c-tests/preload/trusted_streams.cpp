// Under the preload the pool asks the driver nothing about a stream that it knows, until something may have changed it.
#include <functional>

#include "calls.hpp"
#include "support/graph.hpp"
#include "support/memory_pools.hpp"

namespace {

constexpr size_t size = 64 * KiB;

// The two ways to a stream-ordered block.
struct Calls {
  void *(*take)(cu::Stream);
  void (*give)(cu::Stream, void *);

  void pair(cu::Stream stream) const { give(stream, take(stream)); }
  // A young stream records an event at each free.
  cu::Stream warm(cu::Stream stream) const {
    for (int round = 0; round < 1000; round++) pair(stream);
    return stream;
  }
};

const Calls librarys{[](cu::Stream stream) {
                       void *block;
                       OK(pool_malloc_async(&block, size, stream));
                       return block;
                     },
                     [](cu::Stream stream, void *block) { OK(pool_free_async(block, stream)); }};
const Calls drivers{[](cu::Stream stream) { return take_from(nullptr, size, stream); },
                    [](cu::Stream stream, void *block) { OK(cu::MemFreeAsync(block, stream)); }};

uint64_t driver_calls_in(const std::function<void()> &work) {
  const uint64_t before = sim::calls(nullptr);
  work();
  return sim::calls(nullptr) - before;
}

// The driver gives a capture a memory node, and the library a block that it keeps for the graph.
void check_captured(const Calls &calls, cu::Stream stream) {
  void *block = calls.take(stream);
  pool_pointee_t pointee;
  OK(pool_hook_describe(block, &pointee));
  CHECK(&calls == &drivers ? pool_kind_of(block) == POOL_KIND_NONE : pointee.was_captured);
  fill(block, 1, size, stream);
  calls.give(stream, block);
}

}  // namespace

CASE(preload_asks_nothing_about_a_warm_stream, "sim") {
  cu::open();
  for (const Calls *calls : {&librarys, &drivers}) {
    const cu::Stream first = calls->warm(new_stream());
    CHECK_EQ(driver_calls_in([&] { calls->warm(first); }), 0);

    const cu::Stream second = calls->warm(new_stream());
    const auto alternate = [&] {
      for (int round = 0; round < 200; round++) calls->pair(first), calls->pair(second);
    };
    alternate();
    CHECK_EQ(driver_calls_in(alternate), 0);
  }
}

CASE(preload_asks_about_a_warm_stream_once_frees_are_the_drivers, "sim") {
  cu::open();
  for (const Calls *calls : {&librarys, &drivers}) {
    OK(pool_set_option("FREE", "auto"));
    const cu::Stream stream = calls->warm(new_stream());
    OK(pool_set_option("FREE", "driver"));
    calls->warm(stream);
    const uint64_t captures = sim::calls("cuStreamIsCapturing"), ids = sim::calls("cuStreamGetId");
    calls->pair(stream);
    CHECK_GE(sim::calls("cuStreamIsCapturing"), captures + 2);
    CHECK_GE(sim::calls("cuStreamGetId"), ids + 1);
  }
}

CASE(preload_keeps_a_destroyed_streams_block_from_the_heir_to_its_handle, "sim gpu") {
  cu::open();
  for (const Calls *calls : {&librarys, &drivers}) {
    const cu::Stream old = calls->warm(new_stream());
    void *block = calls->take(old);
    slow_fill(block, 1, size, old);
    calls->give(old, block);
    OK(cu::StreamDestroy(old));

    const cu::Stream heir = new_stream();
    CHECK(heir == old || !cu::simulated());
    void *next = calls->take(heir);
    fill(next, 2, size, heir);
    synchronize();
    CHECK(holds(next, 2, size, heir));
  }
}

CASE(preload_serves_the_heir_to_a_gated_streams_handle_other_memory, "sim") {
  cu::open();
  for (const Calls *calls : {&librarys, &drivers}) {
    const cu::Stream old = new_stream();
    Gate gate(old);
    void *block = calls->take(calls->warm(old));
    fill(block, 1, size, old);
    calls->give(old, block);
    OK(cu::StreamDestroy(old));

    const cu::Stream heir = new_stream();
    CHECK_EQ(heir, old);
    CHECK_NE(calls->take(heir), block);
    gate.open();
    synchronize();
  }
}

CASE(preload_sees_a_warm_stream_begin_a_capture, "sim gpu") {
  cu::open();
  for (const Calls *calls : {&librarys, &drivers}) {
    const cu::Stream stream = calls->warm(new_stream());
    OK(cu::StreamBeginCapture(stream, cu::capture_global));
    check_captured(*calls, stream);
    OK(cu::GraphLaunch(finish_capture(stream), stream));
    OK(cu::StreamSynchronize(stream));
  }
}

CASE(preload_sees_a_warm_stream_join_a_capture, "sim gpu") {
  cu::open();
  for (const Calls *calls : {&librarys, &drivers}) {
    const cu::Stream origin = new_stream(), branch = calls->warm(new_stream());
    OK(cu::StreamBeginCapture(origin, cu::capture_relaxed));
    // It is seen running after the capture has begun, and no call announces the join.
    calls->warm(branch);
    follow(branch, origin);
    check_captured(*calls, branch);
    follow(origin, branch);
    OK(cu::GraphLaunch(finish_capture(origin), origin));
    synchronize();
  }
}

CASE(preload_trusts_no_stream_after_a_reset, "sim") {
  cu::open();
  for (const Calls *calls : {&librarys, &drivers}) {
    const cu::Stream old = calls->warm(new_stream());
    OK(cu::DevicePrimaryCtxReset(0));
    cu::open();
    const cu::Stream heir = new_stream();
    CHECK_EQ(heir, old);
    const uint64_t ids = sim::calls("cuStreamGetId");
    check_usable(calls->take(heir), size, heir);
    CHECK_GE(sim::calls("cuStreamGetId"), ids + 1);
  }
}

CASE(preload_trusts_no_stream_that_a_green_context_left_behind, "sim") {
  cu::open();
  for (const Calls *calls : {&librarys, &drivers}) {
    const cu::GreenContext green = cu::new_green_context();
    cu::Stream stream;
    OK(cu::call("cuGreenCtxStreamCreate", &stream, green, cu::non_blocking, 0));
    OK(cu::StreamSynchronize(calls->warm(stream)));
    OK(cu::GreenCtxDestroy(green));
    void *block;
    CHECK_NE(calls == &drivers ? cu::MemAllocAsync(&block, size, stream) : pool_malloc_async(&block, size, stream), 0);
    cu::call("cudapool_sim_reset_violations");
  }
}
