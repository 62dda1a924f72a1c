// PyTorch gives a freed block only to the stream that allocated it, so a program may use the block on another stream
// without saying so, as long as the first waits before it goes on. The pool would give it to any stream. So a block
// also waits for the stream that is current when it is dropped, which is where such a program has used it.
#pragma once

#include "blocks.hpp"

namespace cudapool_torch {

// PyTorch's table of current streams ends with the thread, and tensors may be dropped after that.
inline thread_local bool has_current_streams = false;

inline c10::cuda::CUDAStream current_stream() {
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
  // It is made after the table, and so is destroyed before it.
  static thread_local const struct Witness {
    Witness() { has_current_streams = true; }
    ~Witness() { has_current_streams = false; }
  } witness;
  return stream;
}

inline void hold_back_for_current_stream(Block &block) {
  if (!has_current_streams) return;
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(block.lease.device);
  const bool is_new =
      stream.stream() != block.lease.stream && !std::count(block.users.begin(), block.users.end(), stream);
  if (is_new && is_lasting(stream) && bridge_hold_back(&block.lease, stream.stream())) block.users.push_back(stream);
}

}  // namespace cudapool_torch
