#include <c10/cuda/CUDACachingAllocator.h>

#include "../harness/cases.hpp"

namespace caching = c10::cuda::CUDACachingAllocator;

struct PyTorch {
  PyTorch() { caching::init(1); }
  ~PyTorch() { caching::emptyCache(); }
  void *allocate(std::size_t size, bench::Stream stream) { return caching::raw_alloc_with_stream(size, stream); }
  void deallocate(void *ptr, std::size_t, bench::Stream) { caching::raw_delete(ptr); }
};

int main() { return bench::run_cases<PyTorch>(); }
