// Dense tensors, allocated by element type and shape.
#pragma once
#include <complex>
#include <vector>

#include "buffer.hpp"

struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

namespace cudapool {

/// The POOL_ELEMENT_* for T.
template <class T>
constexpr pool_element element_of() {
  using std::is_same_v;
  constexpr bool is_signed = std::is_signed_v<T>;
  constexpr std::size_t integer_size = std::is_integral_v<T> ? sizeof(T) : 0;
  if constexpr (is_same_v<T, bool>)
    return POOL_ELEMENT_BOOL;
  else if constexpr (integer_size == 1)
    return is_signed ? POOL_ELEMENT_INT8 : POOL_ELEMENT_UINT8;
  else if constexpr (integer_size == 2)
    return is_signed ? POOL_ELEMENT_INT16 : POOL_ELEMENT_UINT16;
  else if constexpr (integer_size == 4)
    return is_signed ? POOL_ELEMENT_INT32 : POOL_ELEMENT_UINT32;
  else if constexpr (integer_size == 8)
    return is_signed ? POOL_ELEMENT_INT64 : POOL_ELEMENT_UINT64;
  else if constexpr (is_same_v<T, __nv_fp8_e4m3>)
    return POOL_ELEMENT_FLOAT8_E4M3;
  else if constexpr (is_same_v<T, __nv_fp8_e5m2>)
    return POOL_ELEMENT_FLOAT8_E5M2;
  else if constexpr (is_same_v<T, __half>)
    return POOL_ELEMENT_FLOAT16;
  else if constexpr (is_same_v<T, __nv_bfloat16>)
    return POOL_ELEMENT_BFLOAT16;
  else if constexpr (is_same_v<T, float>)
    return POOL_ELEMENT_FLOAT32;
  else if constexpr (is_same_v<T, double>)
    return POOL_ELEMENT_FLOAT64;
  else if constexpr (is_same_v<T, std::complex<float>>)
    return POOL_ELEMENT_COMPLEX64;
  else if constexpr (is_same_v<T, std::complex<double>>)
    return POOL_ELEMENT_COMPLEX128;
  else
    static_assert(sizeof(T) == 0, "a tensor holds numbers: use cudapool::buffer for other types");
}

/// A tensor's dimensions, or one shard of them: shape{1024, 768}.shard(rank, ranks).
class shape {
 public:
  shape(std::initializer_list<std::size_t> dimensions) : whole_(dimensions) {}
  shape(std::vector<std::size_t> dimensions) : whole_(std::move(dimensions)) {}

  /// One of `count` equal parts of the whole, along the first dimension. Allocation refuses an uneven split.
  [[nodiscard]] shape shard(std::uint32_t index, std::uint32_t count) const {
    shape part(whole_);
    part.shard_index_ = index;
    part.shard_count_ = count;
    return part;
  }

  /// Of the shard, if it is one.
  std::vector<std::size_t> dimensions() const {
    std::vector<std::size_t> result = whole_;
    if (shard_count_ > 1 && !result.empty()) result[0] /= shard_count_;
    return result;
  }

  /// For the C interface. It points into this object.
  template <class T>
  pool_tensor_desc_t describe() const {
    return {element_of<T>(), static_cast<std::uint32_t>(whole_.size()), whole_.data(), shard_index_, shard_count_, {}};
  }

  /// The number of elements. Throws if their bytes overflow, or if the split is uneven.
  template <class T>
  std::size_t count() const {
    const pool_tensor_desc_t desc = describe<T>();
    std::size_t bytes = 0;
    check(pool_tensor_size(&desc, &bytes));
    return bytes / sizeof(T);
  }

 private:
  std::vector<std::size_t> whole_;
  std::uint32_t shard_index_ = 0, shard_count_ = 1;
};

/// A buffer that knows its dimensions. A failure to allocate it names the element type and the shape.
template <class T, kind Kind = kind::device>
class tensor : public buffer<T, Kind> {
 public:
  tensor() = default;
  explicit tensor(const shape &extent, const options &how = {}) : dimensions_(extent.dimensions()) {
    const std::size_t count = extent.count<T>();
    const pool_tensor_desc_t desc = extent.describe<T>();
    const pool_request_t request = how.request<T>(Kind, 0);
    void *ptr = nullptr;
    check(pool_tensor_allocate(&ptr, &desc, &request, how.stream_handle()));
    this->data_ = static_cast<T *>(ptr);
    this->size_ = count;
    this->stream_ = how.stream();
  }

  /// Those it was made with: of the shard, if it is one.
  const std::vector<std::size_t> &dimensions() const noexcept { return dimensions_; }

 private:
  std::vector<std::size_t> dimensions_;
};

}  // namespace cudapool
