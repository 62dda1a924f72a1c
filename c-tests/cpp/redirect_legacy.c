/* A C99 source file that has migrated, and keeps the legacy default stream. */
#include <cudapool/redirect.h>

cudaError_t allocate_from_c(void **ptr, size_t size) { return cudaMallocAsync(ptr, size, 0); }
