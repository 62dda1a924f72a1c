// The random test's streams on two devices, and its accesses on them, which the order checker judges.
#pragma once

#include "support/all.hpp"

constexpr int devices = 2;

// A place for one stream. The generation changes when another stream takes it.
struct Lane {
  int device;
  cu::Stream stream;
  unsigned generation;
  // The green context that the stream is of, if any.
  cu::GreenContext green = nullptr;

  bool is_default() const { return !stream || stream == cu::per_thread_stream; }
};

class Lanes {
 public:
  static constexpr int per_device = 6;

  void open(int device) {
    contexts[device] = cu::open(device);
    for (int index = 0; index < per_device; index++) {
      const cu::Stream stream = index == 0 ? nullptr : index == 1 ? cu::per_thread_stream : new_stream();
      lanes[device][index] = {device, stream, ++generations};
    }
    int version;
    OK(cu::DriverGetVersion(&version));
    if (device == 0 && version >= 12040) open_green();
  }

  // All work must have finished.
  void reset(int device, bool is_announced) {
    if (lanes[device][green_index].green) close_green();
    const auto end = [](void *device) { return cu::DevicePrimaryCtxReset(*static_cast<int *>(device)); };
    OK(is_announced ? pool_context_end(nullptr, device, end, &device) : end(&device));
    open(device);
  }

  Lane &at(int device, int index) { return lanes[device][index]; }

  void make_current(int device) { OK(cu::CtxSetCurrent(contexts[device])); }

  void enter_green(const Lane &lane) {
    cu::Context context;
    OK(cu::CtxFromGreenCtx(&context, lane.green));
    OK(cu::CtxSetCurrent(context));
  }

  void replace(Lane &lane) {
    if (lane.green) return close_green(), open_green();
    make_current(lane.device);
    OK(cu::StreamDestroy(lane.stream));
    lane = {lane.device, new_stream(), ++generations};
  }

  void switch_thread() {
    for (auto &of_device : lanes) of_device[1].generation = ++generations;
  }

  void access(const Lane &lane, void *block, size_t size, int how) {
    make_current(lane.device);
    OK(sim::launch(lane.stream, uintptr_t(block), size, how));
  }

  // Makes `to` wait for `from` behind the pool's back.
  void order(const Lane &from, const Lane &to) {
    make_current(from.device);
    cu::Event event;
    OK(cu::EventCreate(&event, 0));
    OK(cu::EventRecord(event, from.stream));
    OK(cu::StreamWaitEvent(to.stream, event, 0));
    OK(cu::EventDestroy(event));
  }

 private:
  static constexpr int green_index = per_device - 1;

  void open_green() {
    Lane &lane = lanes[0][green_index];
    if (!lane.green) OK(cu::StreamDestroy(lane.stream));
    lane.green = cu::new_green_context();
    enter_green(lane);
    lane.stream = new_stream(), lane.generation = ++generations;
    make_current(0);
  }

  void close_green() {
    const Lane &lane = lanes[0][green_index];
    make_current(0);
    OK(cu::StreamSynchronize(lane.stream));
    OK(cu::StreamDestroy(lane.stream));
    OK(cu::GreenCtxDestroy(lane.green));
  }

  cu::Context contexts[devices];
  Lane lanes[devices][per_device];
  unsigned generations = 0;
};
