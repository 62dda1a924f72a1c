// Small programs with ordinary habits, in which a cache has little to gain and something to lose.
//
// Usage: habits NAME. It reads a character before the habit and another after it, so that two processes can take turns.
// With nothing on its standard input it runs straight through.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <string>
#include <vector>

#define CHECK(call) check(call, #call)

using Checksum = unsigned long long;
constexpr size_t word = sizeof(unsigned), MiB = 1 << 20;
constexpr unsigned grid = 256, threads = 256;

static void check(cudaError_t status, const char *call) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(status));
  std::exit(1);
}

// Not allocated, so that the habit's own blocks are the first that the allocator sees.
__device__ Checksum total;

__global__ void fill(unsigned *words, size_t count, unsigned value) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) words[i] = value;
}

__global__ void add_words(const unsigned *words, size_t count) {
  Checksum sum = 0;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) sum += words[i];
  if (sum) atomicAdd(&total, sum);
}

__global__ void add_value(unsigned value) { total += value; }

struct Node {
  Node *next;
  unsigned value;
};

__global__ void add_list(const Node *node) {
  for (; node; node = node->next) total += node->value;
}

static Checksum read_total() {
  Checksum sum;
  CHECK(cudaGetLastError());
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
  return sum;
}

// A buffer is replaced by one 2% larger, from 1 MiB to 1 GiB.
static Checksum grow(bool is_async) {
  cudaStream_t stream = nullptr;
  if (is_async) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const auto give = [&](unsigned *block) { CHECK(is_async ? cudaFreeAsync(block, stream) : cudaFree(block)); };
  unsigned *buffer = nullptr, step = 0;
  size_t count = 0;
  for (size_t wanted = MiB / word; wanted <= 1024 * MiB / word; wanted += wanted / 50) {
    unsigned *larger;
    CHECK(is_async ? cudaMallocAsync(&larger, wanted * word, stream) : cudaMalloc(&larger, wanted * word));
    if (buffer) {
      CHECK(cudaMemcpyAsync(larger, buffer, count * word, cudaMemcpyDeviceToDevice, stream));
      give(buffer);
    }
    fill<<<grid, threads, 0, stream>>>(larger + count, wanted - count, ++step);
    buffer = larger;
    count = wanted;
  }
  add_words<<<grid, threads, 0, stream>>>(buffer, count);
  give(buffer);
  return read_total();
}

// Eight blocks of 64 KiB to 512 MiB are live, and no two requests are for the same size.
static Checksum vary_sizes() {
  constexpr unsigned steps = 1000, live = 8, used_words = 256;
  std::mt19937 random(1);
  std::vector<unsigned *> blocks(live);
  for (unsigned step = 0; step < steps + live; step++) {
    unsigned *&block = blocks[step % live];
    if (block) {
      add_words<<<1, threads>>>(block, used_words);
      CHECK(cudaFree(block));
    }
    if (step >= steps) continue;
    const auto pages = size_t(16 * std::exp2(13.0 * random() / std::mt19937::max()));
    CHECK(cudaMalloc(&block, pages * 4096 + step * word));
    fill<<<1, threads>>>(block, used_words, step);
  }
  return read_total();
}

static Checksum fill_managed() {
  constexpr size_t count = 16 * MiB / word;
  for (unsigned round = 0; round < 8; round++) {
    unsigned *words;
    CHECK(cudaMallocManaged(&words, count * word));
    for (size_t i = 0; i < count; i++) words[i] = unsigned(i) + round;
    add_words<<<grid, threads>>>(words, count);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(words));
  }
  return read_total();
}

// The host builds a list with a managed block for each node, and a kernel walks it.
static Checksum link_managed() {
  for (unsigned round = 0; round < 4; round++) {
    std::vector<Node *> nodes(1000);
    Node *head = nullptr;
    unsigned value = round;
    for (Node *&node : nodes) {
      CHECK(cudaMallocManaged(&node, sizeof(Node)));
      *node = {head, value++};
      head = node;
    }
    add_list<<<1, 1>>>(head);
    CHECK(cudaDeviceSynchronize());
    for (Node *node : nodes) CHECK(cudaFree(node));
  }
  return read_total();
}

// Each input is staged in a pinned buffer of its own, which is too small for the next.
static Checksum stage_once() {
  unsigned *input;
  CHECK(cudaMalloc(&input, 70 * MiB));
  for (const size_t size : {9 * MiB, 21 * MiB, 37 * MiB, 70 * MiB}) {
    unsigned *staging;
    CHECK(cudaMallocHost(&staging, size));
    for (size_t i = 0; i < size / word; i++) staging[i] = unsigned(i);
    CHECK(cudaMemcpy(input, staging, size, cudaMemcpyHostToDevice));
    CHECK(cudaFreeHost(staging));
    add_words<<<grid, threads>>>(input, size / word);
  }
  CHECK(cudaFree(input));
  return read_total();
}

// A volume of 64 to 120 elements a side is copied into a new array, and out again.
static Checksum copy_volumes() {
  constexpr size_t row = 128, most = row * row * row;
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<unsigned>();
  unsigned *source, *copy;
  CHECK(cudaMalloc(&source, most * word));
  CHECK(cudaMalloc(&copy, most * word));
  for (unsigned step = 0; step < 400; step++) {
    const size_t side = 64 + 8 * (step % 8);
    cudaMemcpy3DParms in{}, out{};
    in.extent = out.extent = make_cudaExtent(side, side, side);
    in.kind = out.kind = cudaMemcpyDeviceToDevice;
    in.srcPtr = make_cudaPitchedPtr(source, row * word, side, side);
    out.dstPtr = make_cudaPitchedPtr(copy, row * word, side, side);
    CHECK(cudaMalloc3DArray(&in.dstArray, &format, in.extent));
    out.srcArray = in.dstArray;
    fill<<<grid, threads>>>(source, row * side * side, step);
    CHECK(cudaMemcpy3D(&in));
    CHECK(cudaMemcpy3D(&out));
    add_words<<<1, threads>>>(copy + row * (side * side - 1), side);
    CHECK(cudaFreeArray(in.dstArray));
  }
  CHECK(cudaFree(source));
  CHECK(cudaFree(copy));
  return read_total();
}

static Checksum launch() {
  for (unsigned step = 0; step < 40000; step++) add_value<<<1, 1>>>(step);
  return read_total();
}

// The free bytes rightly differ under a pool, so the checksum counts the answers that leave room for the live blocks.
static Checksum poll_free_memory() {
  constexpr size_t size = 24 * MiB;
  std::vector<void *> blocks(4);
  for (void *&block : blocks) CHECK(cudaMalloc(&block, size));
  Checksum plausible = 0;
  for (unsigned step = 0; step < 12000; step++) {
    size_t free, capacity;
    CHECK(cudaMemGetInfo(&free, &capacity));
    plausible += free + blocks.size() * size <= capacity;
  }
  for (void *block : blocks) CHECK(cudaFree(block));
  return plausible;
}

static Checksum allocate_once() {
  void *block = nullptr;
  CHECK(cudaMalloc(&block, MiB));
  CHECK(cudaFree(block));
  return block != nullptr;
}

static void await_turn() {
  std::fflush(stdout);
  std::getchar();
}

int main(int argc, char **argv) {
  const std::map<std::string, Checksum (*)()> habits = {
      {"growing-buffer", [] { return grow(false); }},
      {"growing-buffer-async", [] { return grow(true); }},
      {"unique-sizes", vary_sizes},
      {"managed-filled", fill_managed},
      {"managed-tiny", link_managed},
      {"pinned-once", stage_once},
      {"arrays-3d", copy_volumes},
      {"launches", launch},
      {"mem-get-info", poll_free_memory},
      {"exit-at-once", allocate_once},
  };
  const auto habit = habits.find(argc == 2 ? argv[1] : "");
  if (habit == habits.end()) {
    std::fprintf(stderr, "usage: %s NAME, one of:\n", argv[0]);
    for (const auto &known : habits) std::fprintf(stderr, "  %s\n", known.first.c_str());
    return 2;
  }
  CHECK(cudaSetDevice(0));  // makes the context
  std::puts("ready");
  await_turn();
  const auto start = std::chrono::steady_clock::now();
  const Checksum checksum = habit->second();
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::printf("checksum %llu seconds %.7f\n", checksum, seconds.count());
  await_turn();
}
