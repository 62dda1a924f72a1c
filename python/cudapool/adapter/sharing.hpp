// Tensors that are sent to another process.
#pragma once

#include <c10/cuda/CUDAGuard.h>

#include <cstring>
#include <string_view>

#include "errors.hpp"
#include "forwarder.hpp"

namespace cudapool_torch {

// PyTorch's own handles begin with a small version number.
constexpr std::string_view handle_prefix = "cudapool";

inline ShareableHandle export_block(void *ptr) {
  pool_ipc_handle_t handle;
  check(pool_ipc_export(&handle, ptr));
  return {0, std::string(handle_prefix).append(reinterpret_cast<const char *>(&handle), sizeof handle)};
}

// All that a process needs to receive the pool's tensors. It can step in at any time, since it allocates nothing.
class Importer : public Forwarder {
 public:
  using Forwarder::Forwarder;

  // CUDA's own call does not cover the pool's pages, be they this process's or received.
  void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override {
    native.enablePeerAccess(device, owner);
    check(pool_enable_peer_access(owner, device));
  }

  std::shared_ptr<void> getIpcDevPtr(std::string text) override {
    pool_ipc_handle_t handle;
    if (text.size() != handle_prefix.size() + sizeof handle || text.rfind(handle_prefix, 0) != 0) {
      return native.getIpcDevPtr(std::move(text));
    }
    std::memcpy(&handle, &text[handle_prefix.size()], sizeof handle);
    // PyTorch's guards make no context, and this thread may have none yet.
    const DeviceIndex device = c10::cuda::current_device();
    C10_CUDA_CHECK(cudaSetDevice(device));
    void *opened;
    check(pool_ipc_open(&opened, &handle));
    return {opened, [device](void *ptr) {
              const c10::cuda::CUDAGuard guard(device);
              if (cudaSetDevice(device) == cudaSuccess && pool_ipc_close(ptr) != POOL_SUCCESS) {
                TORCH_WARN("cudapool: a shared tensor was not closed: ", pool_last_error());
              }
            }};
  }
};

}  // namespace cudapool_torch
