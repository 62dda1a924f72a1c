// The few driver calls that the harness makes itself. They are looked up by name, so that cudapool's own
// cases build without a CUDA toolkit.
#pragma once
#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <stdexcept>
#include <string>

struct CUstream_st;

namespace bench {

using Stream = CUstream_st *;

inline void check(int status, const char *what) {
  if (status != 0) [[unlikely]]
    throw std::runtime_error(std::string(what) + " returned " + std::to_string(status));
}

template <class... Args>
auto find_in_driver(const char *name, void *(*look_up)(void *, const char *) = dlsym) {
  static void *const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) throw std::runtime_error("there is no CUDA driver (libcuda.so.1)");
  void *const function = look_up(library, name);
  if (!function) throw std::runtime_error(std::string("the driver lacks ") + name);
  return reinterpret_cast<int (*)(Args...)>(function);
}

// The C library's own dlsym, which goes round the preload.
inline void *look_up_unhooked(void *library, const char *name) {
  return reinterpret_cast<decltype(&look_up_unhooked)>(dlsym(dlopen("libdl.so.2", RTLD_NOW), "dlsym"))(library, name);
}

template <class... Args>
void call_driver(const char *name, Args... args) {
  check(find_in_driver<Args...>(name)(args...), name);
}

struct DeviceMemory {
  std::size_t free, total;
};

// The driver's own answer: the preload's would count the cache as free.
inline DeviceMemory device_memory() {
  static const auto get_info = find_in_driver<std::size_t *, std::size_t *>("cuMemGetInfo_v2", look_up_unhooked);
  DeviceMemory memory{};
  check(get_info(&memory.free, &memory.total), "cuMemGetInfo_v2");
  return memory;
}

// What other processes took while this one paused in a case, less what they gave back. It may wrap round.
inline std::size_t taken_by_others = 0;

// The free bytes, had no other process changed them since the case began.
inline std::size_t free_device_bytes() { return device_memory().free + taken_by_others; }

// Device 0's primary context, and non-blocking streams that outlive every allocator under test.
class Device {
 public:
  static constexpr std::size_t stream_count = 8;

  Device() {
    constexpr unsigned non_blocking = 1;
    call_driver("cuInit", 0u);
    call_driver("cuDevicePrimaryCtxRetain", &context_, 0);
    make_current();
    for (Stream &stream : streams_) call_driver("cuStreamCreate", &stream, non_blocking);
  }
  void make_current() const { call_driver("cuCtxSetCurrent", context_); }
  Stream stream(std::size_t index) const { return streams_[index]; }

 private:
  void *context_ = nullptr;
  std::array<Stream, stream_count> streams_{};
};

// The peak fall in the driver's free bytes since construction, and what the process's earlier cases did not give back.
class Footprint {
 public:
  static inline std::size_t leftover_bytes = 0;

  static void note_leftovers(std::size_t free_before) {
    const std::size_t free_if_none = free_before + leftover_bytes, now = free_device_bytes();
    leftover_bytes = free_if_none > now ? free_if_none - now : 0;
  }
  void sample() {
    const std::size_t now = free_device_bytes();
    if (now < lowest_) lowest_ = now;
  }
  std::size_t peak_bytes() const { return before_ - lowest_ + leftover_bytes; }

 private:
  std::size_t before_ = free_device_bytes();
  std::size_t lowest_ = before_;
};

}  // namespace bench
