// This file and default_stream_per_thread.cpp use the same inline functions, with two meanings of stream 0.
#include "common.hpp"

cudapool::device_buffer<int> allocate_on_per_thread_zero();

CASE(cpp_stream_zero_keeps_each_files_meaning, "sim gpu") {
  cu::open();
  std::vector<cu::Stream> seen;
  cudapool::on_event([&](const pool_event_t &event) { seen.push_back(event.stream); });
  {
    const cudapool::device_buffer<int> legacy(10, nullptr), per_thread = allocate_on_per_thread_zero();
    CHECK_EQ(legacy.stream()->get(), cu::legacy_stream);
    CHECK_EQ(per_thread.stream()->get(), cu::per_thread_stream);
  }
  CHECK_EQ(seen.size(), 4);
  CHECK(seen[1] == cu::per_thread_stream && seen[2] == cu::per_thread_stream);
  CHECK(seen[0] != cu::per_thread_stream && seen[3] != cu::per_thread_stream);
}
