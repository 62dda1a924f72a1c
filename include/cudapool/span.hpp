// A pointer and a count, whose type says whether the host may look at the elements.
#pragma once
#include <type_traits>

#include "options.hpp"

namespace cudapool {

/// Does not own its elements. Indexing and iteration compile only for kinds that the host can reach.
template <class T, kind Kind = kind::device>
class span {
  static_assert(std::is_trivially_copyable_v<T>, "pooled elements are neither constructed nor destroyed");
  static_assert(Kind != kind::array, "a CUDA array has no address: use cudapool::array2d");

  template <kind K>
  using if_host = std::enable_if_t<is_host_accessible(K), int>;

 public:
  using element_type = T;
  using value_type = std::remove_cv_t<T>;
  static constexpr kind memory_kind = Kind;

  span() = default;
  span(T *data, std::size_t size) noexcept : data_(data), size_(size) {}

  T *data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }
  std::size_t size_bytes() const noexcept { return size_ * sizeof(T); }
  bool empty() const noexcept { return size_ == 0; }

  template <kind K = Kind, if_host<K> = 0>
  T &operator[](std::size_t index) const noexcept {
    return data_[index];
  }
  template <kind K = Kind, if_host<K> = 0>
  T *begin() const noexcept {
    return data_;
  }
  template <kind K = Kind, if_host<K> = 0>
  T *end() const noexcept {
    return data_ + size_;
  }

 protected:
  T *data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace cudapool
