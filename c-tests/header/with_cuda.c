/* Compiled, not run: cudapool.h beside CUDA's headers, in either order, and with their types and numbers. */
#ifdef CUDAPOOL_FIRST
#include <cudapool.h>
#endif
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cudapool.h>

#define SAME(name, ours, theirs) typedef char name[(int)(ours) == (int)(theirs) ? 1 : -1]
SAME(success, POOL_SUCCESS, cudaSuccess);
SAME(invalid_value, POOL_ERROR_INVALID_VALUE, cudaErrorInvalidValue);
SAME(out_of_memory, POOL_ERROR_OUT_OF_MEMORY, cudaErrorMemoryAllocation);
SAME(no_driver, POOL_ERROR_NO_DRIVER, cudaErrorInsufficientDriver);
SAME(no_device, POOL_ERROR_NO_DEVICE, cudaErrorNoDevice);
SAME(invalid_device, POOL_ERROR_INVALID_DEVICE, cudaErrorInvalidDevice);
SAME(not_supported, POOL_ERROR_NOT_SUPPORTED, cudaErrorNotSupported);
SAME(ipc_handle, sizeof(((pool_ipc_handle_t *)0)->driver_handle), sizeof(CUipcMemHandle));

pool_status takes_cudas_handles(void **block, cudaStream_t from, CUstream to, CUcontext context, CUarray array) {
  return pool_malloc_async(block, 1, from) | pool_move_to_stream(*block, from, to) | pool_context_add(context) |
         pool_array_free_async(array, to);
}
