// A runtime-API program that knows nothing of cudapool. What it prints must not depend on the preload.
#include <cuda_runtime.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

#define SHOW(value) printf("%s: %lld\n", #value, (long long)(value))
#define MUST(call) must(call, #call)

namespace {

constexpr int count = 64 * 64;
constexpr size_t bytes = count * sizeof(int);

void must(cudaError_t status, const char *call) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "%s: %s\n", call, cudaGetErrorName(status));
  _Exit(1);
}

__global__ void ramp(int *values, int step) { values[blockIdx.x * 64 + threadIdx.x] = threadIdx.x * step + blockIdx.x; }

__global__ void fetch(int *values, cudaTextureObject_t texture) {
  values[blockIdx.x * 64 + threadIdx.x] = 2 * tex2D<int>(texture, threadIdx.x, blockIdx.x);
}

long long sum(const int *values) {
  std::vector<int> copy(count);
  MUST(cudaDeviceSynchronize());
  MUST(cudaMemcpy(copy.data(), values, bytes, cudaMemcpyDefault));
  return std::accumulate(copy.begin(), copy.end(), 0LL);
}

void every_kind(int step) {
  int *device, *pitched, *managed, *pinned, *combined;
  size_t pitch;
  MUST(cudaMalloc(&device, bytes));
  MUST(cudaMallocPitch(&pitched, &pitch, 1000, 64));
  MUST(cudaMallocManaged(&managed, bytes));
  MUST(cudaMallocHost(&pinned, bytes));
  MUST(cudaHostAlloc(&combined, bytes, cudaHostAllocWriteCombined | cudaHostAllocMapped));
  SHOW(pitch);
  int *combined_on_device;
  MUST(cudaHostGetDevicePointer(&combined_on_device, combined, 0));
  for (int *block : {device, pitched, managed, pinned, combined_on_device}) {
    cudaPointerAttributes attributes;
    MUST(cudaPointerGetAttributes(&attributes, block + 1));
    SHOW(attributes.type);
    ramp<<<64, 64>>>(block, step++);
    SHOW(sum(block));
  }
  MUST(cudaFreeAsync(device, 0));
  MUST(cudaFree(pitched));
  MUST(cudaFree(managed));
  MUST(cudaFreeHost(pinned));
  MUST(cudaFreeHost(combined));
}

void texture(int step) {
  int *values;
  MUST(cudaMalloc(&values, bytes));
  ramp<<<64, 64>>>(values, step);
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeArray;
  cudaArray_t &array = resource.res.array.array;
  MUST(cudaMallocArray(&array, &format, 64, 64));
  MUST(cudaMemcpy2DToArray(array, 0, 0, values, bytes / 64, bytes / 64, 64, cudaMemcpyDeviceToDevice));
  const cudaTextureDesc sampling{};
  cudaTextureObject_t texture;
  MUST(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  fetch<<<64, 64>>>(values, texture);
  SHOW(sum(values));
  MUST(cudaDestroyTextureObject(texture));
  MUST(cudaFreeArray(array));
  MUST(cudaFree(values));
}

// Another thread, whose first CUDA call this is, frees and allocates during the capture.
void graph(int step) {
  int *values, *spare;
  cudaStream_t stream;
  cudaGraph_t captured;
  cudaGraphExec_t executable;
  MUST(cudaMalloc(&values, bytes));
  MUST(cudaMalloc(&spare, bytes));
  MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  ramp<<<64, 64, 0, stream>>>(values, step);
  std::thread([&] {
    MUST(cudaFree(spare));
    MUST(cudaMalloc(&spare, bytes));
  }).join();
  MUST(cudaStreamEndCapture(stream, &captured));
  MUST(cudaGraphInstantiate(&executable, captured, 0));
  MUST(cudaGraphLaunch(executable, stream));
  SHOW(sum(values));
  MUST(cudaFree(values));
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// After this, the pool asks the driver nothing about the stream.
cudaStream_t warm(cudaStream_t stream) {
  for (int round = 0; round < 1000; round++) {
    void *block;
    MUST(cudaMallocAsync(&block, bytes, stream));
    MUST(cudaFreeAsync(block, stream));
  }
  return stream;
}

// The new stream is likely to get the handle of the old one, whose late kernel must not reach its block.
void recycled_stream(int step) {
  int *freed, *values;
  const cudaStream_t old = warm(new_stream());
  MUST(cudaMallocAsync(&freed, bytes, old));
  MUST(cudaLaunchHostFunc(old, [](void *) { std::this_thread::sleep_for(std::chrono::milliseconds(100)); }, nullptr));
  ramp<<<64, 64, 0, old>>>(freed, -step);
  MUST(cudaFreeAsync(freed, old));
  MUST(cudaStreamDestroy(old));

  const cudaStream_t heir = new_stream();
  MUST(cudaMallocAsync(&values, bytes, heir));
  ramp<<<64, 64, 0, heir>>>(values, step);
  SHOW(sum(values));
  MUST(cudaFreeAsync(values, heir));
  MUST(cudaStreamDestroy(heir));
}

// One warm stream begins a capture and another joins it. The graph must get their allocations and frees as nodes.
void captured_warm_streams(int step) {
  int *values, *scratch;
  cudaEvent_t event;
  cudaGraph_t captured;
  cudaGraphExec_t executable;
  MUST(cudaMalloc(&values, bytes));
  MUST(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  const auto follow = [&](cudaStream_t waiter, cudaStream_t first) {
    MUST(cudaEventRecord(event, first));
    MUST(cudaStreamWaitEvent(waiter, event));
  };
  const cudaStream_t origin = new_stream(), branch = new_stream();
  warm(origin), warm(branch);
  MUST(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
  for (const cudaStream_t stream : {origin, branch}) {
    if (stream == branch) follow(branch, origin);
    MUST(cudaMallocAsync(&scratch, bytes, stream));
    ramp<<<64, 64, 0, stream>>>(scratch, step++);
    MUST(cudaMemcpyAsync(values, scratch, bytes, cudaMemcpyDeviceToDevice, stream));
    MUST(cudaFreeAsync(scratch, stream));
  }
  follow(origin, branch);
  MUST(cudaStreamEndCapture(origin, &captured));
  size_t nodes = 0;
  MUST(cudaGraphGetNodes(captured, nullptr, &nodes));
  SHOW(nodes);
  MUST(cudaGraphInstantiate(&executable, captured, 0));
  MUST(cudaGraphLaunch(executable, origin));
  SHOW(sum(values));
  MUST(cudaGraphExecDestroy(executable));
  MUST(cudaGraphDestroy(captured));
  MUST(cudaFree(values));
}

void errors() {
  void *block = &block;
  SHOW(cudaMalloc(&block, 0));
  SHOW(block);
  SHOW(cudaGetLastError());
  SHOW(cudaMalloc(&block, size_t{1} << 45));
  SHOW(cudaGetLastError());
  MUST(cudaMalloc(&block, bytes));
  SHOW(cudaFreeHost(block));
  SHOW(cudaFree(block));
  SHOW(cudaFree(block));
  SHOW(cudaGetLastError());
  MUST(cudaMallocManaged(&block, bytes));
  SHOW(cudaFreeAsync(block, 0));
  SHOW(cudaGetLastError());
}

}  // namespace

int main() {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 77;
  for (int round = 1; round <= 3; round++) {
    every_kind(round);
    texture(round);
    graph(round);
    recycled_stream(round);
    captured_warm_streams(round);
    if (round == 2) MUST(cudaDeviceReset());
  }
  errors();
}
