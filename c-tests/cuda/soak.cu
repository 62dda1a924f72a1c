// Threads stamp and verify blocks on their own streams, near the limit: `test_soak soak [SECONDS]`.
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "stamps.cuh"
#include "support/dice.hpp"
#include "support/process.hpp"

namespace {

constexpr unsigned threads = 8, blocks_per_thread = 24;
constexpr size_t limit = 512 * MiB;

struct Block {
  void *address;
  size_t size;
  unsigned stamp;
};

std::atomic<bool> done{false};
std::atomic<unsigned> next_stamp{1};
std::atomic<uint64_t> refusals{0};

// One block at a time passes between threads, with an event for the work on it.
struct {
  std::mutex lock;
  Block block = {};
  cudaEvent_t ready;
} mailbox;

class Worker {
 public:
  explicit Worker(unsigned seed) : dice(seed) {}

  void run() {
    while (!done) {
      if (blocks.size() >= blocks_per_thread || !add_block()) drop_block();
      if (dice.one_in(20)) trade_block();
      if (dice.one_in(100)) OK(cudaStreamSynchronize(stream));
      if (dice.one_in(2000)) replace_stream();
      if (dice.one_in(5000)) OK(pool_trim(0, 0));
    }
    while (!blocks.empty()) drop_block();
    OK(cudaStreamDestroy(stream));
  }

 private:
  bool add_block() {
    Block block = {nullptr, dice.size(26), next_stamp++};
    const int status = preloaded()      ? cudaMalloc(&block.address, block.size)
                       : dice.one_in(8) ? pool_malloc(&block.address, block.size)
                                        : pool_malloc_async(&block.address, block.size, stream);
    if (status == POOL_ERROR_OUT_OF_MEMORY) {
      cudaGetLastError();
      refusals++;
      return false;
    }
    OK(status);
    stamp(block.address, block.size, block.stamp, stream, dice.one_in(50) ? slow / 100 : 0);
    blocks.push_back(block);
    return true;
  }

  void drop_block() {
    if (blocks.empty()) return;
    std::swap(blocks[dice.below(blocks.size())], blocks.back());
    const Block block = blocks.back();
    blocks.pop_back();
    verify(block.address, block.size, block.stamp, stream);
    // Still pending at the free, to spoil the stamp of an owner who comes too early.
    stamp(block.address, block.size, 0, stream);
    if (dice.one_in(50))
      OK(preloaded() ? cudaFree(block.address) : pool_free(block.address));
    else
      OK(preloaded() ? cudaFreeAsync(block.address, stream) : pool_free_async(block.address, stream));
  }

  void trade_block() {
    if (blocks.empty()) return;
    std::lock_guard<std::mutex> held(mailbox.lock);
    OK(cudaStreamWaitEvent(stream, mailbox.ready));
    OK(cudaEventRecord(mailbox.ready, stream));
    std::swap(mailbox.block, blocks.back());
    if (!blocks.back().address) blocks.pop_back();
  }

  void replace_stream() {
    while (!blocks.empty()) drop_block();
    OK(cudaStreamDestroy(stream));
    stream = new_stream();
  }

  Dice dice;
  cudaStream_t stream = new_stream();
  std::vector<Block> blocks;
};

}  // namespace

CASE(soak, "gpu backings preload serial") {
  const uint64_t seconds = number_argument(0, 3);
  start_kernels();
  set_limit(POOL_LIMIT_HELD, limit);
  OK(cudaEventCreateWithFlags(&mailbox.ready, cudaEventDisableTiming));
  std::vector<std::thread> workers;
  for (unsigned seed = 0; seed < threads; seed++) {
    workers.emplace_back([=] {
      OK(cudaSetDevice(0));
      Worker(seed).run();
    });
  }
  size_t resident[10];
  for (size_t &bytes : resident) {
    sleep_ms(seconds * 100);
    bytes = resident_bytes();
  }
  done = true;
  for (auto &worker : workers) worker.join();

  const pool_stats_t end = device_stats();
  printf("%lu allocations, %lu refused, %lu pages stitched; peak held %lu MiB; host memory in MiB:", end.allocations,
         refusals.load(), end.page_moves, end.peak_held_bytes / MiB);
  for (size_t bytes : resident) printf(" %.1f", double(bytes) / MiB);
  puts("");
  CHECK_EQ(wrong_stamps(), 0);
  CHECK_EQ(end.allocations, next_stamp - 1 - refusals);
  CHECK_GE(end.peak_held_bytes, limit * 9 / 10);
  CHECK_LE(end.peak_held_bytes, limit);
  CHECK_LE(resident[9], resident[3] + 8 * MiB);
  give(mailbox.block.address);
  check_pool_empties();
}
