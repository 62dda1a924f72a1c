// Sharing a device block with another process.
#pragma once
#include <memory>

#include "error.hpp"

namespace cudapool {

/// Plain bytes: send them by any means.
using ipc_handle = pool_ipc_handle_t;

/// The block must stay live while another process has it open.
inline ipc_handle ipc_export(const void *ptr) {
  ipc_handle handle;
  check(pool_ipc_export(&handle, ptr));
  return handle;
}

/// Another process's block, open for as long as this lives.
template <class T>
class ipc_mapping {
 public:
  explicit ipc_mapping(const ipc_handle &handle) : size_(handle.size / sizeof(T)) {
    void *ptr = nullptr;
    check(pool_ipc_open(&ptr, &handle));
    data_.reset(ptr);
  }

  T *data() const noexcept { return static_cast<T *>(data_.get()); }
  /// At least the count that the exporter asked for.
  std::size_t size() const noexcept { return data_ ? size_ : 0; }

 private:
  struct closer {
    void operator()(void *ptr) const noexcept { detail::warn_on_failure(pool_ipc_close(ptr)); }
  };
  std::unique_ptr<void, closer> data_;
  std::size_t size_;
};

}  // namespace cudapool
