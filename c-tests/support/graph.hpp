// Captured graphs.
#pragma once

#include "check.hpp"
#include "driver.hpp"

namespace test {

// Ends the stream's capture, which must have survived. Only the executable is kept.
inline cu::GraphExec finish_capture(cu::Stream stream) {
  cu::Graph graph;
  cu::GraphExec executable;
  OK(cu::StreamEndCapture(stream, &graph));
  OK(cu::GraphInstantiateWithFlags(&executable, graph, 0));
  OK(cu::GraphDestroy(graph));
  return executable;
}

}  // namespace test
