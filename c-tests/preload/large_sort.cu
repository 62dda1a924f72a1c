// An ordinary Thrust program that sorts 1 GiB, and takes as much again for scratch.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <cstdio>

struct Key {
  __host__ __device__ unsigned operator()(size_t i) const { return unsigned(i) * 2654435761u >> 3; }
};

int main() try {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 77;
  thrust::device_vector<unsigned> keys(size_t(1) << 28);
  thrust::tabulate(keys.begin(), keys.end(), Key{});
  thrust::sort(keys.begin(), keys.end());
  const unsigned median = keys[keys.size() / 2];
  printf("sorted %d, median %u, sum %llu\n", thrust::is_sorted(keys.begin(), keys.end()), median,
         thrust::reduce(keys.begin(), keys.end(), 0ull));
} catch (const std::bad_alloc &) {
  puts("out of memory");
}
