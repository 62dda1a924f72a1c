// Standard containers on the pool.
#include <list>
#include <numeric>

#include "common.hpp"

CASE(cpp_vector_grows_in_pinned_memory, "sim gpu") {
  cu::open();
  {
    std::vector<int, cudapool::pinned_allocator<int>> numbers;
    for (int i = 1; i <= 1000; i++) numbers.push_back(i);
    CHECK_EQ(std::accumulate(numbers.begin(), numbers.end(), 0), 500500);
    CHECK(cudapool::kind_of(numbers.data()) == kind::pinned);
  }
  CHECK_EQ(active(kind::pinned), 0);
}

CASE(cpp_allocator_rebinds_for_nodes, "host") {
  std::list<std::string, cudapool::system_allocator<std::string>> words{"one", "two"};
  CHECK(cudapool::kind_of(&words.back()) == kind::system);
  words.clear();
  CHECK_EQ(active(kind::system), 0);
}

CASE(cpp_pmr_resource_keeps_its_contract, "host") {
  std::pmr::memory_resource *const resource = cudapool::pmr_resource<kind::system>();
  CHECK(*resource == *cudapool::pmr_resource<kind::system>() && *resource != *cudapool::pmr_resource<kind::pinned>());
  CHECK(cudapool::kind_of(std::pmr::vector<int>(100, resource).data()) == kind::system);

  void *const empty = resource->allocate(0);
  void *const aligned = resource->allocate(1, 4096);
  CHECK(cudapool::kind_of(empty) == kind::system);
  CHECK_EQ(uintptr_t(aligned) % 4096, 0);
  resource->deallocate(empty, 0);
  resource->deallocate(aligned, 1, 4096);
  CHECK_EQ(active(kind::system), 0);
}
