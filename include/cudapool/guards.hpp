// Guards that tell the pool what the thread is doing.
#pragma once
#include "error.hpp"

namespace cudapool {

/// What this thread allocates while the guard lives is counted under its name. Scopes nest, as in
/// "model/optimizer". It must end on the thread that made it.
class scope {
 public:
  explicit scope(const std::string &name) { check(pool_scope_push(name.c_str())); }
  scope(const scope &) = delete;
  scope &operator=(const scope &) = delete;
  ~scope() { detail::warn_on_failure(pool_scope_pop()); }
};

/// With FREE=wait or fence, keep one alive from before cudaStreamBeginCapture until after cudaStreamEndCapture, so that
/// frees on other threads wait in a way that spares the capture.
class capture_guard {
 public:
  capture_guard() { check(pool_capture_begin()); }
  capture_guard(const capture_guard &) = delete;
  capture_guard &operator=(const capture_guard &) = delete;
  ~capture_guard() { detail::warn_on_failure(pool_capture_end()); }
};

}  // namespace cudapool
