// The pool's callbacks, as any callable. There is one of each for the process; nullptr removes it.
//
// A callback may run on any thread, and may call the pool. A call that has begun finishes even if the
// callback is replaced meanwhile. An exception cannot cross the library: it is printed and dropped.
#pragma once
#include <functional>
#include <memory>
#include <mutex>

#include "options.hpp"

namespace cudapool {
namespace detail {

template <class Signature>
class callback_slot;

template <class Result, class... Arguments>
class callback_slot<Result(Arguments...)> {
  using function = std::function<Result(Arguments...)>;

 public:
  /// `install(is_set, user)` registers a C function that passes `user` on to call().
  template <class Install>
  static void set(function next, Install install) {
    // Never destroyed, since static destructors may still free memory.
    static callback_slot &slot = *new callback_slot;
    auto other = next ? std::make_shared<function>(std::move(next)) : nullptr;
    // The lock ends before `other` does: the old callable's destructor may call the pool.
    const std::lock_guard<std::mutex> lock(slot.mutex_);
    check(install(other != nullptr, &slot));
    slot.current_.swap(other);
  }

  static Result call(void *user, Arguments... arguments) noexcept {
    try {
      if (const auto callable = static_cast<callback_slot *>(user)->current()) return (*callable)(arguments...);
    } catch (const std::exception &thrown) {
      warn("a callback threw", thrown.what());
    } catch (...) {
      warn("a callback threw", "an unknown exception");
    }
    return Result();
  }

 private:
  std::shared_ptr<function> current() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return current_;
  }

  std::mutex mutex_;
  std::shared_ptr<function> current_;
};

}  // namespace detail

/// Called when a request is about to fail. Return true, having freed something, to try again.
inline void on_out_of_memory(std::function<bool(std::size_t bytes, kind memory, int device)> callback) {
  using slot = detail::callback_slot<bool(std::size_t, kind, int)>;
  slot::set(std::move(callback), [](bool is_set, void *user) {
    const pool_oom_callback relay = [](std::size_t bytes, pool_kind memory, int device, void *to) -> int {
      return slot::call(to, bytes, static_cast<kind>(memory), device);
    };
    return pool_set_oom_callback(is_set ? relay : nullptr, user);
  });
}

/// Called for each allocation, free and failure.
inline void on_event(std::function<void(const pool_event_t &)> callback) {
  using slot = detail::callback_slot<void(const pool_event_t &)>;
  slot::set(std::move(callback), [](bool is_set, void *user) {
    const pool_event_callback relay = [](const pool_event_t *event, void *to) { slot::call(to, *event); };
    return pool_set_event_callback(is_set ? relay : nullptr, user);
  });
}

/// Called before an array is really destroyed: the time to drop texture and surface objects kept for it.
inline void on_array_destroy(std::function<void(CUarray_st *)> callback) {
  using slot = detail::callback_slot<void(CUarray_st *)>;
  slot::set(std::move(callback), [](bool is_set, void *user) {
    const pool_array_callback relay = [](CUarray_st *array, void *to) { slot::call(to, array); };
    return pool_set_array_callback(is_set ? relay : nullptr, user);
  });
}

}  // namespace cudapool
