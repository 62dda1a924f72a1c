// A stream of the bridge's own joins the capture, and adds nothing to its graph. CUDA takes it out again when the
// capture ends, so it can be asked in place of the framework's.
#include "captures.hpp"

#include <algorithm>
#include <mutex>
#include <thread>
#include <vector>

#include "driver.hpp"

namespace {

constexpr unsigned non_blocking = 1, no_timing = 2;

struct Capture {
  enum Status { unknown = -1, none, active };
  int status = unknown;
  uint64_t id = 0;

  explicit Capture(CUstream_st *stream) {
    if (driver().get_capture(stream, &status, &id, nullptr, nullptr, nullptr)) status = unknown;
  }
};

struct Witness {
  int device;
  CUstream_st *own = nullptr;
  CUevent_st *event = nullptr;
  // What it watches, or did last.
  uint32_t watch = 0;
  uint64_t capture = 0;
  CUstream_st *stream = nullptr;
  std::thread::id thread{};

  bool is_for_this_thread() const { return !is_per_thread(stream) || thread == std::this_thread::get_id(); }
  bool is_idle() const { return !own || Capture(own).status == Capture::none; }

  // A capture may end only once each of its branches has led back.
  bool join(CUstream_st *capturing) {
    const Driver &cuda = driver();
    const RelaxedCaptureMode relaxed;
    return (own || !cuda.create_stream(&own, non_blocking)) && (event || !cuda.create_event(&event, no_timing)) &&
           !cuda.record(event, capturing) && !cuda.wait(own, event, 0) && !cuda.record(event, own) &&
           !cuda.wait(capturing, event, 0);
  }
};

// Never destroyed, since blocks outlive static objects.
struct Witnesses {
  std::mutex mutex;
  std::vector<Witness> all;
  uint32_t last_watch = 0;

  template <class Test>
  Witness *find(Test test) {
    const auto found = std::find_if(all.begin(), all.end(), test);
    return found == all.end() ? nullptr : &*found;
  }
} &witnesses = *new Witnesses;

// An event can be recorded only on a stream of its own context.
bool is_of_current_context(CUstream_st *stream) {
  CUctx_st *current = nullptr, *own = nullptr;
  return !driver().get_current(&current) && !driver().get_stream_context(stream, &own) && own == current;
}

}  // namespace

uint32_t watch_capture(int device, CUstream_st *stream) {
  const Capture capture(stream);
  if (capture.status != Capture::active || !is_of_current_context(stream)) return 0;
  const std::lock_guard lock(witnesses.mutex);
  Witness *witness = witnesses.find([&](const Witness &it) {
    return it.capture == capture.id && it.stream == stream && it.device == device && it.is_for_this_thread();
  });
  if (witness) return witness->watch;

  witness = witnesses.find([&](const Witness &it) { return it.device == device && it.is_idle(); });
  if (!witness) witness = &witnesses.all.emplace_back(Witness{device});
  if (!witness->join(stream)) return 0;
  witness->capture = capture.id, witness->stream = stream, witness->thread = std::this_thread::get_id();
  return witness->watch = ++witnesses.last_watch;
}

bool is_capture_open(uint32_t watch) {
  const std::lock_guard lock(witnesses.mutex);
  const Witness *witness = witnesses.find([&](const Witness &it) { return it.watch == watch; });
  if (!witness || !witness->is_for_this_thread()) return false;
  const Capture capture(witness->own);
  return capture.status == Capture::active && capture.id == witness->capture;
}
