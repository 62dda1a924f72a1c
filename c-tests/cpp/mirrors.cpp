// mirrored<T>.
#include <cstdlib>

#include "common.hpp"

using cudapool::side;
using bytes = cudapool::mirrored<char>;

static_assert(std::is_const_v<std::remove_reference_t<decltype(bytes().read_host()[0])>>);

CASE(cpp_mirror_copies_only_a_stale_side, "sim gpu") {
  cu::open();
  const cu::Stream stream = test::new_stream();
  bytes mirror(KiB);
  for (char &byte : mirror.overwrite_host()) byte = 1;
  CHECK_EQ(active(), 0);
  CHECK(test::holds(mirror.read_device(stream).data(), 1, KiB, stream));
  test::slow_fill(mirror.modify_device(stream).data(), 2, KiB, stream);
  CHECK_EQ(mirror.read_host(stream)[KiB - 1], 2);
  CHECK_EQ(mirror.modify_host(stream)[0], 2);
  CHECK(!mirror.state().device_valid);
  test::slow_fill(mirror.overwrite_device(stream).data(), 3, KiB, stream);
  CHECK(mirror.state().to_device == 1 && mirror.state().to_host == 1);

  mirror.evict(stream);
  CHECK_EQ(active(), 0);
  CHECK_EQ(mirror.read_host()[0], 3);
  mirror.invalidate(side::host);
  thrown_by<cudapool::error>([&] { mirror.read_host(); });
  mirror.validate(side::host);
  CHECK_EQ(mirror.read_host()[0], 3);
}

CASE(cpp_mirror_is_copied_on_the_device, "sim gpu") {
  cu::open();
  const cu::Stream stream = test::new_stream();
  {
    bytes original(KiB);
    test::slow_fill(original.overwrite_device(stream).data(), 4, KiB, stream);
    bytes copy = original;
    CHECK(copy.state().device_to_device == 1 && original.state().to_host == 0);
    bytes moved = std::move(copy);
    CHECK(copy.size() == 0 && moved.size() == KiB);
    CHECK_EQ(moved.read_host()[KiB - 1], 4);
    thrown_by<cudapool::error>([&] { bytes(2 * KiB).copy_from(original); });
  }
  CHECK_EQ(active() + active(kind::pinned), 0);
}

CASE(cpp_mirror_works_without_a_gpu, "host") {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  int mine[3] = {1, 2, 3};
  cudapool::mirrored<int> mirror(mine, 3), copy;
  CHECK_EQ(mirror.read_host().data(), mine);
  copy = mirror;
  copy.modify_host()[0] = 9;
  CHECK(mine[0] == 1 && copy.read_host()[2] == 3);
  mirror.copy_from(copy);
  CHECK_EQ(mine[0], 9);
  const pool_status status = thrown_by<cudapool::error>([&] { mirror.read_device(); }).status();
  CHECK(status == POOL_ERROR_NO_DRIVER || status == POOL_ERROR_NO_DEVICE);
}
