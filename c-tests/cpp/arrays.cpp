// Pooled arrays.
#include "common.hpp"

using cudapool::detail::array_format;
static_assert(array_format<uint8_t>() == 0x01 && array_format<uint16_t>() == 0x02 && array_format<uint32_t>() == 0x03);
static_assert(array_format<int8_t>() == 0x08 && array_format<int16_t>() == 0x09 && array_format<int32_t>() == 0x0a);

CASE(cpp_arrays_are_reused_and_announced, "sim gpu") {
  cu::open();
  std::vector<CUarray_st *> destroyed;
  cudapool::on_array_destroy([&](CUarray_st *array) { destroyed.push_back(array); });
  const cu::Stream stream = test::new_stream();
  CUarray_st *const handle = cudapool::array2d<float, 4>(64, 32, 0, stream).driver_handle();
  CHECK(destroyed.empty());
  {
    cudapool::array2d<float, 4> again(64, 32, 0, stream);
    const cudapool::array2d<float, 4> moved = std::move(again);
    CHECK_EQ(moved.driver_handle(), handle);
    CHECK(moved.width() == 64 && moved.height() == 32 && moved.stream() == cudapool::stream(stream));
    CHECK(!again.get() && again.width() == 0);
    CHECK_GE(active(kind::array), 64 * 32 * 16);
  }
  test::synchronize();
  cudapool::clear();
  CHECK(destroyed == std::vector{handle});
  cudapool::on_array_destroy(nullptr);

  const cudapool::array2d<uint8_t> surface(16, 16, cudapool::surface_load_store);
  CHECK(cudapool::kind_of(surface.get()) == kind::array);
  thrown_by<cudapool::error>([] { cudapool::array2d<float>(0, 16); });
}
