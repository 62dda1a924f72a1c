// A graph whose scratch blocks are stamped and sampled at each launch, and which is captured anew now and then.
#pragma once

#include <utility>

#include "stamps.hpp"
#include "support/graph.hpp"

inline std::atomic<uint64_t> graphs_launched{0};

class Replayer {
 public:
  explicit Replayer(uint32_t seed) : dice(seed) {}

  void step() {
    if (graph && dice.one_in(5)) destroy_graph();
    if (!graph) capture();
    OK(cu::GraphLaunch(graph, stream));
    samples.check(stream);
    graphs_launched++;
  }

  void finish() {
    destroy_graph();
    OK(cu::StreamDestroy(stream));
  }

 private:
  void capture() {
    samples.forget();
    // The preload leaves stream-ordered calls in a capture to the driver, and only a relaxed one allows the others.
    OK(cu::StreamBeginCapture(stream, cu::capture_relaxed));
    Stamped earlier = {};
    for (int blocks = 0; blocks < 6; blocks++)
      drop(std::exchange(earlier, new_stamped(dice.size(23), stream, !preloaded())));
    drop(earlier);
    graph = finish_capture(stream);
  }

  void drop(const Stamped &block) {
    if (!block.address) return;
    samples.take_from(block, stream, dice);
    // As the driver does, the preload refuses to free a plain block in a capture.
    preloaded() ? kept.push_back(block.address) : give_on(stream, block.address);
  }

  void destroy_graph() {
    OK(cu::GraphExecDestroy(std::exchange(graph, nullptr)));
    for (void *block : std::exchange(kept, {})) give(block);
  }

  Dice dice;
  const cu::Stream stream = new_stream();
  Samples samples;
  cu::GraphExec graph = nullptr;
  std::vector<void *> kept;
};
