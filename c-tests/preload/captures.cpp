// The preload tells the pool of every capture, however it begins and ends.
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
