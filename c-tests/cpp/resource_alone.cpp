// A resource in a program that can find RMM's headers, but neither uses nor links RMM.
#include <cudapool/resource.hpp>

#include "common.hpp"

CASE(cpp_resource_needs_no_librmm, "sim") {
  cu::open();
  OK(pool_set_option("LIMIT", "16M"));
  try {
    (void)cudapool::device_resource{}.allocate_sync(48 * MiB);
    CHECK(false);
  } catch (const cudapool::out_of_memory &error) {
    CHECK_CONTAINS(error.what(), "48.00 MiB");
  }
}
