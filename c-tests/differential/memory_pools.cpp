#include "memory_pools.hpp"

#include <cudapool.h>

#include <algorithm>

#include "blocks.hpp"
#include "support/memory_pools.hpp"

namespace differential {

using test::figure, test::MiB;

constexpr size_t most_pools = 4;

static const MemoryPool &current_pool(World &world) {
  cu::MemoryPool handle;
  OK(cu::DeviceGetMemPool(&handle, 0));
  const auto found = std::find_if(world.pools.begin(), world.pools.end(),
                                  [&](const MemoryPool &pool) { return pool.handle == handle; });
  CHECK(found != world.pools.end());
  return *found;
}

void open_default_pool(World &world) { world.pools.push_front({"the default pool", test::default_pool()}); }

std::string allocate_from_a_pool(World &world, Block &block) {
  const bool is_named = world.dice.one_in(2);
  block.pool = is_named ? world.any(world.pools) : current_pool(world);
  block.start =
      static_cast<char *>(test::take_from(is_named ? block.pool.handle : nullptr, block.size, block.place->stream));
  if (getenv("CUDAPOOL_TEST_PRELOAD"))
    CHECK_EQ(pool_kind_of(block.start) == POOL_KIND_NONE, block.pool.is_exportable || getenv("CUDAPOOL_ASYNC"));
  return (is_named ? "cuMemAllocFromPoolAsync of " : "cuMemAllocAsync of ") + block.pool.name;
}

bool prepare_plain_free(World &world, const Block &block) {
  if (block.kind != Kind::stream_ordered) return true;
  if (block.pool.name == world.pools.front().name) return false;
  for (MemoryPool &pool : world.pools)
    if (pool.name == block.pool.name) pool.has_exact_figures = false;
  return true;
}

void new_pool_step(World &world) {
  if (world.pools.size() >= most_pools) destroy_pool_step(world);
  enter(world.any(world.places));
  const bool is_exportable = world.dice.one_in(4);
  world.pools.push_back({world.new_name("pool"), test::new_pool(0, is_exportable), is_exportable});
  say("  " + world.pools.back().name + (is_exportable ? ", exportable" : ""));
}

// cuda.h lets a pool be destroyed while its blocks are live or their frees are pending. But driver 580 then crashes in
// a later synchronisation, with no preload, so on a GPU the pool is drained first.
static void drain(World &world, const MemoryPool &pool) {
  for (auto next = world.blocks.begin(); next != world.blocks.end();)
    if (Block &block = *next++; block.kind == Kind::stream_ordered && block.pool.name == pool.name)
      release(world, block);
  for (const Place &place : world.places) {
    enter(place);
    OK(cu::StreamSynchronize(place.stream));
    OK(cu::CtxSynchronize());
  }
}

void destroy_pool_step(World &world) {
  if (world.pools.size() == 1) return;
  const auto pool = std::next(world.pools.begin(), 1 + world.dice.below(world.pools.size() - 1));
  if (getenv("CUDAPOOL_TEST_DRAIN_POOLS")) drain(world, *pool);
  note("destroy " + pool->name, cu::MemPoolDestroy(pool->handle));
  world.pools.erase(pool);
  say("  current is " + current_pool(world).name);
}

void choose_pool_step(World &world) {
  const MemoryPool &pool = world.any(world.pools);
  note("make " + pool.name + " current", cu::DeviceSetMemPool(0, pool.handle));
}

// How much a pool reserves for several blocks depends on where it has put them.
static void say_figures(const MemoryPool &pool) {
  if (!pool.has_exact_figures) return;
  const size_t used = figure(pool.handle, cu::used), reserved = figure(pool.handle, cu::reserved);
  const bool is_consistent = used <= reserved && reserved <= figure(pool.handle, cu::reserved_high);
  say(text("  %s: %zu used, %zu at most; %s reserved; threshold %zu", pool.name.c_str(), used,
           figure(pool.handle, cu::used_high), is_consistent ? "enough" : "too little",
           figure(pool.handle, cu::release_threshold)));
}

void pool_figures_step(World &world) {
  const Place &place = world.any(world.places);
  allocate(world, world.any(world.places), Kind::stream_ordered, world.new_size());
  if (world.blocks.size() > 1 && world.dice.one_in(2)) release(world, world.blocks.back());
  enter(place);
  for (const MemoryPool &pool : world.pools) say_figures(pool);
}

static size_t some_bytes(World &world) {
  constexpr size_t amounts[] = {0, 0, 1, 32 * MiB, 50 * MiB, 64 * MiB, SIZE_MAX};
  return world.dice.pick(amounts);
}

static void change(World &world, cu::MemoryPool pool) {
  const uint64_t zero = 0, bytes = some_bytes(world);
  switch (world.dice.below(4)) {
    case 0:
      NOTE(cu::MemPoolSetAttribute(pool, cu::used_high, &zero));
      break;
    case 1:
      NOTE(cu::MemPoolSetAttribute(pool, cu::reserved_high, &zero));
      break;
    case 2:
      note(text("set the threshold to %zu", size_t(bytes)),
           cu::MemPoolSetAttribute(pool, cu::release_threshold, &bytes));
      break;
    default:
      note(text("trim to %zu", size_t(bytes)), cu::MemPoolTrimTo(pool, bytes));
  }
}

void change_pool_step(World &world) {
  const MemoryPool &pool = world.any(world.pools);
  enter(world.any(world.places));
  change(world, pool.handle);
  say_figures(pool);
}

// With one block at a time, what is reserved is exact too.
void fresh_pool_step(World &world) {
  constexpr size_t sizes[] = {1, 1000, MiB + 1, 32 * MiB, 32 * MiB + 1, 64 * MiB, 100 * MiB};
  constexpr size_t max_sizes[] = {0, 0, MiB, 40 * MiB, 64 * MiB};
  const Place &place = world.any(world.places);
  enter(place);
  const size_t max_size = world.dice.pick(max_sizes);
  const cu::MemoryPool pool = test::new_pool(max_size);
  const auto say_after = [&](const std::string &what, int status) {
    say(text("  %s: %d; used %zu, %zu at most; reserved %zu, %zu at most", what.c_str(), status, figure(pool, cu::used),
             figure(pool, cu::used_high), figure(pool, cu::reserved), figure(pool, cu::reserved_high)));
  };
  for (int round = 0; round < 3; round++) {
    const size_t size = world.dice.pick(sizes);
    void *block;
    const int status = cu::MemAllocFromPoolAsync(&block, size, pool, place.stream);
    say_after(text("%zu of at most %zu", size, max_size), status);
    if (status) break;
    say_after("free", cu::MemFreeAsync(block, place.stream));
    say_after("synchronise", cu::StreamSynchronize(place.stream));
    change(world, pool);
  }
  NOTE(cu::MemPoolDestroy(pool));
}

void bad_pool_call_step(World &world) {
  const Place &place = world.any(world.places);
  const cu::MemoryPool pool = world.any(world.pools).handle;
  uint64_t one = 1;
  void *out;
  enter(place);
  NOTE(cu::MemAllocFromPoolAsync(&out, 0, pool, place.stream));
  NOTE(cu::MemAllocFromPoolAsync(&out, size_t{1} << 50, pool, place.stream));
  NOTE(cu::MemAllocFromPoolAsync(nullptr, 64, pool, place.stream));
  NOTE(cu::MemAllocFromPoolAsync(&out, 64, nullptr, place.stream));
  NOTE(cu::MemPoolGetAttribute(pool, 99, &one));
  NOTE(cu::MemPoolGetAttribute(pool, cu::used, nullptr));
  NOTE(cu::MemPoolSetAttribute(pool, cu::used_high, &one));
  NOTE(cu::MemPoolSetAttribute(pool, cu::reserved, &one));
  NOTE(cu::MemPoolDestroy(world.pools.front().handle));
  NOTE(cu::DeviceSetMemPool(0, nullptr));
  NOTE(cu::CtxSetCurrent(nullptr));
  NOTE(cu::MemAllocAsync(&out, 64, nullptr));
}

}  // namespace differential
