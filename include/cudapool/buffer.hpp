// Owners of pooled blocks: buffer, shared_buffer and unique_ptr.
#pragma once
#include <memory>

#include "span.hpp"

namespace cudapool {
namespace detail {

/// What buffer and shared_buffer have in common: one reference to a block, and the stream to drop it on.
template <class T, kind Kind>
class block_reference : public span<T, Kind> {
 public:
  /// The stream in whose order the block is freed. With none, the free waits for the device.
  const std::optional<cudapool::stream> &stream() const noexcept { return stream_; }

  /// Says that another stream also uses the block, so that its reuse waits for that one too.
  void record_stream(cudapool::stream other) const {
    if (this->data_) check(pool_record_stream(address(), other.get()));
  }

  /// Migrates managed memory to a device, or to cudapool::host.
  void prefetch(int destination, cudapool::stream order) const {
    static_assert(Kind == kind::managed, "only managed memory can be prefetched");
    if (this->data_) check(pool_prefetch(address(), destination, order.get()));
  }

  /// Drops the block now. Unlike the destructor, it throws on failure, and then keeps the block.
  void reset() {
    if (this->data_) check(free_block(this->data_, stream_));
    forget();
  }

 protected:
  block_reference() = default;
  block_reference(T *data, std::size_t size, std::optional<cudapool::stream> order) noexcept
      : span<T, Kind>(data, size), stream_(order) {}
  block_reference(const block_reference &other) : span<T, Kind>(other), stream_(other.stream_) {
    if (this->data_) check(pool_retain(address()));
  }
  block_reference(block_reference &&other) noexcept : span<T, Kind>(other), stream_(other.stream_) { other.forget(); }
  block_reference &operator=(const block_reference &other) { return *this = block_reference(other); }
  block_reference &operator=(block_reference &&other) noexcept {
    block_reference taken(std::move(other));
    std::swap<span<T, Kind>>(*this, taken);
    std::swap(stream_, taken.stream_);
    return *this;
  }
  ~block_reference() {
    if (this->data_) warn_on_failure(free_block(this->data_, stream_));
  }

  void *address() const noexcept { return const_cast<std::remove_cv_t<T> *>(this->data_); }
  T *forget() noexcept {
    this->size_ = 0;
    return std::exchange(this->data_, nullptr);
  }

  std::optional<cudapool::stream> stream_;
};

}  // namespace detail

/// The sole owner of `size()` uninitialised elements. Its stream must outlive it.
template <class T, kind Kind = kind::device>
class buffer : public detail::block_reference<T, Kind> {
  using base = detail::block_reference<T, Kind>;

 public:
  buffer() = default;
  explicit buffer(std::size_t count, const options &how = {})
      : base(allocate<T>(Kind, count, how), count, how.stream()) {}
  buffer(std::size_t count, cudapool::stream order) : buffer(count, options().on(order)) {}
  buffer(buffer &&) noexcept = default;
  buffer &operator=(buffer &&) noexcept = default;

  /// Takes over memory from cudaMalloc, or from its twin for this kind (malloc for system memory).
  /// If it throws, the memory is still the caller's.
  static buffer adopt(T *data, std::size_t count) { return adopt_with(data, count, nullptr, nullptr); }

  /// Takes over any memory. The last owner calls `deleter(data)`, which must not throw.
  template <class Deleter>
  static buffer adopt(T *data, std::size_t count, Deleter deleter) {
    auto kept = std::make_unique<Deleter>(std::move(deleter));
    const pool_deleter call_once = [](void *ptr, void *user) noexcept {
      (*std::unique_ptr<Deleter>(static_cast<Deleter *>(user)))(static_cast<T *>(ptr));
    };
    buffer adopted = adopt_with(data, count, call_once, kept.get());
    kept.release();
    return adopted;
  }

  /// Hands the block to another stream, which first waits for the work queued on the present one.
  void move_to(cudapool::stream next) {
    if (!this->stream_) throw error(POOL_ERROR_INVALID_VALUE, "move_to needs a buffer that was made with a stream");
    if (this->data_) check(pool_move_to_stream(this->address(), this->stream_->get(), next.get()));
    this->stream_ = next;
  }

  /// Gives up the block, which stays the pool's: free it with cudapool::deallocate.
  [[nodiscard]] T *release() noexcept { return this->forget(); }

  /// Takes an exclusive, managed or adopted block out of the pool: free it with the driver. Throws for others.
  [[nodiscard]] T *detach() {
    if (this->data_) check(pool_detach(this->address()));
    return this->forget();
  }

 private:
  static buffer adopt_with(T *data, std::size_t count, pool_deleter deleter, void *user) {
    void *const address = const_cast<std::remove_cv_t<T> *>(data);
    check(pool_adopt(address, detail::bytes_of<T>(count), static_cast<pool_kind>(Kind), deleter, user));
    buffer adopted;
    adopted.data_ = data;
    adopted.size_ = count;
    return adopted;
  }
};

/// A buffer that can be copied. Copies share the elements, by the pool's own reference count, so C
/// code can hold a share through pool_retain. Call record_stream for each other stream that uses it.
template <class T, kind Kind = kind::device>
class shared_buffer : public detail::block_reference<T, Kind> {
 public:
  shared_buffer() = default;
  shared_buffer(buffer<T, Kind> &&sole) noexcept : detail::block_reference<T, Kind>(std::move(sole)) {}
};

template <class T>
using device_buffer = buffer<T, kind::device>;
template <class T>
using managed_buffer = buffer<T, kind::managed>;
template <class T>
using pinned_buffer = buffer<T, kind::pinned>;
template <class T>
using write_combined_buffer = buffer<T, kind::write_combined>;
template <class T>
using system_buffer = buffer<T, kind::system>;

/// Frees a pooled block of any kind, in a stream's order if it has one.
struct deleter {
  void operator()(const void *ptr) const noexcept { detail::warn_on_failure(detail::free_block(ptr, stream)); }

  std::optional<cudapool::stream> stream;
};

/// For interfaces that want a standard smart pointer. It converts to std::shared_ptr<T[]>.
template <class T>
using unique_ptr = std::unique_ptr<T[], deleter>;

template <class T, kind Kind = kind::device>
unique_ptr<T> make_unique(std::size_t count, const options &how = {}) {
  return unique_ptr<T>(buffer<T, Kind>(count, how).release(), deleter{how.stream()});
}

}  // namespace cudapool
