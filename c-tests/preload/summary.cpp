// What STATS tells the user of an unmodified program.
#include <fcntl.h>
#include <sys/mman.h>

#include "calls.hpp"
#include "observe/trace_files.hpp"
#include "support/process.hpp"

namespace {

std::string summary_of(const char *name, const char *argument = nullptr) {
  setenv("CUDAPOOL_STATS", "1", 1);
  return run_case(name, argument);
}

bool has(const std::string &summary, const char *part) { return summary.find(part) != std::string::npos; }

}  // namespace

CASE(loop_beside_a_mapping, "child") {
  cu::open();
  for (int round = 0; round < 1000; round++) give(take(4 * MiB));
  const cu::AllocationProperties properties{0};
  uint64_t handle;
  OK(cu::call("cuMemCreate", &handle, 64 * MiB, &properties, uint64_t{0}));
}

// A framework is known by the name of its library.
CASE(one_block_for_a_cache, "child") {
  const Folder folder;
  if (arguments[0])
    CHECK_NE(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, open(arguments[0], O_CREAT, 0600), 0), MAP_FAILED);
  cu::open();
  take(256 * MiB);
}

CASE(preload_summary_says_what_was_saved_and_what_was_not_pooled, "sim gpu") {
  cu::open();
  setenv("CUDAPOOL_LIMIT", "1G", 1);
  const std::string summary = summary_of("loop_beside_a_mapping");
  CHECK_CONTAINS(summary.c_str(), "in all, limit 1.00 GiB; pooled ");
  CHECK_CONTAINS(summary.c_str(), "not pooled 64.00 MiB (own mappings 64.00 MiB)");
  CHECK_CONTAINS(summary.c_str(), "device 0: 1999 driver calls saved, or about ");
  CHECK(!has(summary, "idle"));
  setenv("CUDAPOOL_DISABLE", "1", 1);
  CHECK(has(summary_of("loop_beside_a_mapping"), "no driver calls saved"));
}

CASE(preload_summary_says_when_another_cache_left_the_pool_idle, "sim") {
  CHECK(has(summary_of("one_block_for_a_cache"), "If it has a cache of its own"));
  CHECK(has(summary_of("one_block_for_a_cache", "libc10_cuda.so"), "cudapool.use_in_pytorch()"));
  CHECK(has(summary_of("one_block_for_a_cache", "xla_cuda_plugin.so"), "XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async"));
  setenv("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async", 1);
  CHECK(!has(summary_of("one_block_for_a_cache", "xla_cuda_plugin.so"), "idle"));
}
