// The pool under real kernels and the runtime API. Built with --default-stream per-thread.
#include <thread>
#include <vector>

#include "stamps.cuh"
#include "support/graph.hpp"

CASE(verifier_sees_a_wrong_stamp, "gpu") {
  start_kernels();
  void *block = take(KiB);
  stamp(block, KiB, 1, 0);
  verify(block, KiB, 2, 0);
  CHECK_EQ(wrong_stamps(), KiB / 4);
}

CASE(kernels_read_and_write_every_kind, "gpu backings") {
  start_kernels();
  for (pool_kind kind : {POOL_KIND_DEVICE, POOL_KIND_MANAGED, POOL_KIND_PINNED, POOL_KIND_WRITE_COMBINED}) {
    // The large one spans several pages.
    for (size_t size : {4 * KiB, kind == POOL_KIND_DEVICE ? 50 * MiB : 2 * MiB}) {
      void *block = allocate(request(kind, size));
      if (kind == POOL_KIND_DEVICE)
        OK(cudaMemsetAsync(block, 0x11, size, 0));
      else
        memset(block, 0x11, size);
      verify(block, size, 0x11111111, 0);
      stamp(block, size, 0x22222222, 0);
      CHECK(holds(block, 0x22, size, cudaStreamPerThread));
      OK(pool_free(block));
    }
  }
  CHECK_EQ(wrong_stamps(), 0);
}

static __global__ void fetch_texels(cudaTextureObject_t texture, float *out) {
  out[blockIdx.x * blockDim.x + threadIdx.x] = tex2D<float>(texture, threadIdx.x + 0.5f, blockIdx.x + 0.5f);
}

CASE(texture_fetch_reads_a_pooled_array, "gpu") {
  start_kernels();
  constexpr size_t width = 64, height = 32, row = width * sizeof(float);
  const pool_array_desc_t desc = {width, height, format_float, 1, 0};
  auto *fetched = static_cast<float *>(take_pinned(row * height));
  for (int round = 0; round < 2; round++) {
    std::vector<float> texels(width * height);
    for (size_t i = 0; i < texels.size(); i++) texels[i] = i + round * 0.5f;
    cu::Array array;
    OK(pool_array_malloc(&array, &desc));
    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypeArray;
    resource.res.array.array = reinterpret_cast<cudaArray_t>(array);
    OK(cudaMemcpy2DToArray(resource.res.array.array, 0, 0, texels.data(), row, row, height, cudaMemcpyHostToDevice));
    const cudaTextureDesc sampling = {};
    cudaTextureObject_t texture;
    OK(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
    fetch_texels<<<height, width>>>(texture, fetched);
    OK(cudaDeviceSynchronize());
    CHECK_EQ(memcmp(fetched, texels.data(), row * height), 0);
    OK(cudaDestroyTextureObject(texture));
    OK(pool_array_free(array));
  }
  CHECK_EQ(stats(POOL_KIND_ARRAY).hits, 1);
}

CASE(free_waits_for_a_slow_kernel, "gpu frees preload") {
  start_kernels();
  const cudaStream_t busy = new_stream(), other = new_stream();
  void *block = take(MiB);
  stamp(block, MiB, 1, busy, slow);
  give(block);
  CHECK_EQ(take(MiB), block);
  stamp(block, MiB, 2, other);
  OK(cudaDeviceSynchronize());
  verify(block, MiB, 2, other);
  CHECK_EQ(wrong_stamps(), 0);
}

CASE(literal_stream_zero_is_per_thread, "gpu") {
  start_kernels();
  for (size_t size : {4 * KiB, 4 * MiB}) {
    void *block;
    std::thread([&] {
      OK(pool_malloc_async(&block, size, 0));
      stamp(block, size, 1, 0, slow);
      OK(pool_free_async(block, 0));
    }).join();
    OK(pool_malloc_async(&block, size, 0));
    stamp(block, size, 2, 0);
    OK(cudaDeviceSynchronize());
    verify(block, size, 2, 0);
  }
  CHECK_EQ(wrong_stamps(), 0);
}

CASE(runtime_reset_leaves_no_stale_block, "gpu backings") {
  start_kernels();
  for (unsigned round = 0; round < 2; round++) {
    if (round > 0) OK(cudaDeviceReset());
    for (void *block : {take(MiB), take_on(cudaStreamPerThread, MiB), take_pinned(MiB), take_managed(MiB)}) {
      stamp(block, MiB, round, 0);
      verify(block, MiB, round, 0);
      give(block);
    }
    CHECK_EQ(wrong_stamps(), 0);
  }
}

CASE(releasing_the_cache_leaves_the_last_error_alone, "gpu preload serial") {
  start_kernels();
  const size_t percent = driver_free_bytes() / 100;
  const auto outgrow_the_cache = [](size_t size) {
    void *block;
    OK(preloaded() ? int(cudaMalloc(&block, size)) : pool_malloc(&block, size));
    give(block);
    CHECK_GE(device_stats().cached_bytes, size);
  };
  outgrow_the_cache(60 * percent);
  outgrow_the_cache(70 * percent);
  OK(cudaGetLastError());
  CHECK_EQ(cudaSetDevice(99), cudaErrorInvalidDevice);
  outgrow_the_cache(80 * percent);
  CHECK_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
}

CASE(graph_of_kernels_keeps_its_scratch, "gpu") {
  start_kernels();
  const cudaStream_t stream = new_stream();
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  void *scratch = take_on(stream, 4 * MiB);
  stamp(scratch, 4 * MiB, 1, stream);
  verify(scratch, 4 * MiB, 1, stream);
  give_on(stream, scratch);
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  OK(cudaGraphDestroy(graph));

  OK(pool_trim(0, 0));
  void *canary = take_on(stream, 4 * MiB);
  stamp(canary, 4 * MiB, 2, stream);
  for (int launch = 0; launch < 3; launch++) OK(cudaGraphLaunch(executable, stream));
  verify(canary, 4 * MiB, 2, stream);
  CHECK_EQ(wrong_stamps(), 0);
}

// Each graph has two branches. The main one cuts its scratch up, and then needs it merged and stitched around a live
// block.
CASE(graphs_of_kernels_share_an_arena, "gpu backings") {
  start_kernels();
  const cudaStream_t stream = new_stream(), side = new_stream();
  pool_arena_t *arena;
  OK(pool_arena_create(&arena));
  unsigned stamps = 0;
  const auto layer = [&](cudaStream_t on, size_t count, size_t size) {
    std::vector<void *> blocks(count);
    for (void *&block : blocks) stamp(block = take_on(on, size), size, ++stamps, on);
    for (size_t i = 0; i < count; i++) verify(blocks[i], size, stamps - count + 1 + i, on), give_on(on, blocks[i]);
  };
  cudaGraphExec_t graphs[32];
  void *outputs[32];
  size_t for_one = 0;
  for (unsigned i = 0; i < 32; i++) {
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    stamp(outputs[i] = take_on(stream, 4 * KiB), 4 * KiB, i, stream);
    OK(pool_arena_use(arena, stream));
    follow(side, stream);
    void *const first = take_on(stream, 32 * MiB), *const between = take_on(stream, 2 * MiB);
    stamp(between, 2 * MiB, i, stream);
    layer(stream, 8, 4 * MiB);
    give_on(stream, first);
    for (size_t count : {1, 4}) layer(stream, count, 64 * MiB / count), layer(side, count, 16 * MiB / count);
    verify(between, 2 * MiB, i, stream);
    give_on(stream, between);
    follow(stream, side);
    graphs[i] = finish_capture(stream);
    if (i == 0) for_one = device_stats().held_bytes;
  }
  OK(pool_arena_destroy(arena));
  CHECK_LE(device_stats().held_bytes, for_one + for_one / 4);

  OK(pool_trim(0, 0));
  void *canary = take_on(stream, 64 * MiB);
  stamp(canary, 64 * MiB, 0, stream);
  for (unsigned launch = 0; launch < 64; launch++) OK(cudaGraphLaunch(graphs[launch * 7 % 32], stream));
  verify(canary, 64 * MiB, 0, stream);
  for (unsigned i = 0; i < 32; i++) verify(outputs[i], 4 * KiB, i, stream);
  CHECK_EQ(wrong_stamps(), 0);
  for (cudaGraphExec_t graph : graphs) OK(cudaGraphExecDestroy(graph));
  CHECK(eventually([] { return device_stats().graph_bytes == 0; }));
}
