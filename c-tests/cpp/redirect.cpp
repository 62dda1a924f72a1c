// The opt-in header, in a source file with the per-thread default stream.
#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1
#include <cuda_runtime.h>

#include <thread>

#include "common.hpp"

// The half of a program that has not migrated.
namespace runtime {
static cudaError_t allocate(void **ptr, size_t size) { return cudaMalloc(ptr, size); }
static cudaError_t allocate_pinned(void **ptr, size_t size) { return cudaMallocHost(ptr, size); }
static cudaError_t free(void *ptr) { return cudaFree(ptr); }
}  // namespace runtime

#include <cudapool/redirect.h>

extern "C" cudaError_t allocate_from_c(void **ptr, size_t size);

CASE(cpp_redirect_pools_every_kind, "gpu") {
  cu::open();
  float *device, *ordered, *pitched, *managed, *pinned, *combined;
  size_t pitch;
  cudaPitchedPtr volume;
  OK(cudaMalloc(&device, KiB));
  OK(::cudaMallocAsync(&ordered, KiB, 0));
  OK(cudaMallocPitch(&pitched, &pitch, 100, 10));
  OK(cudaMalloc3D(&volume, make_cudaExtent(100, 10, 3)));
  OK(cudaMallocManaged(&managed, KiB));
  OK(cudaMallocHost(&pinned, KiB));
  OK(cudaHostAlloc(&combined, KiB, cudaHostAllocWriteCombined));
  CHECK_EQ(cudapool::stats().allocations, 4);
  CHECK_GE(cudapool::query(volume.ptr).size, volume.pitch * 30);
  OK(cudaMemset3D(volume, 1, make_cudaExtent(100, 10, 3)));
  CHECK(cudapool::kind_of(managed) == kind::managed && cudapool::kind_of(pinned) == kind::pinned);
  CHECK(cudapool::kind_of(combined) == kind::write_combined);

  OK(cudaFreeAsync(ordered, 0));
  for (void *block : std::initializer_list<void *>{device, pitched, volume.ptr, managed, nullptr}) OK(cudaFree(block));
  for (void *block : {pinned, combined}) OK(cudaFreeHost(block));
  test::check_pool_empties();
}

CASE(cpp_redirect_pools_plain_2d_arrays, "gpu") {
  cu::open();
  for (const cudaChannelFormatDesc &element : {cudaCreateChannelDesc<uchar4>(), cudaCreateChannelDesc<short2>(),
                                               cudaCreateChannelDesc<float>(), cudaCreateChannelDescHalf()}) {
    cudaArray_t image, line;
    cudaChannelFormatDesc made;
    OK(cudaMallocArray(&image, &element, 64, 64));
    OK(cudaMallocArray(&line, &element, 64));
    CHECK(cudapool::kind_of(image) == kind::array && !cudapool::kind_of(line));
    OK(cudaGetChannelDesc(&made, image));
    CHECK(made.f == element.f && made.x == element.x && made.y == element.y && made.w == element.w);
    OK(cudaFreeArray(image));
    OK(cudaFreeArray(line));
  }
  test::check_pool_empties();
}

CASE(cpp_redirect_migrates_by_halves, "gpu") {
  cu::open();
  void *plain, *ordered, *pinned, *base;
  size_t size;
  OK(runtime::allocate(&plain, 4 * MiB));
  OK(runtime::allocate(&ordered, 4 * MiB));
  OK(runtime::allocate_pinned(&pinned, KiB));
  OK(cudaFree(plain));
  CHECK_NE(cu::MemGetAddressRange(&base, &size, plain), 0);
  OK(cudaFreeAsync(ordered, 0));
  OK(cudaFreeHost(pinned));
  CHECK_EQ(cudapool::stats().frees, 0);

  void *first, *second;
  OK(cudaMalloc(&first, KiB));
  OK(cudaMalloc(&second, KiB));
  void *const interior = cudapool::query(first).segment == first ? second : first;
  CHECK_EQ(runtime::free(interior), cudaErrorInvalidValue);
}

CASE(cpp_redirect_sets_the_last_error_and_survives_a_reset, "gpu") {
  cu::open();
  char *block;
  cudapool::set_limit(kind::device, cudapool::limit::held_bytes, 64 * MiB);
  CHECK_EQ(cudaMalloc(&block, 128 * MiB), cudaErrorMemoryAllocation);
  CHECK_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  OK(cudaMalloc(&block, KiB));
  OK(cudaFree(block));
  OK(cudaGetLastError());
  CHECK_EQ(cudaFree(block), cudaErrorInvalidValue);
  CHECK_EQ(cudaGetLastError(), cudaErrorInvalidValue);

  OK(cudaDeviceReset());
  CHECK(!cudapool::kind_of(block));
  OK(cudaMalloc(&block, KiB));
  OK(cudaMemset(block, 0, KiB));
  OK(cudaDeviceSynchronize());
}

CASE(cpp_redirect_keeps_each_files_stream_zero, "gpu") {
  cu::open();
  cu::Stream seen = nullptr;
  cudapool::on_event([&](const pool_event_t &event) { seen = event.stream; });
  void *block;
  OK(cudaMallocAsync(&block, KiB, 0));
  CHECK_EQ(seen, cu::per_thread_stream);
  OK(allocate_from_c(&block, KiB));
  CHECK_NE(seen, cu::per_thread_stream);
}

CASE(cpp_redirect_spares_a_capture, "gpu") {
  cu::open();
  const cu::Stream stream = test::new_stream();
  char *freed, *filled;
  OK(cudaMalloc(&freed, KiB));
  OK(cudaMalloc(&filled, KiB));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  OK(cudaMemsetAsync(filled, 3, KiB, stream));
  std::thread([&] { OK(cudaFree(freed)); }).join();
  cudaGraph_t graph;
  OK(cudaStreamEndCapture(stream, &graph));
  CHECK_NE(pool_capture_end(), 0);  // the header has already ended the only one
}

CASE(cpp_redirect_imports, "child") {
  cu::open();
  cudaIpcMemHandle_t handle = {};
  for (size_t i = 0; i < 2 * sizeof handle; i++) handle.reserved[i / 2] |= (test::arguments[0][i] - 'a') << i % 2 * 4;
  void *block;
  OK(cudaIpcOpenMemHandle(&block, handle, cudaIpcMemLazyEnablePeerAccess));
  CHECK(test::holds(block, 2, KiB));
  OK(cudaIpcCloseMemHandle(block));
  CHECK_EQ(cudaIpcCloseMemHandle(block), cudaErrorInvalidValue);
}

CASE(cpp_redirect_exports_a_block_among_others, "gpu") {
  cu::open();
  void *blocks[3];
  for (int i = 0; i < 3; i++) {
    OK(cudaMalloc(&blocks[i], KiB));
    OK(cudaMemset(blocks[i], i + 1, KiB));
  }
  OK(cudaDeviceSynchronize());
  cudaIpcMemHandle_t handle;
  OK(cudaIpcGetMemHandle(&handle, blocks[1]));
  std::string text;
  for (const unsigned char byte : handle.reserved) text += {char('a' + byte % 16), char('a' + byte / 16)};
  test::run_case("cpp_redirect_imports", text.c_str());
}

CASE(cpp_redirect_follows_a_memory_pools_access, "gpu") {
  cu::open();
  int devices;
  OK(cudaGetDeviceCount(&devices));
  cudaMemPool_t memory_pool;
  OK(cudaDeviceGetDefaultMemPool(&memory_pool, 0));
  const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, devices - 1}, cudaMemAccessFlagsProtReadWrite};
  if (cudaMemPoolSetAccess(memory_pool, &access, 1) == cudaErrorInvalidDevice) test::skip("no peer access");
  OK(cudaGetLastError());
  void *block, *mapped;
  OK(cudaMallocAsync(&block, MiB, 0));
  OK(cudaSetDevice(devices - 1));
  constexpr int device_pointer = 3;
  OK(cu::PointerGetAttribute(&mapped, device_pointer, block));
}
