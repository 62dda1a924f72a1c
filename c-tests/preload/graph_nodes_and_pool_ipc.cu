// Uses the runtime's stream-ordered allocator in the ways that stay with the driver, beside blocks that the preload
// serves. It prints results and statistics, which must be the same with and without the preload.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>

#define CHECK(call) check(int(call), #call)

constexpr int count = 1 << 20;
constexpr size_t bytes = count * sizeof(int);

static void check(int status, const char *call) {
  if (status == 0) return;
  std::fprintf(stderr, "%s returned %d\n", call, status);
  std::exit(1);
}

__global__ void scale(int *to, const int *from, int factor) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  to[i] = (from ? from[i] : i % 100) * factor;
}

static void scale_on(cudaStream_t stream, int *to, const int *from, int factor) {
  scale<<<count / 256, 256, 0, stream>>>(to, from, factor);
}

static void report(const char *what, const int *values, cudaMemPool_t pool, cudaStream_t stream) {
  int last;
  CHECK(cudaMemcpyAsync(&last, values + count - 1, sizeof last, cudaMemcpyDeviceToHost, stream));
  CHECK(cudaStreamSynchronize(stream));
  std::printf("%s: last value %d; pool", what, last);
  unsigned long long figure;
  for (auto which : {cudaMemPoolAttrUsedMemCurrent, cudaMemPoolAttrUsedMemHigh, cudaMemPoolAttrReservedMemCurrent,
                     cudaMemPoolAttrReservedMemHigh}) {
    CHECK(cudaMemPoolGetAttribute(pool, which, &figure));
    std::printf(" %llu", figure);
  }
  CHECK(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrUsedMemHigh, &figure));
  std::printf("; graphs %llu\n", figure);
}

static void launch(cudaGraph_t graph, cudaStream_t stream) {
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiate(&executable, graph));
  CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaGraphDestroy(graph));
}

static void use_captured_nodes(const int *input, cudaMemPool_t pool, cudaStream_t stream) {
  int *scratch, *output;
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMallocAsync(&scratch, bytes, stream));
  CHECK(cudaMallocAsync(&output, bytes, stream));
  scale_on(stream, scratch, input, 2);
  scale_on(stream, output, scratch, 3);
  CHECK(cudaFreeAsync(scratch, stream));
  CHECK(cudaStreamEndCapture(stream, &graph));

  cudaGraphNode_t nodes[16];
  size_t node_count = 16;
  CHECK(cudaGraphGetNodes(graph, nodes, &node_count));
  for (size_t i = 0; i < node_count; i++) {
    cudaGraphNodeType type;
    CHECK(cudaGraphNodeGetType(nodes[i], &type));
    std::printf("node of type %d\n", type);
  }
  launch(graph, stream);
  report("captured nodes", output, pool, stream);
  CHECK(cudaFreeAsync(output, stream));
}

static void use_an_added_node(const int *input, cudaMemPool_t pool, cudaStream_t stream) {
  cudaMemAllocNodeParams allocation{};
  allocation.bytesize = bytes;
  allocation.poolProps.allocType = cudaMemAllocationTypePinned;
  allocation.poolProps.location.type = cudaMemLocationTypeDevice;
  cudaGraph_t graph;
  cudaGraphNode_t node;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddMemAllocNode(&node, graph, nullptr, 0, &allocation));
  launch(graph, stream);
  int *output = static_cast<int *>(allocation.dptr);
  scale_on(stream, output, input, 5);
  report("an added node", output, pool, stream);
  CHECK(cudaFree(output));
}

// The child: multiplies the block whose export data come on standard input.
static int import(int descriptor) {
  cudaMemPoolPtrExportData data;
  CHECK(read(STDIN_FILENO, &data, sizeof data) != sizeof data);
  cudaMemPool_t pool;
  CHECK(cudaMemPoolImportFromShareableHandle(&pool, reinterpret_cast<void *>(intptr_t{descriptor}),
                                             cudaMemHandleTypePosixFileDescriptor, 0));
  const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
  CHECK(cudaMemPoolSetAccess(pool, &access, 1));
  int *shared, *own;
  CHECK(cudaMemPoolImportPointer(reinterpret_cast<void **>(&shared), pool, &data));
  CHECK(cudaMallocAsync(&own, bytes, nullptr));
  scale_on(nullptr, own, shared, 7);
  scale_on(nullptr, shared, own, 1);
  CHECK(cudaFreeAsync(own, nullptr));
  CHECK(cudaFreeAsync(shared, nullptr));
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemPoolDestroy(pool));
  return 0;
}

static void share_a_pool(const int *input, cudaStream_t stream) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.handleTypes = cudaMemHandleTypePosixFileDescriptor;
  properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool;
  CHECK(cudaMemPoolCreate(&pool, &properties));
  int *shared, descriptor, pipe_ends[2], status;
  CHECK(cudaMallocAsync(&shared, bytes, pool, stream));
  scale_on(stream, shared, input, 1);
  CHECK(cudaStreamSynchronize(stream));
  cudaMemPoolPtrExportData data;
  CHECK(cudaMemPoolExportToShareableHandle(&descriptor, pool, cudaMemHandleTypePosixFileDescriptor, 0));
  CHECK(cudaMemPoolExportPointer(&data, shared));

  CHECK(pipe(pipe_ends));
  CHECK(write(pipe_ends[1], &data, sizeof data) != sizeof data);
  // A duplicate stays open in the child.
  char argument[16];
  std::snprintf(argument, sizeof argument, "%d", dup(descriptor));
  if (fork() == 0) {
    dup2(pipe_ends[0], STDIN_FILENO);
    _exit(execl("/proc/self/exe", "importer", argument, nullptr));
  }
  CHECK(wait(&status) < 0 || status != 0);
  report("a shared pool", shared, pool, stream);
  CHECK(cudaFreeAsync(shared, stream));
  CHECK(cudaMemPoolDestroy(pool));
}

int main(int argc, char **argv) {
  if (argc > 1) return import(std::atoi(argv[1]));
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 77;
  cudaStream_t stream;
  cudaMemPool_t pool;
  int *input;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaDeviceGetDefaultMemPool(&pool, 0));
  CHECK(cudaMallocAsync(&input, bytes, stream));
  scale_on(stream, input, nullptr, 1);
  report("input", input, pool, stream);
  use_captured_nodes(input, pool, stream);
  use_an_added_node(input, pool, stream);
  share_a_pool(input, stream);
  CHECK(cudaFreeAsync(input, stream));
  CHECK(cudaDeviceSynchronize());
}
