// Frameworks name a device and a stream with each block, and free from any thread, whichever device is current there.
// The default stream means something only with a context, so these calls make the device's own current meanwhile.
#pragma once

#include <cudapool.h>

#include <cstdint>
#include <vector>

#define BRIDGE_EXPORT extern "C" __attribute__((visibility("default")))

// A live block, and the stream in whose order it will be freed.
struct Lease {
  void *ptr;
  CUstream_st *stream;
  // `by_handle`, or the stream's `pool_stream_id` if its handle may be dead by then, or mean another stream.
  uint64_t stream_id;
  int device;
  // Unless 0, the capture in which it was taken. While that is open, the handle is good after all.
  uint32_t capture = 0;

  static constexpr uint64_t by_handle = UINT64_MAX;
};

// `is_lasting` promises that the stream outlives the block. The legacy default stream needs no such promise.
// A framework that has its own ways to make room tries those before it lets a block spill.
BRIDGE_EXPORT pool_status bridge_take(Lease *lease, size_t size, int device, CUstream_st *stream, bool is_lasting,
                                      bool may_spill);

// Never fails, since it runs in destructors: a refusal is printed.
BRIDGE_EXPORT void bridge_give(const Lease *lease);

// The same two for a caller that holds the GIL, since they never wait. A refusal has done nothing.
BRIDGE_EXPORT bool bridge_try_take(Lease *lease, size_t size, int device, CUstream_st *stream, bool is_lasting);
// Returns a `POOL_TRY_*`. An event that is due takes a `bridge_mark_progress`.
BRIDGE_EXPORT int bridge_try_give(const Lease *lease);

// Holds the block around `ptr` back for `stream`, which is of `device`, or with -1 of the block's. Memory that is not
// the pool's is ignored.
BRIDGE_EXPORT pool_status bridge_record_stream(void *ptr, int device, CUstream_st *stream);

// Holds a block back for a stream of its device, unless that is capturing or CUDA is out of reach. It says whether it
// did.
BRIDGE_EXPORT bool bridge_hold_back(const Lease *lease, CUstream_st *stream);

// Lets the pool record an event on a live stream, if it is waiting for one. It can do so only in a call that names it.
BRIDGE_EXPORT void bridge_mark_progress(int device, CUstream_st *stream);

// Gives back a device's cache. It first waits for the device, as the frameworks' `cudaFree` does: programs count on
// that for blocks that they have used on another stream without saying so.
BRIDGE_EXPORT pool_status bridge_trim(int device);

// The same for each device that a framework has used.
BRIDGE_EXPORT pool_status bridge_empty_cache();

// Limits what the pool holds on a device, unless the user's own limit is lower. `POOL_UNLIMITED` leaves only that one.
BRIDGE_EXPORT pool_status bridge_set_cap(int device, size_t cap);

// Makes a context of a device current for its lifetime: the primary one, unless the program has chosen another there.
class DeviceGuard {
 public:
  enum class Context { any, primary };

  DeviceGuard(int device, Context wanted);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard &) = delete;
  DeviceGuard &operator=(const DeviceGuard &) = delete;

  bool entered() const { return entered_; }
  bool is_primary() const { return is_primary_; }

 private:
  bool entered_ = false;
  bool is_primary_ = false;
  bool pushed_ = false;
};

// Whether a guard has entered the device, and its primary context is current. It never waits.
bool is_primary_current(int device);

// The devices that a guard has entered.
std::vector<int> devices_in_use();
