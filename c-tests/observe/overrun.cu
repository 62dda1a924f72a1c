// A kernel writes one byte past a block, which is from `pool_malloc` or, given `cuda`, from `cudaMalloc`.
#include <cudapool.h>

#include <cstdio>
#include <cstring>

__global__ void write_at(char *block, size_t offset) { block[offset] = 1; }

int main(int argc, char **argv) {
  const bool plain = argc > 1 && strcmp(argv[1], "cuda") == 0;
  const auto allocate = [&](void **block, size_t size) {
    return plain ? static_cast<int>(cudaMalloc(block, size)) : pool_malloc(block, size);
  };
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 77;

  // A larger block in the cache must not hide the end of the next one.
  void *block;
  if (allocate(&block, 1200) || (plain ? static_cast<int>(cudaFree(block)) : pool_free(block))) return 1;
  if (allocate(&block, 1000)) return 1;
  printf("pooled: %s\n", pool_kind_of(block) == POOL_KIND_NONE ? "no" : "yes");
  fflush(stdout);
  write_at<<<1, 1>>>(static_cast<char *>(block), 1000);
  printf("kernel: %s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
