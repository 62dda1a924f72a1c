// A forked child inherits none of the locks that the preload takes.
#include "support/forks.hpp"

#include <dlfcn.h>
#include <link.h>

#include "calls.hpp"

CASE(preload_forks_while_captures_are_looked_up, "sim native") {
  cu::open();
  const cu::Stream capturing = new_stream(), idle = new_stream();
  OK(cu::StreamBeginCapture(capturing, cu::capture_relaxed));
  cu::Graph graph;
  const auto end = reinterpret_cast<int (*)(cu::Stream, cu::Graph *)>(cu::require("cuStreamEndCapture"));
  const auto end_no_capture = [&] { CHECK_NE(end(idle, &graph), 0); };
  test::fork_during(end_no_capture, end_no_capture, 1000);
  OK(end(capturing, &graph));
}

CASE(preload_forks_while_a_wrapper_finds_the_next, "sim native") {
  cu::open();
  const auto list_libraries = [] { dl_iterate_phdr([](dl_phdr_info *, size_t, void *) { return 0; }, nullptr); };
  test::fork_during([] { CHECK(dlsym(RTLD_NEXT, "cuMemFree_v2")); }, list_libraries);
}
