// The driver's calls that the bridge makes itself. They are looked up, so that it loads where there is no driver.
#pragma once

#include <cudapool.h>
#include <dlfcn.h>

#include <cstdint>

struct CUevent_st;

inline bool is_legacy(CUstream_st *stream) { return reinterpret_cast<uintptr_t>(stream) <= 1; }
inline bool is_per_thread(CUstream_st *stream) { return reinterpret_cast<uintptr_t>(stream) == 2; }

struct Driver {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  bool is_loaded = library;

  template <class... Arguments>
  using Call = int (*)(Arguments...);

  template <class Function>
  Function find(const char *name) {
    void *function = library ? dlsym(library, name) : nullptr;
    is_loaded = is_loaded && function;
    return reinterpret_cast<Function>(function);
  }

  Call<unsigned> init = find<decltype(init)>("cuInit");
  Call<int *, int> get_device = find<decltype(get_device)>("cuDeviceGet");
  Call<CUctx_st **, int> retain_primary = find<decltype(retain_primary)>("cuDevicePrimaryCtxRetain");
  Call<CUctx_st **> get_current = find<decltype(get_current)>("cuCtxGetCurrent");
  Call<int *> get_current_device = find<decltype(get_current_device)>("cuCtxGetDevice");
  Call<CUctx_st *> push = find<decltype(push)>("cuCtxPushCurrent_v2");
  Call<CUctx_st **> pop = find<decltype(pop)>("cuCtxPopCurrent_v2");
  Call<> synchronize = find<decltype(synchronize)>("cuCtxSynchronize");

  Call<void **, size_t> allocate = find<decltype(allocate)>("cuMemAlloc_v2");
  Call<void *> free = find<decltype(free)>("cuMemFree_v2");

  Call<CUstream_st **, unsigned> create_stream = find<decltype(create_stream)>("cuStreamCreate");
  Call<CUstream_st *, CUctx_st **> get_stream_context = find<decltype(get_stream_context)>("cuStreamGetCtx");
  Call<CUevent_st **, unsigned> create_event = find<decltype(create_event)>("cuEventCreate");
  Call<CUevent_st *, CUstream_st *> record = find<decltype(record)>("cuEventRecord");
  Call<CUstream_st *, CUevent_st *, unsigned> wait = find<decltype(wait)>("cuStreamWaitEvent");
  Call<int *> exchange_capture_mode = find<decltype(exchange_capture_mode)>("cuThreadExchangeStreamCaptureMode");
  Call<CUstream_st *, int *, uint64_t *, void *, void *, void *> get_capture =
      find<decltype(get_capture)>("cuStreamGetCaptureInfo_v2");
};

// Its calls may be used once a `DeviceGuard` has entered a context.
inline const Driver &driver() {
  static const Driver instance;
  return instance;
}

// Lets this thread make the calls that an open capture would otherwise refuse, and be broken by.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() : is_set_(driver().exchange_capture_mode(&mode_) == 0) {}
  ~RelaxedCaptureMode() {
    if (is_set_) driver().exchange_capture_mode(&mode_);
  }
  RelaxedCaptureMode(const RelaxedCaptureMode &) = delete;
  RelaxedCaptureMode &operator=(const RelaxedCaptureMode &) = delete;

 private:
  static constexpr int relaxed = 2;
  int mode_ = relaxed;
  bool is_set_;
};
