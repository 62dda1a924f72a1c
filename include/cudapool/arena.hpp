// Scratch memory that graphs share.
#pragma once
#include <memory>

#include "error.hpp"
#include "stream.hpp"

namespace cudapool {

/// For graphs that never run at once. It may end before they do: the memory stays until they are gone.
class arena {
 public:
  arena() {
    pool_arena_t *handle = nullptr;
    check(pool_arena_create(&handle));
    handle_.reset(handle);
  }

  /// The capture that this stream is in allocates here from now on. A block that outlives the capture may lie in an
  /// earlier graph's scratch, and then lasts only until that graph's next launch.
  void use_in(stream capturing) const {
    if (!handle_) throw error(POOL_ERROR_INVALID_VALUE, "the arena has been moved from");
    check(pool_arena_use(handle_.get(), capturing.get()));
  }

  /// The capture goes back to memory of its own, which no other graph touches.
  static void leave(stream capturing) { check(pool_arena_use(nullptr, capturing.get())); }

  pool_arena_t *get() const noexcept { return handle_.get(); }

 private:
  struct ender {
    void operator()(pool_arena_t *handle) const noexcept { detail::warn_on_failure(pool_arena_destroy(handle)); }
  };

  std::unique_ptr<pool_arena_t, ender> handle_;
};

}  // namespace cudapool
