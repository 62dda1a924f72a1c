// Pooled 2D CUDA arrays.
#pragma once
#include <memory>
#include <optional>
#include <type_traits>

#include "error.hpp"
#include "stream.hpp"

struct cudaArray;
struct __half;

namespace cudapool {

/// Flags for an array, with the driver's values.
constexpr std::uint32_t surface_load_store = 0x02, texture_gather = 0x08;

namespace detail {

/// The CUarray_format for a channel of type T.
template <class T>
constexpr std::uint32_t array_format() {
  if constexpr (std::is_same_v<T, float>) {
    return 0x20;
  } else if constexpr (std::is_same_v<T, __half>) {
    return 0x10;
  } else {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 4,
                  "a channel is a float, a __half or an integer of 8 to 32 bits");
    return (std::is_signed_v<T> ? 0x08 : 0x01) + sizeof(T) / 2;
  }
}

}  // namespace detail

/// Owns an array whose elements have `Channels` channels of type T. Its stream must outlive it.
template <class T, unsigned Channels = 1>
class array2d {
  static_assert(Channels == 1 || Channels == 2 || Channels == 4, "an array has 1, 2 or 4 channels");

 public:
  array2d() = default;
  array2d(std::size_t width, std::size_t height, std::uint32_t flags = 0)
      : array2d({width, height, detail::array_format<T>(), Channels, flags}, std::nullopt) {}
  /// The flags come first and have no default, so that a literal 0 cannot be taken for either.
  array2d(std::size_t width, std::size_t height, std::uint32_t flags, cudapool::stream order)
      : array2d({width, height, detail::array_format<T>(), Channels, flags}, order) {}

  /// As a CUarray, for the driver API.
  CUarray_st *driver_handle() const noexcept { return array_.get(); }
  /// As a cudaArray_t, for the runtime API.
  cudaArray *get() const noexcept { return reinterpret_cast<cudaArray *>(array_.get()); }
  std::size_t width() const noexcept { return array_ ? width_ : 0; }
  std::size_t height() const noexcept { return array_ ? height_ : 0; }
  const std::optional<cudapool::stream> &stream() const noexcept { return array_.get_deleter().order; }

 private:
  struct array_deleter {
    void operator()(CUarray_st *array) const noexcept {
      detail::warn_on_failure(order ? pool_array_free_async(array, order->get()) : pool_array_free(array));
    }
    std::optional<cudapool::stream> order;
  };

  array2d(const pool_array_desc_t &desc, std::optional<cudapool::stream> order)
      : width_(desc.width), height_(desc.height) {
    CUarray_st *array = nullptr;
    check(order ? pool_array_malloc_async(&array, &desc, order->get()) : pool_array_malloc(&array, &desc));
    array_ = {array, array_deleter{order}};
  }

  std::unique_ptr<CUarray_st, array_deleter> array_;
  std::size_t width_ = 0, height_ = 0;
};

}  // namespace cudapool
