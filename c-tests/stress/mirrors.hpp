// The random test's mirrored buffers: whichever side is read must hold what was last written to either.
#pragma once

#include "lanes.hpp"
#include "support/dice.hpp"

class Mirrors {
 public:
  // The stream must be device 0's, and that device current.
  void step(Dice &dice, cu::Stream stream) {
    const size_t index = dice.below(2);
    Mirror &mirror = made(index), &other = made(1 - index);
    const size_t choice = dice.below(8);
    if (choice == 0) {
      OK(pool_mirror_evict(mirror.handle, stream));
    } else if (choice == 1) {
      if (fits(pool_mirror_copy(mirror.handle, other.handle, stream))) mirror.value = other.value;
    } else {
      use(mirror, dice.pick({POOL_SIDE_HOST, POOL_SIDE_DEVICE}), 1 + dice.below(3), dice.below(256), stream);
    }
  }

  void destroy() {
    for (Mirror &mirror : mirrors) {
      OK(pool_mirror_destroy(mirror.handle));
      mirror = {};
    }
  }

 private:
  static constexpr size_t size = 4 * KiB;

  struct Mirror {
    pool_mirror_t *handle = nullptr;
    int value = 0;
  };

  static bool fits(pool_status status) {
    if (status != POOL_ERROR_OUT_OF_MEMORY) OK(status);
    return status == POOL_SUCCESS;
  }

  static void use(Mirror &mirror, int side, uint32_t access, int value, cu::Stream stream) {
    void *bytes;
    if (!fits(pool_mirror_access(mirror.handle, &bytes, side, access, stream))) return;
    const bool on_host = side == POOL_SIDE_HOST;
    if (access & POOL_READ)
      CHECK(on_host ? host_holds(bytes, mirror.value, size) : holds(bytes, mirror.value, size, stream));
    if (!(access & POOL_WRITE)) return;
    mirror.value = value;
    if (on_host)
      memset(bytes, value, size);
    else
      fill(bytes, value, size, stream);
  }

  Mirror &made(size_t index) {
    pool_mirror_desc_t desc = POOL_MIRROR_INIT;
    desc.size = size;
    desc.flags = index ? POOL_MIRROR_PAGEABLE : 0;
    if (!mirrors[index].handle) OK(pool_mirror_create(&mirrors[index].handle, &desc));
    return mirrors[index];
  }

  Mirror mirrors[2];
};
