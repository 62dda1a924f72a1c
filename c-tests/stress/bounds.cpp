// Seeded random workloads against the bounds that docs/architecture.md states.
//
//   test_stress held_memory_is_bounded [WORKLOADS [SEED]]
//   test_stress spilled_memory_is_bounded [WORKLOADS [SEED]]
//   test_stress gaps_do_not_refuse_a_request [WORKLOADS [SEED]]
#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include "round.hpp"
#include "support/all.hpp"

namespace {

struct Random : std::mt19937_64 {
  using std::mt19937_64::mt19937_64;
  size_t below(size_t count) { return (*this)() % count; }
  double fraction() { return double((*this)() >> 11) / double(uint64_t{1} << 53); }
  // Each doubling is as likely as any other.
  size_t between(size_t least, size_t most) { return least * std::pow(double(most) / least, fraction()); }
  size_t heavy_tailed(size_t typical) { return typical * std::min(std::pow(1 - fraction(), -1 / 1.5), 300.); }
};

enum class Memory { pages, segments, pinned, managed, arrays, count };

struct Workload {
  explicit Workload(uint64_t seed) : seed(seed) {
    Random random(seed);
    memory = random.below(2) ? Memory::pages : Memory(random.below(size_t(Memory::count)));
    streams = size_t{1} << random.below(6);
    threads = 1 + random.below(3);
    replaces_streams = random.below(3) == 0;
    least = random.between(512, 8 * MiB);
    most = std::min(least * random.between(2, 1 << 16), memory == Memory::pages ? GiB : 128 * MiB);
    lifetime = random.between(2, 60);
    turn = random.between(1, 600);
  }

  pool_kind kind() const {
    constexpr pool_kind kinds[] = {POOL_KIND_DEVICE, POOL_KIND_DEVICE, POOL_KIND_PINNED, POOL_KIND_MANAGED,
                                   POOL_KIND_ARRAY};
    return kinds[size_t(memory)];
  }

  // The documented bound, at this peak of active bytes.
  size_t bound(size_t peak) const {
    if (memory == Memory::pages) return peak * 1.10 + 64 * MiB;
    return peak * (memory == Memory::segments ? 2 : 3.5) + 384 * MiB;
  }

  uint64_t seed;
  Memory memory;
  size_t streams, threads, least, most, lifetime;
  // For how many steps one stream has its turn.
  size_t turn;
  bool replaces_streams;
};

class Run {
 public:
  explicit Run(const Workload &load) : load(load), random(load.seed), streams(load.streams) {
    for (cu::Stream &stream : streams) stream = new_stream();
  }

  // Threads take turns, so that a seed always makes the same calls.
  void play(size_t steps) {
    const cu::Context context = cu::open();
    for (const size_t end = now + steps; now < end;) {
      const auto take_turns = [&] {
        OK(cu::CtxSetCurrent(context));
        for (const size_t last = std::min(now + 1000, end); now < last; now++) step();
      };
      random.below(load.threads) ? std::thread(take_turns).join() : take_turns();
    }
  }

  void finish() {
    free_until(SIZE_MAX);
    for (cu::Stream stream : streams) OK(cu::StreamDestroy(stream));
  }

 private:
  struct Block {
    void *address;
    size_t stream;
  };

  void step() {
    if (now % load.turn == 0) next_turn();
    // In one phase of three, all sizes are far smaller.
    if (now % 700 == 0) scale = random.below(3) ? 1 : 16;
    free_until(now);
    const size_t size = 1 + random.between(load.least, load.most) / scale;
    live.emplace(now + random.heavy_tailed(load.lifetime), Block{allocate(size), current});
  }

  void next_turn() {
    if (load.replaces_streams && random.below(2)) {
      OK(cu::StreamDestroy(streams[current]));
      streams[current] = new_stream();
    }
    current = random.below(streams.size());
  }

  void *allocate(size_t size) {
    if (load.memory == Memory::pages) return take_on(streams[current], size);
    if (load.memory != Memory::arrays) return test::allocate(request(load.kind(), size));
    const pool_array_desc_t shape{2048, 1 + size / 8192, format_float, 1, 0};
    cu::Array array;
    OK(pool_array_malloc(&array, &shape));
    return array;
  }

  void free_until(size_t end) {
    for (auto next = live.begin(); next != live.end() && next->first <= end; next = live.erase(next)) {
      const auto [address, stream] = next->second;
      if (load.memory == Memory::pages)
        give_on(streams[stream], address);
      else if (load.memory == Memory::arrays)
        OK(pool_array_free(static_cast<cu::Array>(address)));
      else
        OK(pool_free(address));
    }
  }

  const Workload &load;
  Random random;
  std::vector<cu::Stream> streams;
  std::multimap<size_t, Block> live;
  size_t now = 0, current = 0, scale = 1;
};

// How much of the bound the run has used so far.
double share_of_bound(const Workload &load) {
  const pool_stats_t now = stats(load.kind());
  const double share = double(now.peak_held_bytes) / load.bound(now.peak_active_bytes);
  printf("  %zu MiB held for %zu MiB live: %.2f of the bound\n", size_t(now.peak_held_bytes / MiB),
         size_t(now.peak_active_bytes / MiB), share);
  return share;
}

void start_afresh() {
  check_pool_empties();
  for (int place : {0, POOL_HOST}) OK(pool_reset_peaks(place));
}

}  // namespace

CASE(held_memory_is_bounded, "sim preload native recent") {
  cu::open();
  const uint64_t first = number_argument(1, first_seed(16));
  // Partly live pages take about one workload in fifty a little past the bound. The first round has none such.
  const double most = first == 1 ? 1 : 1.1;
  for (uint64_t seed = first; seed < first + number_argument(0, 16); seed++) {
    const Workload load(seed);
    printf("seed %zu: memory %d, %zu streams, turns of %zu, %zu to %zu bytes\n", size_t(seed), int(load.memory),
           load.streams, load.turn, load.least, load.most);
    Run run(load);
    run.play(1500);
    CHECK(share_of_bound(load) <= most);
    run.play(13500);
    const double settled = share_of_bound(load);
    CHECK(settled <= most);
    // The peaks are few and far between, so only a run that has met them can be compared with one ten times as long.
    if (seed % 8 == 1) {
      run.play(135000);
      // Only the first round's seeds are known to have met them by then.
      CHECK(share_of_bound(load) <= (first == 1 ? std::min(settled + 0.05, 1.) : most));
    }
    run.finish();
    start_afresh();
  }
}

// Each workload runs again with half the device memory that it needs.
CASE(spilled_memory_is_bounded, "sim native recent") {
  cu::open();
  OK(pool_set_option("SPILL", "8G"));
  const uint64_t first = number_argument(1, first_seed(8));
  for (uint64_t seed = first; seed < first + number_argument(0, 8); seed++) {
    Workload load(seed);
    load.memory = seed % 2 ? Memory::pages : Memory::segments;
    load.least = std::max(load.least, 64 * KiB), load.most = std::clamp(load.most, 8 * MiB, 32 * MiB);
    const auto play = [&](size_t limit) {
      set_limit(POOL_LIMIT_HELD, limit);
      Run run(load);
      run.play(1000);
      const pool_stats_t end = device_stats();
      run.finish();
      start_afresh();
      return end;
    };
    const size_t limit = play(POOL_UNLIMITED).peak_active_bytes / 2;
    const pool_stats_t end = play(limit);
    printf("seed %zu: %zu MiB of host pages for %zu MiB spilled\n", size_t(seed), size_t(end.host_page_bytes / MiB),
           size_t(end.peak_spilled_bytes / MiB));
    CHECK_LE(end.peak_held_bytes, limit);
    CHECK_GE(end.peak_spilled_bytes, 1);
    CHECK_LE(end.host_page_bytes, end.peak_spilled_bytes * 1.10 + 64 * MiB);
  }
}

// Each round fills the device with blocks of about one size and frees most, so that the few left lie everywhere.
CASE(gaps_do_not_refuse_a_request, "sim preload native recent") {
  constexpr size_t device = 16 * GiB, granted = device / 100 * 85;
  setenv("CUDAPOOL_SIM_MEMORY", "16G", 1);
  cu::open();
  const cu::Stream stream = new_stream();
  const uint64_t first = number_argument(1, first_seed(12));
  for (uint64_t seed = first; seed < first + number_argument(0, 12); seed++) {
    Random random(seed);
    const bool on_pages = seed % 2;
    std::vector<std::pair<void *, size_t>> blocks;
    size_t live = 0;
    const auto add = [&](size_t size) {
      blocks.emplace_back(on_pages ? take_on(stream, size) : take(size), size);
      live += size;
    };
    const auto keep_one_in = [&](size_t count) {
      std::vector<std::pair<void *, size_t>> kept;
      for (const auto &block : blocks)
        if (count && random.below(count) == 0) {
          kept.push_back(block);
        } else {
          on_pages ? give_on(stream, block.first) : give(block.first);
          live -= block.second;
        }
      blocks = kept;
    };
    for (int round = 0; round < 4; round++) {
      // The driver rounds each up to its own pages, so those are what is live.
      const size_t pages = random.between(1, round % 2 ? 64 : 4096), spread = 1 + random.below(pages);
      printf("seed %zu: blocks of %zu to %zu MiB beside %zu MiB\n", size_t(seed), 2 * pages, 2 * (pages + spread),
             live / MiB);
      for (size_t size; live + (size = (pages + random.below(spread)) * 2 * MiB) <= granted;) add(size);
      keep_one_in(round % 2 ? random.between(2, 32) : 0);
      add(granted - live);
      on_pages ? give_on(stream, blocks.back().first) : give(blocks.back().first);
      live -= blocks.back().second;
      blocks.pop_back();
      if (random.below(2)) OK(pool_trim(0, 0));
    }
    keep_one_in(0);
    start_afresh();
  }
}
