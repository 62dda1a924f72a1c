// The pool's refusals as PyTorch's exceptions.
#pragma once

#include <c10/util/Exception.h>
#include <cudapool.h>

namespace cudapool_torch {

inline void check(pool_status status) {
  // Batch size finders look for these first words.
  TORCH_CHECK_WITH(OutOfMemoryError, status != POOL_ERROR_OUT_OF_MEMORY,
                   "CUDA out of memory. cudapool: ", pool_last_error());
  TORCH_CHECK(status == POOL_SUCCESS, "cudapool: ", pool_last_error());
}

}  // namespace cudapool_torch
