// Random use of the whole C interface, against a shadow model and the simulated driver's order checker:
// `test_stress random [OPERATIONS [SEED]]`.
#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "lanes.hpp"
#include "loans.hpp"
#include "mirrors.hpp"
#include "own_helper.hpp"
#include "round.hpp"
#include "shadow.hpp"
#include "support/dice.hpp"
#include "support/graph.hpp"
#include "support/memory_pools.hpp"
#include "unpooled.hpp"

namespace {

struct Block {
  void *address;
  size_t size, asked_size;
  pool_kind kind;
  bool named, exclusive, grouped;
  int references;
  // Where its last use is queued. If that stream has gone, only a waiting free is right.
  Lane *lane;
  unsigned generation;
  // It came from the preload's cuMemAllocAsync, and counts in a memory pool.
  bool marked = false;

  bool has_stream() const { return lane->generation == generation; }
  bool on_gpu() const { return kind != POOL_KIND_SYSTEM && kind != POOL_KIND_ARRAY; }
  size_t extent() const { return kind == POOL_KIND_ARRAY ? 1 : size; }
};

using Ranges = std::vector<std::pair<void *, size_t>>;

struct Graph {
  cu::GraphExec executable;
  int device;
  // Whether it uses the arena.
  bool shares;
  // Allocated in its capture, and freed after it.
  std::vector<void *> outputs;
  Ranges used;
};

class Walk {
 public:
  Walk(uint64_t operations, uint32_t seed) : operations(operations), dice(seed) {
    // Only when asked may the helper act, or a seed would not repeat its run.
    OK(pool_set_option("IDLE", "0"));
    OK(pool_set_option("CONTROL", "1"));
    // Work runs only when something waits for it, which is the worst case for reuse.
    sim::pause();
    for (int device = 0; device < devices; device++) lanes.open(device);
    // The helper starts with the first pool.
    give(take(1));
    OK(pool_group_create(&group, POOL_UNLIMITED));
    OK(pool_arena_create(&arena));
  }

  void run() {
    while (done < operations) {
      choose_settings();
      run_batch(500 + dice.below(5000), 0);
      if (dice.one_in(2)) scatter(dice.one_in(50) ? 300 : 8, dice.pick({1, 10, 1000}));
      audit();
      if (dice.one_in(4)) empty_pool();
    }
    empty_pool();
    OK(pool_group_destroy(group));
    OK(pool_arena_destroy(arena));
    printf("%lu operations, %lu refused for lack of memory, %lu loans, %lu host pages made\n", done, refused,
           loans.made, device_stats(0).host_pages_made + device_stats(1).host_pages_made);
  }

  void run_stitches() {
    for (size_t quiet : {1, 10, 100'000}) {
      const uint64_t before = device_stats(0).page_moves + device_stats(1).page_moves;
      scatter(quiet > 10 ? 400 : 100, quiet);
      CHECK_GE(device_stats(0).page_moves + device_stats(1).page_moves, before + 100);
      audit();
      empty_pool();
    }
  }

 private:
  void choose_settings() {
    OK(pool_set_option("FREE", dice.pick({"auto", "wait", "fence", "driver"})));
    const std::string backing = dice.pick({"auto", "auto", "segments", "pages"});
    OK(pool_set_option("BACKING", backing.c_str()));
    driver_serves_async = backing == "segments";
    OK(pool_set_option("SLACK", dice.pick({"0%", "3%", "50%"})));
    OK(pool_set_option("SPILL", cu::has_host_pages() ? dice.pick({"0", "0", "16M", "256M"}) : "0"));
    for (int device = 0; device < devices; device++) {
      const auto set = [=](int which, size_t value) {
        OK(pool_set_limit(POOL_KIND_DEVICE, device, which, value, nullptr));
      };
      set(POOL_LIMIT_HELD, dice.one_in(2) ? POOL_UNLIMITED : (32 + dice.below(600)) * MiB);
      set(POOL_LIMIT_CACHED, dice.one_in(6) ? dice.size(28) : POOL_UNLIMITED);
      set(POOL_LIMIT_CACHED_BLOCKS, dice.one_in(10) ? dice.below(20) : POOL_UNLIMITED);
    }
    most_blocks = dice.pick({4, 40, 400});
    largest_power = dice.pick({12, 20, 24, 27});
    // Calm batches let streams age and caches fill; waits would empty both.
    calm = dice.pick({1, 1, 10, 100});
  }

  // Threads take turns, so a seed always gives the same calls, yet each has a cache of its own.
  void run_batch(uint64_t count, int depth) {
    lanes.switch_thread();
    for (; count > 0 && done < operations; count--) {
      done++;
      if (depth < 2 && dice.one_in(500)) {
        std::thread([=] { run_batch(dice.below(300), depth + 1); }).join();
        lanes.switch_thread();
      }
      step();
      if (sim::violations() != 0) fail(__FILE__, __LINE__, "violation in operation %lu", done);
    }
  }

  void step() {
    if (dice.one_in(12 * calm)) return disturb();
    if (dice.one_in(150 * calm)) return reach_outside();
    if (dice.one_in(2) && blocks.size() < most_blocks) return add_block();
    if (blocks.empty()) return;
    std::swap(blocks[dice.below(blocks.size())], blocks.back());
    if (dice.one_in(5))
      share(blocks.back());
    else
      free_last(dice.one_in(10 * calm));
  }

  // Leaves gaps that are too small for the next block, with no room to grow, so that idle pages must be stitched.
  // The longest runs make more stitches than the pool keeps.
  void scatter(int rounds, size_t quiet) {
    const int device = dice.below(devices);
    OK(pool_set_option("BACKING", "pages"));
    OK(pool_trim(device, 0));
    OK(pool_set_limit(POOL_KIND_DEVICE, device, POOL_LIMIT_HELD, device_stats(device).held_bytes + 160 * MiB, nullptr));
    for (; rounds > 0 && done < operations; rounds--) {
      const auto lane = [&]() -> Lane & { return dice.one_in(quiet) ? any_lane(device) : lanes.at(device, 2); };
      void *parts[20];
      for (void *&part : parts) part = add_plain(lane(), (4 + dice.below(5)) * MiB);
      for (void *&part : parts)
        if (dice.one_in(2)) free_at(std::exchange(part, nullptr), dice.one_in(4 * quiet));
      for (int turn = 0; turn < 2; turn++) {
        const size_t room = std::count(std::begin(parts), std::end(parts), nullptr) * 6 * MiB;
        void *large = add_plain(lane(), 1 + room / 2 + dice.below(room / 2));
        if (dice.one_in(quiet)) step();
        if (dice.one_in(4 * quiet)) OK(pool_trim(device, dice.size(26)));
        free_at(large, dice.one_in(4 * quiet));
      }
      for (void *part : parts) free_at(part, false);
      if (dice.one_in(8)) OK(cu::StreamSynchronize(lanes.at(device, 2).stream));
      if (sim::violations() != 0) fail(__FILE__, __LINE__, "violation before operation %lu", done);
    }
  }

  void *add_plain(Lane &lane, size_t size) {
    done++;
    prepare_call(lane);
    void *address;
    if (!granted([&] { return pool_malloc_async(&address, size, lane.stream); })) return nullptr;
    accept(address, request(POOL_KIND_DEVICE, size, POOL_STREAM_ORDERED), false, lane);
    return address;
  }

  // Does nothing if no live block starts there.
  void free_at(void *address, bool waiting) {
    const auto starts_there = [=](const Block &block) { return block.address == address; };
    const auto found = std::find_if(blocks.begin(), blocks.end(), starts_there);
    if (found == blocks.end()) return;
    done++;
    std::swap(*found, blocks.back());
    free_last(waiting);
  }

  Lane &any_lane(int device) { return lanes.at(device, dice.one_in(2) ? 2 : dice.below(Lanes::per_device)); }

  // An explicit stream names its own device, whichever is current.
  void prepare_call(const Lane &lane) {
    if (lane.green && dice.one_in(2)) return lanes.enter_green(lane);
    lanes.make_current(lane.is_default() ? lane.device : dice.below(devices));
  }

  // Idle memory is never the reason for a refusal, so emptying the cache cannot help.
  template <class Call>
  bool granted(Call call) {
    // The driver reports a destroyed graph's end in its own time, and only then are its blocks idle.
    const bool graph_ending = graph_destroyed && sim::live().user_objects > graphs.size();
    graph_destroyed = graph_ending;
    const pool_status status = call();
    if (status == POOL_SUCCESS) return true;
    CHECK_EQ(status, POOL_ERROR_OUT_OF_MEMORY);
    refused++;
    if (graph_ending) return false;
    OK(pool_clear());
    CHECK_EQ(call(), POOL_ERROR_OUT_OF_MEMORY);
    return false;
  }

  void add_block() {
    Lane &lane = any_lane(dice.below(devices));
    const pool_kind kind = dice.one_in(4) ? dice.below(POOL_KIND_ARRAY + 1) : POOL_KIND_DEVICE;
    const bool ordered = !dice.one_in(4), plain = kind == POOL_KIND_DEVICE && !dice.one_in(4);
    pool_request_t wanted = request(kind, dice.size(kind == POOL_KIND_DEVICE ? largest_power : 21));
    if (ordered) wanted.flags |= POOL_STREAM_ORDERED;
    if (!plain && kind != POOL_KIND_ARRAY) {
      if (dice.one_in(8)) wanted.flags |= POOL_EXCLUSIVE;
      if (dice.one_in(4) && wanted.size < 16 * KiB) wanted.flags |= POOL_ZERO;
      if (dice.one_in(8)) wanted.alignment = size_t(1) << dice.below(22);
      if (dice.one_in(3)) wanted.name = "named";
    }
    const pool_array_desc_t desc = {size_t(64) << dice.below(4), 256, format_float, 1, 0};
    const pool_tensor_desc_t tensor = {POOL_ELEMENT_UINT8, 1, &wanted.size, 0, 0, {}};
    const bool scoped = !plain && dice.one_in(3), grouped = !plain && kind != POOL_KIND_ARRAY && dice.one_in(4);

    if (preloaded() && plain && ordered && dice.one_in(2)) return add_marked(wanted, lane);
    if (ordered && kind == POOL_KIND_DEVICE)
      prepare_call(lane);
    else
      lanes.make_current(lane.device);
    void *address;
    auto *array = reinterpret_cast<cu::Array *>(&address);
    if (scoped) OK(pool_scope_push("scope"));
    const bool got = granted([&] {
      if (kind == POOL_KIND_ARRAY)
        return ordered ? pool_array_malloc_async(array, &desc, lane.stream) : pool_array_malloc(array, &desc);
      if (grouped) return pool_group_allocate_tensor(group, &address, &tensor, &wanted, lane.stream);
      if (!plain) return pool_allocate(&address, &wanted, lane.stream);
      return ordered ? pool_malloc_async(&address, wanted.size, lane.stream) : pool_malloc(&address, wanted.size);
    });
    if (scoped) OK(pool_scope_pop());
    if (got) accept(address, wanted, grouped, lane);
  }

  void add_marked(const pool_request_t &wanted, Lane &lane) {
    if (driver_serves_async) return;
    prepare_call(lane);
    void *address;
    if (!granted([&] { return cu::MemAllocAsync(&address, wanted.size, lane.stream); })) return;
    accept(address, wanted, false, lane);
    blocks.back().marked = true;
  }

  void accept(void *address, const pool_request_t &wanted, bool grouped, Lane &lane) {
    const pool_block_t found = query(address);
    const bool named = wanted.name, exclusive = wanted.flags & POOL_EXCLUSIVE && !wanted.alignment;
    const Block block = {address,   found.size, wanted.size, wanted.kind, named,
                         exclusive, grouped,    1,           &lane,       lane.generation};
    CHECK(found.base == address && found.kind == wanted.kind);
    if (block.kind != POOL_KIND_ARRAY) {
      CHECK_GE(found.size, wanted.size);
      CHECK_EQ(uintptr_t(address) % std::max<size_t>(wanted.alignment, 512), 0);
    }
    if (block.kind == POOL_KIND_DEVICE) CHECK_EQ(found.device, lane.device);
    shadow.claim(address, block.extent());
    check_no_graph_uses(address, block.extent(), false);
    blocks.push_back(block);
    if (!block.on_gpu()) return;

    const bool zeros_pending = wanted.flags & POOL_ZERO && wanted.flags & POOL_STREAM_ORDERED;
    if (block.kind != POOL_KIND_DEVICE && !zeros_pending) OK(sim::host_access(address, block.size, CUDAPOOL_SIM_WRITE));
    lanes.access(lane, address, block.size, CUDAPOOL_SIM_WRITE);
    if (block.kind == POOL_KIND_DEVICE && !(wanted.flags & POOL_ZERO))
      loans.check_is_not_lent(address, wanted.size, lane.stream);
    if (wanted.flags & POOL_ZERO && dice.one_in(calm)) {
      CHECK(holds(address, 0, wanted.size, lane.stream));
      fill(address, 0xff, wanted.size, lane.stream);
    }
  }

  void share(Block &block) {
    if (!block.on_gpu() || !block.has_stream()) return;
    Lane &from = *block.lane, &to = any_lane(from.device);
    lanes.make_current(from.device);
    switch (dice.below(4)) {
      case 0:
        OK(pool_move_to_stream(block.address, from.stream, to.stream));
        block.lane = &to;
        block.generation = to.generation;
        return lanes.access(to, block.address, block.size, CUDAPOOL_SIM_READ);
      case 1:
        lanes.order(from, to);
        OK(pool_record_stream(block.address, to.stream));
        return lanes.access(to, block.address, block.size, CUDAPOOL_SIM_READ);
      case 2:
        if (block.marked) return;
        block.references++;
        OK(pool_retain(block.address));
        return;
      default:
        CHECK_EQ(query(static_cast<char *>(block.address) + dice.below(block.size)).base, block.address);
        INVALID(pool_free_async(static_cast<char *>(block.address) + 1, from.stream));
        if (block.kind == POOL_KIND_MANAGED) OK(pool_prefetch(block.address, from.device, from.stream));
        if (block.exclusive && block.kind == POOL_KIND_DEVICE && block.references == 1) detach_and_adopt(block);
    }
  }

  void detach_and_adopt(Block &block) {
    // The pool forgets what it knew of the block's streams.
    synchronize();
    if (pool_detach(block.address)) return CHECK_CONTAINS(pool_last_error(), "has spilled");
    block.named = block.exclusive = block.grouped = false;
    OK(pool_adopt(block.address, block.size, block.kind, nullptr, nullptr));
  }

  void free_last(bool waiting) {
    Block &block = blocks.back();
    waiting |= !block.has_stream();
    prepare_call(*block.lane);
    const cu::Array array = static_cast<cu::Array>(block.address);
    const cu::Stream stream = block.lane->stream;
    if (block.kind == POOL_KIND_ARRAY)
      OK(waiting ? pool_array_free(array) : pool_array_free_async(array, stream));
    else if (block.marked)
      free_marked(block, waiting);
    else
      OK(waiting ? pool_free(block.address) : pool_free_async(block.address, stream));
    if (--block.references > 0) return;
    shadow.drop(block.address);
    if (dice.one_in(50)) INVALID(pool_free(block.address));
    blocks.pop_back();
  }

  void free_marked(const Block &block, bool waiting) {
    if (!waiting) {
      OK(cu::MemFreeAsync(block.address, block.lane->stream));
      return;
    }
    // cuMemFree of such a block waits for nothing.
    lanes.make_current(block.lane->device);
    synchronize();
    OK(cu::MemFree(block.address));
  }

  // What involves another process, the helper thread, or memory that the pool only counts.
  void reach_outside() {
    lanes.make_current(0);
    const size_t choice = dice.below(8);
    if (choice < 1)
      ask_helper(
          dice.pick({"trim", "trim", "reading", "snapshot", "set SLACK=1%", "set CACHE_LIMIT=8M", "set LIMIT=200M"}));
    else if (choice < 3)
      change_unpooled();
    else if (choice < 4)
      loans.borrow(dice);
    else if (choice < 5)
      loans.end_one(dice);
    // From the first export on no free is a fence, so exports begin late.
    else if (done > operations / 2)
      lend_some();
  }

  // The helper waits until it sees the work finish, which under the preload it cannot with FREE=driver.
  void ask_helper(const char *request) {
    if (preloaded()) OK(pool_set_option("FREE", "auto"));
    sim::resume();
    CHECK_EQ(ask_own_helper(request).find("ok "), 0);
    sim::pause();
  }

  void change_unpooled() {
    if (!preloaded()) return;
    unpooled.keep_at_most(dice.below(4));
    const int device = dice.below(devices);
    const size_t size = (1 + dice.below(16)) * 2 * MiB;
    granted([&] { return unpooled.add(device, size); });
  }

  void lend_some() {
    for (const Block &block : blocks)
      if (block.kind == POOL_KIND_DEVICE && block.lane->device == 0 && dice.below(blocks.size()) < 8)
        loans.lend(dice, block.address, block.asked_size);
  }

  void disturb() {
    Lane &lane = any_lane(dice.below(devices));
    lanes.make_current(lane.device);
    const size_t choice = dice.below(24);
    if (choice < 10)
      OK(cu::StreamSynchronize(lane.stream));
    else if (choice < 11)
      synchronize();
    else if (choice < 12)
      OK(pool_trim(dice.one_in(4) ? POOL_HOST : lane.device, dice.size(28) - 1));
    else if (choice < 13 && dice.one_in(2))
      OK(pool_bring_home(lane.device, nullptr));
    else if (choice < 13)
      reserve();
    else if (choice < 17 && lane.device == 0)
      mirrors.step(dice, lane.stream);
    else if (choice < 17 || lane.is_default())
      return;
    else if (choice < 19)
      lanes.replace(lane);
    else if (choice < 21 && graphs.size() < 4)
      capture(lane);
    else if (!graphs.empty())
      use_graph(dice.one_in(2));
  }

  void reserve() {
    const pool_request_t wanted = request(POOL_KIND_DEVICE, dice.size(26), dice.below(2) * POOL_STREAM_ORDERED);
    const pool_status status = pool_reserve(&wanted);
    CHECK(status == POOL_SUCCESS || status == POOL_ERROR_OUT_OF_MEMORY);
  }

  // Only the arena's graphs may overlap.
  void check_no_graph_uses(void *address, size_t size, bool shares) {
    for (const Graph &graph : graphs)
      for (const auto &[start, length] : graph.used)
        CHECK((shares && graph.shares) || uintptr_t(address) + size <= uintptr_t(start) ||
              uintptr_t(start) + length <= uintptr_t(address));
  }

  // Blocks come and go on two branches, which now and then wait for each other.
  void capture(Lane &lane) {
    Graph graph = {nullptr, lane.device, dice.one_in(2), {}, {}};
    Lane side = {lane.device, new_stream(), 0};
    const bool announced = dice.one_in(2);
    if (announced) OK(pool_capture_begin());
    OK(cu::StreamBeginCapture(lane.stream, dice.below(3)));
    if (graph.shares) OK(pool_arena_use(arena, lane.stream));
    follow(side.stream, lane.stream);
    std::vector<void *> live[2];
    for (size_t steps = dice.pick({2, 10, 60}); steps > 0; steps--) {
      const size_t branch = dice.one_in(3);
      const Lane &on = branch ? side : lane, &other = branch ? lane : side;
      std::vector<void *> &own = live[branch];
      if (own.empty() || dice.one_in(2)) {
        if (void *block = add_scratch(graph, on)) own.push_back(block);
        continue;
      }
      std::swap(own[dice.below(own.size())], own.back());
      if (dice.one_in(8)) {
        follow(other.stream, on.stream);
        OK(pool_record_stream(own.back(), other.stream));
        lanes.access(other, own.back(), 1, CUDAPOOL_SIM_READ);
      }
      OK(pool_free_async(own.back(), on.stream));
      shadow.drop(own.back());
      own.pop_back();
    }
    follow(lane.stream, side.stream);
    graph.executable = finish_capture(lane.stream);
    if (announced) OK(pool_capture_end());
    OK(cu::StreamDestroy(side.stream));
    // They stay claimed, since not even the arena's graphs may have them while this one lives.
    for (const auto &own : live) graph.outputs.insert(graph.outputs.end(), own.begin(), own.end());
    for (void *output : graph.outputs) OK(dice.one_in(4) ? pool_free(output) : pool_free_async(output, lane.stream));
    graphs.push_back(graph);
  }

  void *add_scratch(Graph &graph, const Lane &on) {
    // With no cache an exclusive block comes from cuMemAlloc, which a capture forbids.
    const bool exclusive = dice.one_in(20) && !getenv("CUDAPOOL_DISABLE");
    const uint32_t flags = POOL_STREAM_ORDERED | (exclusive ? POOL_EXCLUSIVE : 0);
    const pool_request_t wanted = request(POOL_KIND_DEVICE, dice.size(largest_power), flags);
    void *block;
    if (const pool_status status = pool_allocate(&block, &wanted, on.stream)) {
      CHECK_EQ(status, POOL_ERROR_OUT_OF_MEMORY);
      return nullptr;
    }
    shadow.claim(block, wanted.size);
    check_no_graph_uses(block, wanted.size, graph.shares);
    graph.used.emplace_back(block, wanted.size);
    lanes.access(on, block, wanted.size, CUDAPOOL_SIM_WRITE);
    return block;
  }

  void use_graph(bool for_the_last_time) {
    std::swap(graphs[dice.below(graphs.size())], graphs.back());
    const Graph graph = graphs.back();
    lanes.make_current(graph.device);
    // The arena's graphs take turns on the legacy stream.
    OK(cu::GraphLaunch(graph.executable, graph.shares ? nullptr : any_lane(graph.device).stream));
    if (!for_the_last_time) return;
    OK(cu::GraphExecDestroy(graph.executable));
    graph_destroyed = true;
    for (void *output : graph.outputs) shadow.drop(output);
    graphs.pop_back();
  }

  void finish_work() {
    mirrors.destroy();
    while (!graphs.empty()) use_graph(true);
    for (int device = 0; device < devices; device++) {
      lanes.make_current(device);
      synchronize();
    }
    CHECK(eventually([] { return sim::live().user_objects == 0; }));
  }

  void audit() {
    finish_work();
    uint64_t bytes[devices] = {}, count[devices] = {}, marked[devices] = {}, named = 0, grouped = 0;
    for (const Block &block : blocks) {
      if (block.named) named += block.asked_size;
      if (block.grouped) grouped += block.asked_size;
      if (block.kind != POOL_KIND_DEVICE && block.kind != POOL_KIND_ARRAY) continue;
      bytes[block.lane->device] += block.size;
      count[block.lane->device]++;
      if (block.marked) marked[block.lane->device] += block.asked_size;
    }
    for (int device = 0; device < devices; device++) {
      const pool_stats_t now = device_stats(device);
      CHECK_EQ(now.allocations - now.frees, count[device]);
      CHECK_GE(now.active_bytes + now.spilled_bytes, bytes[device]);
      CHECK_LE(now.spilled_bytes, now.host_page_bytes);
      CHECK_EQ(now.held_bytes, now.active_bytes + now.cached_bytes);
      CHECK_LE(now.held_bytes, now.peak_held_bytes);
      CHECK_EQ(now.graph_bytes, 0);
      CHECK_EQ(now.unpooled_bytes, unpooled.bytes_on(device));
      if (preloaded()) CHECK_EQ(figure(default_pool(device), cu::used), marked[device]);
    }
    pool_usage_t usage;
    OK(pool_name_usage("named", &usage));
    CHECK_EQ(usage.bytes, named);
    OK(pool_group_usage(group, &usage));
    CHECK_EQ(usage.bytes, grouped);
  }

  void empty_pool() {
    finish_work();
    while (!blocks.empty()) free_last(dice.one_in(2));
    loans.end_all(dice);
    unpooled.keep_at_most(0);
    if (dice.one_in(4)) {
      const int device = dice.below(devices);
      finish_work();
      lanes.reset(device, dice.one_in(2));
    }
    for (int device = 0; device < devices; device++) {
      lanes.make_current(device);
      check_pool_empties();
    }
    const cudapool_sim_resources_t left = sim::live();
    CHECK_LE(left.allocations, 2 * devices);
    CHECK_EQ(left.pinned + left.managed + left.arrays + left.handles + left.mappings + left.imports, 0);
    CHECK_LE(left.events, 5000);
  }

  const uint64_t operations;
  Dice dice;
  Machine machine;
  Partner partner;
  Loans loans{partner};
  Unpooled unpooled;
  Lanes lanes;
  Shadow shadow;
  Mirrors mirrors;
  pool_group_t *group;
  pool_arena_t *arena;
  std::vector<Block> blocks;
  std::vector<Graph> graphs;
  uint64_t done = 0, refused = 0;
  size_t most_blocks = 0, calm = 1;
  unsigned largest_power = 20;
  bool graph_destroyed = false, driver_serves_async = false;
};

void prepare_driver() {
  cu::want_two_devices();
  setenv("CUDAPOOL_SIM_MEMORY", "1G", 1);
}

}  // namespace

CASE(random_stitches, "sim frees native") {
  prepare_driver();
  Walk(UINT64_MAX, number_argument(0, test_round())).run_stitches();
}

CASE(random, "sim preload native") {
  prepare_driver();
  Walk(number_argument(0, 50'000), number_argument(1, test_round())).run();
}
