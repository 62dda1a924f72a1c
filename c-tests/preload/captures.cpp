// The preload tells the pool of every capture, however it begins and ends.
#include <string>
#include <thread>

#include "calls.hpp"

namespace {

void free_on_another_thread(cu::Context context, void *block) {
  std::thread([=] {
    int mode = cu::capture_relaxed;
    OK(cu::CtxSetCurrent(context));
    OK(cu::call("cuThreadExchangeStreamCaptureMode", &mode));
    give(block);
  }).join();
}

// While it knows of a capture, the pool waits by freeing a byte of the driver's.
bool pool_expects_a_capture() {
  void *block = take(KiB);
  const uint64_t before = sim::calls("cuMemFree");
  give(block);
  return sim::calls("cuMemFree") != before;
}

}  // namespace

CASE(preload_sees_every_way_of_beginning_a_capture, "sim gpu") {
  const cu::Context context = cu::open();
  const struct {
    const char *begin, *end;
    cu::Stream stream;
  } ways[] = {
      {"cuStreamBeginCapture", "cuStreamEndCapture", new_stream()},
      {"cuStreamBeginCapture_v2", "cuStreamEndCapture", new_stream()},
      {"cuStreamBeginCapture_ptsz", "cuStreamEndCapture_ptsz", nullptr},
      {"cuStreamBeginCapture_v2_ptsz", "cuStreamEndCapture_ptsz", nullptr},
  };
  for (const auto &way : ways) {
    fprintf(stderr, "%s\n", way.begin);
    void *block = take(KiB);
    cu::Graph graph;
    // The first versions take no mode, and ignore the extra argument.
    OK(cu::call(way.begin, way.stream, cu::capture_thread_local));
    free_on_another_thread(context, block);
    OK(cu::call(way.end, way.stream, &graph));
    CHECK(!cu::simulated() || !pool_expects_a_capture());
  }
}

CASE(preload_sees_a_capture_into_a_graph, "sim gpu") {
  const cu::Context context = cu::open();
  const cu::Stream stream = new_stream();
  void *block = take(KiB);
  cu::Graph graph;
  OK(cu::call("cuGraphCreate", &graph, 0u));
  OK(cu::call("cuStreamBeginCaptureToGraph", stream, graph, nullptr, nullptr, size_t{0}, cu::capture_thread_local));
  free_on_another_thread(context, block);
  OK(cu::StreamEndCapture(stream, &graph));
}

// The simulated driver lacks these functions; neighbours/thin_loader.c adds them.
CASE(preload_sees_recaptures_and_captures_for_graphics, "child") {
  cu::open();
  for (const std::string variant : {"", "_ptsz"}) {
    const cu::Stream stream = variant.empty() ? new_stream() : nullptr;
    const auto name = [&](const char *plain) { return plain + variant; };
    cu::Graph graph = nullptr;
    void *block = nullptr;
    OK(cu::call(name("cuStreamBeginRecaptureToGraph").c_str(), stream, cu::capture_relaxed, graph, nullptr, nullptr));
    CHECK(pool_expects_a_capture());
    OK(cu::call(name("cuStreamEndCapture").c_str(), stream, &graph));
    CHECK(!pool_expects_a_capture());

    OK(cu::call(name("cuStreamBeginCaptureToCig").c_str(), stream, nullptr));
    OK(cu::call("cuMemAlloc_v2", &block, KiB));
    CHECK_EQ(pool_kind_of(block), POOL_KIND_DEVICE);
    CHECK(pool_expects_a_capture());
    OK(cu::call(name("cuStreamEndCaptureToCig").c_str(), stream));
    CHECK(!pool_expects_a_capture());
  }
}

CASE(preload_keeps_count_of_captures_that_go_wrong, "sim") {
  cu::open();
  const cu::Stream stream = new_stream(), idle = new_stream();
  cu::Graph graph;
  CHECK_NE(cu::StreamBeginCapture(cu::legacy_stream, cu::capture_relaxed), 0);
  CHECK(!pool_expects_a_capture());

  OK(cu::StreamBeginCapture(stream, cu::capture_relaxed));
  CHECK_NE(cu::StreamEndCapture(idle, &graph), 0);
  CHECK_NE(cu::StreamBeginCapture(stream, cu::capture_relaxed), 0);
  CHECK(pool_expects_a_capture());
  CHECK_EQ(cu::CtxSynchronize(), cu::capture_unsupported);
  CHECK_EQ(cu::StreamEndCapture(stream, &graph), cu::capture_invalidated);
  CHECK(!pool_expects_a_capture());

  OK(cu::StreamBeginCapture(stream, cu::capture_relaxed));
  OK(cu::StreamDestroy(stream));
  CHECK(!pool_expects_a_capture());
}

CASE(preload_tells_the_per_thread_streams_of_two_contexts_apart, "sim") {
  setenv("CUDAPOOL_SIM_DEVICES", "2", 1);
  const cu::Context contexts[] = {cu::open(0), cu::open(1)};
  for (const cu::Context context : contexts) {
    OK(cu::CtxSetCurrent(context));
    OK(cu::call("cuStreamBeginCapture_v2_ptsz", nullptr, cu::capture_relaxed));
  }
  for (const cu::Context context : contexts) {
    cu::Graph graph;
    OK(cu::CtxSetCurrent(context));
    CHECK(pool_expects_a_capture());
    OK(cu::call("cuStreamEndCapture_ptsz", nullptr, &graph));
  }
  CHECK(!pool_expects_a_capture());
}

CASE(preload_forgets_a_capture_that_went_with_its_context, "sim") {
  cu::open();
  const cu::Stream survivor = new_stream();
  OK(cu::StreamBeginCapture(survivor, cu::capture_relaxed));
  cu::Context created;
  OK(cu::CtxCreate(&created, 0, 0));
  OK(cu::StreamBeginCapture(new_stream(), cu::capture_relaxed));
  OK(cu::call("cuCtxDestroy_v2", created));
  CHECK(pool_expects_a_capture());
  cu::Graph graph;
  OK(cu::StreamEndCapture(survivor, &graph));
  CHECK(!pool_expects_a_capture());

  cu::open();
  OK(cu::StreamBeginCapture(survivor, cu::capture_relaxed));
  OK(cu::call("cuDevicePrimaryCtxRelease_v2", 0));
  CHECK(pool_expects_a_capture());
  OK(cu::DevicePrimaryCtxReset(0));
  cu::open();
  CHECK(!pool_expects_a_capture());
}

CASE(preload_keeps_a_capture_over_a_detach_that_is_not_the_last, "sim") {
  cu::open();
  cu::Context context;
  OK(cu::CtxCreate(&context, 0, 0));
  OK(cu::StreamBeginCapture(new_stream(), cu::capture_relaxed));
  OK(cu::call("cuCtxAttach", &context, 0u));
  OK(cu::call("cuCtxDetach", context));
  CHECK(pool_expects_a_capture());
  OK(cu::call("cuCtxDetach", context));
  CHECK(!pool_expects_a_capture());
}

CASE(preload_pools_what_a_capture_allows, "sim gpu") {
  const cu::Context context = cu::open();
  const cu::Stream stream = new_stream();
  cu::Graph graph;
  OK(cu::StreamBeginCapture(stream, cu::capture_thread_local));
  std::thread([=] {
    OK(cu::CtxSetCurrent(context));
    take(KiB);
  }).join();
  OK(cu::StreamEndCapture(stream, &graph));

  OK(cu::StreamBeginCapture(stream, cu::capture_relaxed));
  take(8 * MiB);
  OK(cu::StreamEndCapture(stream, &graph));
  CHECK_EQ(device_stats().allocations, 2);
}
