// Sharing, adopting, detaching and IPC.
#include <cstdlib>
#include <cstring>

#include "common.hpp"
#include "support/graph.hpp"

CASE(cpp_last_share_frees, "host") {
  cudapool::shared_buffer<int, kind::system> first = cudapool::system_buffer<int>(100);
  cudapool::shared_buffer<int, kind::system> second = first, third;
  third = second;
  first[99] = 7;
  first.reset();
  second = {};
  CHECK_GE(active(kind::system), 400);
  CHECK_EQ(third[99], 7);

  int *const block = third.data();
  OK(pool_retain(block));
  third.reset();
  CHECK_GE(active(kind::system), 400);
  OK(pool_release(block));
  CHECK_EQ(active(kind::system), 0);
}

CASE(cpp_unique_ptr_converts_to_shared_ptr, "host") {
  std::shared_ptr<int[]> shared = cudapool::make_unique<int, kind::system>(100);
  CHECK_GE(active(kind::system), 400);
  shared.reset();
  CHECK_EQ(active(kind::system), 0);
}

CASE(cpp_adopted_memory_goes_to_its_deleter, "host") {
  const auto deletions = std::make_shared<int>(0);
  const auto deleter = [deletions](int *ptr) {
    ++*deletions;
    delete[] ptr;
  };
  const long holders = deletions.use_count();
  cudapool::shared_buffer<int, kind::system> first = cudapool::system_buffer<int>::adopt(new int[10], 10, deleter);
  auto second = first;
  first.reset();
  CHECK_EQ(*deletions, 0);
  thrown_by<cudapool::error>([&] { cudapool::system_buffer<int>::adopt(second.data(), 10, deleter); });
  second.reset();
  CHECK_EQ(*deletions, 1);
  CHECK_EQ(deletions.use_count(), holders);
}

CASE(cpp_adopt_and_detach_device_memory, "sim gpu") {
  cu::open();
  void *foreign, *base;
  size_t size;
  OK(cu::MemAlloc(&foreign, 4 * MiB));
  cudapool::device_buffer<char>::adopt(static_cast<char *>(foreign), 4 * MiB).reset();
  CHECK_NE(cu::MemGetAddressRange(&base, &size, foreign), 0);

  cudapool::device_buffer<char> carved(KiB), whole(KiB, options().exclusive());
  thrown_by<cudapool::error>([&] { (void)carved.detach(); });
  CHECK_EQ(carved.size(), KiB);
  char *const detached = whole.detach();
  CHECK(whole.empty() && !cudapool::kind_of(detached));
  OK(cu::MemFree(detached));
}

// Run by the next case, with the handle in hexadecimal.
CASE(cpp_ipc_reader, "") {
  cu::open();
  unsigned char bytes[sizeof(cudapool::ipc_handle)];
  for (size_t i = 0; i < sizeof bytes; i++) CHECK_EQ(sscanf(test::arguments[0] + 2 * i, "%2hhx", &bytes[i]), 1);
  cudapool::ipc_handle handle;
  memcpy(&handle, bytes, sizeof handle);
  int *address;
  {
    const cudapool::ipc_mapping<int> mapping(handle);
    address = mapping.data();
    CHECK_GE(mapping.size(), KiB / sizeof(int));
    CHECK(test::holds(address, 2, KiB));
  }
  CHECK_NE(pool_ipc_close(address), 0);
}

CASE(cpp_ipc_opens_an_interior_block, "sim gpu") {
  cu::open();
  const cudapool::device_buffer<char> first(KiB), second(KiB);
  const bool first_is_interior = cudapool::query(first.data()).segment != first.data();
  char *const interior = first_is_interior ? first.data() : second.data();
  test::fill(interior, 2, KiB);
  test::synchronize();
  const cudapool::ipc_handle handle = cudapool::ipc_export(interior);
  CHECK_NE(handle.offset, 0);
  char text[2 * sizeof handle + 1];
  for (size_t i = 0; i < sizeof handle; i++)
    snprintf(text + 2 * i, 3, "%02x", reinterpret_cast<const unsigned char *>(&handle)[i]);
  test::run_case("cpp_ipc_reader", text);
}

CASE(cpp_graphs_share_an_arena, "sim gpu") {
  cu::open();
  const cu::Stream stream = test::new_stream();
  const cudapool::arena shared;
  for (int count = 0; count < 3; count++) {
    OK(cu::StreamBeginCapture(stream, cu::capture_global));
    shared.use_in(stream);
    cudapool::device_buffer<char>(8 * MiB, cudapool::options().on(stream)).reset();
    cudapool::arena::leave(stream);
    cudapool::device_buffer<char>(2 * MiB, cudapool::options().on(stream)).reset();
    test::finish_capture(stream);
  }
  CHECK_EQ(cudapool::stats().graph_bytes, 14 * MiB);
}
