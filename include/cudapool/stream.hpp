// A stream handle in which 0 has already been given its meaning.
#pragma once
#include <cudapool.h>

#include <cstdint>

namespace cudapool {
namespace detail {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
constexpr bool zero_is_per_thread = true;
#else
constexpr bool zero_is_per_thread = false;
#endif
}  // namespace detail

/// Converts from a cudaStream_t or CUstream, and does not own it.
///
/// Stream 0 means one of two streams, by a flag of each source file, but the linker keeps a single
/// copy of an inline function. So the constructor is a template with a symbol for each meaning, and
/// turns 0 into cudaStreamLegacy or cudaStreamPerThread. No other code in these headers sees a 0.
class stream {
 public:
  template <bool PerThread = detail::zero_is_per_thread>
  stream(CUstream_st *handle) noexcept : handle_(handle ? handle : special(PerThread ? 2 : 1)) {}

  /// cudaStreamLegacy.
  static stream legacy() noexcept { return special(1); }

  CUstream_st *get() const noexcept { return handle_; }

  friend bool operator==(stream a, stream b) noexcept { return a.handle_ == b.handle_; }
  friend bool operator!=(stream a, stream b) noexcept { return a.handle_ != b.handle_; }

 private:
  static CUstream_st *special(std::uintptr_t number) noexcept { return reinterpret_cast<CUstream_st *>(number); }

  CUstream_st *handle_;
};

}  // namespace cudapool
