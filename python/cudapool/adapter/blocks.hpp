// The live blocks that PyTorch has from the pool.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <cudapool/bridge.hpp>

#include "forwarder.hpp"

namespace cudapool_torch {

struct Block {
  Lease lease;
  size_t requested;
  // Where it was allocated, if a history is being recorded.
  Context context;
  // PyTorch's own streams that also use it.
  std::vector<c10::cuda::CUDAStream> users;
};

using Blocks = ska::flat_hash_map<const void *, Block>;

// PyTorch rounds sizes like this, and keeps its figures apart for small blocks and large ones.
constexpr size_t rounded(size_t size) { return (size + 511) / 512 * 512; }
constexpr bool is_small(size_t size) { return size <= 1 << 20; }

// An external stream has its handle for an id, and a handle is even. It may be destroyed at any time.
inline bool is_lasting(c10::cuda::CUDAStream stream) { return stream.id() == 0 || stream.id() % 2 != 0; }

}  // namespace cudapool_torch
