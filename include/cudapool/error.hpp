// How the C++ headers report failure.
#pragma once
#include <cudapool.h>

#include <cstddef>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>

namespace cudapool {

/// Any failure but a lack of memory.
class error : public std::runtime_error {
 public:
  error(pool_status status, const char *message) : std::runtime_error(message), status_(status) {}
  /// The C interface's status, which is also a cudaError_t.
  pool_status status() const noexcept { return status_; }

 private:
  pool_status status_;
};

/// A std::bad_alloc that carries the pool's message.
class out_of_memory : public std::bad_alloc {
 public:
  explicit out_of_memory(const std::string &message) : message_(message) {}
  const char *what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // unlike a string, it is copied without throwing
};

/// Throws unless a call of the C interface succeeded.
inline void check(pool_status status) {
  if (status == POOL_ERROR_OUT_OF_MEMORY) throw out_of_memory(pool_last_error());
  if (status != POOL_SUCCESS) throw error(status, pool_last_error());
}

namespace detail {

inline void warn(const char *what, const char *why) noexcept { std::fprintf(stderr, "cudapool: %s: %s\n", what, why); }

/// For destructors and deallocation, which may not throw and must not hide a failure.
inline void warn_on_failure(pool_status status) noexcept {
  if (status != POOL_SUCCESS) warn("clean-up failed", pool_last_error());
}

template <class T>
std::size_t bytes_of(std::size_t count) {
  if (count > SIZE_MAX / sizeof(T))
    throw out_of_memory(std::to_string(count) + " elements of " + std::to_string(sizeof(T)) + " bytes overflow size_t");
  return count * sizeof(T);
}

}  // namespace detail
}  // namespace cudapool
