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

// Orders `waiter` behind what `first` has been given. In a capture, that forks or joins a branch.
inline void follow(cu::Stream waiter, cu::Stream first) {
  cu::Event event;
  OK(cu::EventCreate(&event, 0));
  OK(cu::EventRecord(event, first));
  OK(cu::StreamWaitEvent(waiter, event, 0));
  OK(cu::EventDestroy(event));
}

}  // namespace test
