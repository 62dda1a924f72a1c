// Thrust's containers and algorithms on the pool, and a texture fetch from a typed array.
#include <cuda_fp16.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include <cudapool/thrust.hpp>

#include "common.hpp"

CASE(cpp_thrust_runs_on_the_pool, "gpu") {
  cu::open();
  constexpr int count = 1 << 20;
  const cu::Stream stream = test::new_stream();
  {
    cudapool::device_vector<int> keys(count / 2);
    keys.resize(count);
    CHECK(cudapool::kind_of(keys.data().get()) == kind::device);
    const uint64_t before = cudapool::stats().allocations;
    thrust::sequence(cudapool::par_nosync(stream), keys.begin(), keys.end(), count, -1);
    thrust::sort(cudapool::par(stream), keys.begin(), keys.end());
    CHECK_GE(cudapool::stats().allocations, before + 1);

    const cudapool::device_vector<int> copy = keys;
    CHECK(copy[0] == 1 && copy[count - 1] == count);
    CHECK_EQ(thrust::reduce(cudapool::par(), copy.begin(), copy.end(), 0ll), count * (count + 1ll) / 2);
  }
  CHECK_EQ(active(), 0);
  cudapool::set_limit(kind::device, cudapool::limit::held_bytes, 64 * MiB);
  thrown_by<cudapool::out_of_memory>([] { cudapool::device_vector<int>(100 * MiB); });
}

__global__ void fetch(cudaTextureObject_t texture, float *out) { *out = tex2D<float>(texture, 1.5f, 1.5f); }

CASE(cpp_texture_reads_a_typed_array, "gpu") {
  cu::open();
  const float texels[2][2] = {{1, 2}, {3, 4}};
  const cudapool::array2d<float> image(2, 2);
  OK(cudaMemcpy2DToArray(image.get(), 0, 0, texels, sizeof texels[0], sizeof texels[0], 2, cudaMemcpyHostToDevice));
  cudaResourceDesc source{};
  source.resType = cudaResourceTypeArray;
  source.res.array.array = image.get();
  const cudaTextureDesc sampling{};
  cudaTextureObject_t texture;
  OK(cudaCreateTextureObject(&texture, &source, &sampling, nullptr));

  CHECK_EQ(cudapool::tensor<__half>({2, 2}).size_bytes(), 8);
  const cudapool::managed_buffer<float> out(1);
  fetch<<<1, 1>>>(texture, out.data());
  OK(cudaDeviceSynchronize());
  CHECK(out[0] == 4);
  OK(cudaDestroyTextureObject(texture));
}
