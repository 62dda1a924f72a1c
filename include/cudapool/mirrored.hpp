// The same elements on the host and on a device, copied only when a side is stale.
#pragma once
#include <memory>

#include "span.hpp"

namespace cudapool {

enum class side : int { host = POOL_SIDE_HOST, device = POOL_SIDE_DEVICE };

struct mirror_options {
  std::string name;
  /// By default, the device of the first stream that asks for the device side.
  int device = current_device;
  /// Its own host side is system memory, not pinned.
  bool pageable = false;
};

/// The device side is allocated on first need. With no GPU the host side works, and the device side throws.
///
/// Ask for a side by what you will do with it: `read` brings it up to date; `modify` also makes the
/// other side stale; `overwrite` does that with no copy, for a caller who writes every element. A copy
/// runs in the given stream's order, and has finished when the call returns.
template <class T>
class mirrored {
 public:
  template <class Element>
  using host_span = span<Element, kind::system>;

  mirrored() = default;
  /// With a host side of its own, filled with zeros.
  explicit mirrored(std::size_t count, mirror_options how = {}) : mirrored(nullptr, count, std::move(how)) {}
  /// With the caller's array as its host side. The array must outlive it, and its end copies nothing back.
  mirrored(T *elements, std::size_t count, mirror_options how = {}) : how_(std::move(how)), size_(count) {
    pool_mirror_desc_t desc = POOL_MIRROR_INIT;
    desc.size = detail::bytes_of<T>(count);
    desc.host = elements;
    desc.name = how_.name.empty() ? nullptr : how_.name.c_str();
    desc.device = how_.device;
    desc.flags = how_.pageable ? POOL_MIRROR_PAGEABLE : 0;
    pool_mirror_t *handle = nullptr;
    check(pool_mirror_create(&handle, &desc));
    handle_.reset(handle);
  }

  /// A copy has a host side of its own, and is made on the legacy default stream: see copy_from.
  mirrored(const mirrored &other) {
    if (!other.handle_) return;
    mirror_options how = other.how_;
    how.device = other.state().device;
    *this = mirrored(other.size_, std::move(how));
    copy_from(other, stream::legacy());
  }
  mirrored &operator=(const mirrored &other) { return this == &other ? *this : *this = mirrored(other); }
  mirrored(mirrored &&) noexcept = default;
  mirrored &operator=(mirrored &&) noexcept = default;

  std::size_t size() const noexcept { return handle_ ? size_ : 0; }

  host_span<const T> read_host(stream order = nullptr) { return {access(side::host, POOL_READ, order), size_}; }
  host_span<T> modify_host(stream order = nullptr) { return {access(side::host, read_write, order), size_}; }
  host_span<T> overwrite_host(stream order = nullptr) { return {access(side::host, POOL_WRITE, order), size_}; }
  span<const T> read_device(stream order = nullptr) { return {access(side::device, POOL_READ, order), size_}; }
  span<T> modify_device(stream order = nullptr) { return {access(side::device, read_write, order), size_}; }
  span<T> overwrite_device(stream order = nullptr) { return {access(side::device, POOL_WRITE, order), size_}; }

  /// These set one side's flag, and neither copy nor touch the other.
  void validate(side which) { check(pool_mirror_validate(handle_.get(), static_cast<int>(which))); }
  void invalidate(side which) { check(pool_mirror_invalidate(handle_.get(), static_cast<int>(which))); }

  /// Frees the device side, after copying it to the host if it is the only valid one.
  void evict(stream order = nullptr) { check(pool_mirror_evict(handle_.get(), order.get())); }

  /// From a mirror of the same size: device to device if that side of it is valid, else host to host.
  void copy_from(const mirrored &other, stream order = nullptr) {
    check(pool_mirror_copy(handle_.get(), other.handle_.get(), order.get()));
  }

  /// The validity flags, and the number of transfers in each direction.
  pool_mirror_state_t state() const {
    pool_mirror_state_t result;
    check(pool_mirror_state(handle_.get(), &result));
    return result;
  }

 private:
  static_assert(std::is_trivially_copyable_v<T>, "the sides are copied as bytes");
  static_assert(alignof(T) <= 512, "the sides are aligned to 512 bytes");
  static constexpr std::uint32_t read_write = POOL_READ | POOL_WRITE;

  struct ender {
    void operator()(pool_mirror_t *handle) const noexcept { detail::warn_on_failure(pool_mirror_destroy(handle)); }
  };

  T *access(side which, std::uint32_t intent, stream order) {
    void *ptr = nullptr;
    check(pool_mirror_access(handle_.get(), &ptr, static_cast<int>(which), intent, order.get()));
    return static_cast<T *>(ptr);
  }

  std::unique_ptr<pool_mirror_t, ender> handle_;
  mirror_options how_;
  std::size_t size_ = 0;
};

}  // namespace cudapool
