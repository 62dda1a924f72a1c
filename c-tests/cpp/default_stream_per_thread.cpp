// What `nvcc --default-stream per-thread` defines.
#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1
#include <cudapool/buffer.hpp>

cudapool::device_buffer<int> allocate_on_per_thread_zero() { return {10, nullptr}; }
