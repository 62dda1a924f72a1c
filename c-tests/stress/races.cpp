// Threads that really run at once, near a limit, judged by the order checker: `test_stress races [OPERATIONS [SEED]]`.
#include <mutex>
#include <thread>
#include <vector>

#include "round.hpp"
#include "shadow.hpp"
#include "support/all.hpp"
#include "support/dice.hpp"

namespace {

constexpr unsigned threads = 4;
constexpr size_t limit = 128 * MiB, most_blocks = 60;

struct Block {
  void *address;
  size_t size;
  cu::Stream last_used_on;
};

// Any thread may free any block.
class Yard {
 public:
  void add(const Block &block) {
    std::lock_guard<std::mutex> held(lock);
    shadow.claim(block.address, block.size);
    blocks.push_back(block);
  }

  // Null unless there are more blocks than `keep`.
  Block remove(size_t keep, Dice &dice) {
    std::lock_guard<std::mutex> held(lock);
    if (blocks.size() <= keep) return {};
    std::swap(blocks[dice.below(blocks.size())], blocks.back());
    const Block block = blocks.back();
    blocks.pop_back();
    shadow.drop(block.address);
    return block;
  }

 private:
  std::mutex lock;
  Shadow shadow;
  std::vector<Block> blocks;
};

void write_on(cu::Stream stream, const Block &block) {
  OK(sim::launch(stream, uintptr_t(block.address), block.size, CUDAPOOL_SIM_WRITE));
}

void work(Yard &yard, cu::Stream own, Dice dice, uint64_t operations) {
  for (; operations > 0; operations--) {
    Block block = {nullptr, dice.size(24), own};
    const pool_status status =
        dice.one_in(10) ? pool_malloc(&block.address, block.size) : pool_malloc_async(&block.address, block.size, own);
    if (status != POOL_ERROR_OUT_OF_MEMORY) {
      OK(status);
      write_on(own, block);
      yard.add(block);
    }

    block = yard.remove(status == POOL_SUCCESS ? most_blocks : 0, dice);
    if (!block.address) continue;
    if (dice.one_in(40)) {
      give(block.address);
    } else if (dice.one_in(4)) {
      OK(pool_move_to_stream(block.address, block.last_used_on, own));
      write_on(own, block);
      give_on(own, block.address);
    } else {
      give_on(block.last_used_on, block.address);
    }
    if (dice.one_in(50)) OK(cu::StreamSynchronize(own));
    if (dice.one_in(300)) OK(pool_trim(0, dice.size(26)));
  }
}

}  // namespace

CASE(races, "sim backings frees preload native") {
  const uint64_t operations = number_argument(0, 8000), seed = number_argument(1, test_round());
  const cu::Context context = cu::open();
  sim::pause();
  set_limit(POOL_LIMIT_HELD, limit);
  Yard yard;
  std::vector<std::thread> workers;
  for (unsigned index = 0; index < threads; index++) {
    workers.emplace_back([&, index] {
      OK(cu::CtxSetCurrent(context));
      work(yard, new_stream(), Dice(seed * threads + index), operations / threads);
    });
  }
  for (auto &worker : workers) worker.join();

  Dice dice(seed);
  while (void *left = yard.remove(0, dice).address) give(left);
  CHECK_LE(device_stats().peak_held_bytes, limit);
  CHECK_EQ(device_stats().allocations, device_stats().frees);
  check_pool_empties();
  CHECK_EQ(sim::violations(), 0);
}
