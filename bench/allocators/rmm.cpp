#include <cstdlib>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "../harness/cases.hpp"

template <class Resource>
struct Rmm {
  explicit Rmm(std::size_t initial_size) : resource(rmm::mr::cuda_memory_resource{}, initial_size) {}
  void *allocate(std::size_t size, bench::Stream stream) {
    return resource.allocate(cuda::stream_ref{stream}, size, rmm::CUDA_ALLOCATION_ALIGNMENT);
  }
  void deallocate(void *ptr, std::size_t size, bench::Stream stream) {
    resource.deallocate(cuda::stream_ref{stream}, ptr, size, rmm::CUDA_ALLOCATION_ALIGNMENT);
  }
  Resource resource;
};

struct GrowingPool : Rmm<rmm::mr::pool_memory_resource> {
  GrowingPool() : Rmm(0) {}
};

// An arena cannot grow, so it gets all the free memory but an eighth of the card.
struct Arena : Rmm<rmm::mr::arena_memory_resource> {
  Arena() : Rmm(size(bench::device_memory())) {}
  static std::size_t size(bench::DeviceMemory card) {
    return (card.free - std::min(card.total / 8, card.free / 2)) / 256 * 256;
  }
};

int main() { return std::getenv("BENCH_RMM_ARENA") ? bench::run_cases<Arena>() : bench::run_cases<GrowingPool>(); }
