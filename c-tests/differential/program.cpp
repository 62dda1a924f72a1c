// A seeded random program of driver calls: `differential transcript [SEED [STEPS]]`. It prints only what a correct
// program can count on, so compare.sh can demand the same text of the driver, the preload and the simulator.
#include "bad_arguments.hpp"
#include "blocks.hpp"
#include "captures.hpp"
#include "contexts.hpp"
#include "memory_pools.hpp"
#include "queries.hpp"
#include "sharing.hpp"
#include "steering.hpp"

using namespace differential;

namespace {

struct Step {
  const char *name;
  void (*take)(World &);
  size_t weight;
};

// Those that make a context or a process are rare, since each takes a GPU a good part of a second.
constexpr Step steps[] = {
    {"allocate", allocate_step, 60},
    {"free", free_step, 40},
    {"write", write_step, 10},
    {"read", read_step, 30},
    {"array", array_step, 8},
    {"host function", host_function_step, 3},
    {"query", query_step, 40},
    {"past the end", past_the_end_step, 8},
    {"sync memops", sync_memops_step, 8},
    {"register", register_step, 4},
    {"export", export_step, 24},
    {"shared use", shared_use_step, 8},
    {"import", import_step, 6},
    {"exporter frees", exporter_frees_step, 4},
    {"exporter exits", exporter_exits_step, 1},
    {"new context", new_context_step, 4},
    {"end context", end_context_step, 2},
    {"reset", reset_step, 1},
    {"new pool", new_pool_step, 6},
    {"destroy pool", destroy_pool_step, 3},
    {"choose pool", choose_pool_step, 4},
    {"pool figures", pool_figures_step, 16},
    {"change pool", change_pool_step, 8},
    {"fresh pool", fresh_pool_step, 6},
    {"capture", capture_step, 12},
    {"bad allocation", bad_allocation_step, 2},
    {"bad free", bad_free_step, 6},
    {"bad pool call", bad_pool_call_step, 2},
    {"bad query", bad_query_step, 4},
};

const Step &choose(test::Dice &dice) {
  size_t total = 0;
  for (const Step &step : steps) total += step.weight;
  const Step *step = steps;
  for (size_t roll = dice.below(total); roll >= step->weight; step++) roll -= step->weight;
  return *step;
}

}  // namespace

CASE(transcript, "child") {
  World world(test::number_argument(0, 1));
  const uint64_t count = test::number_argument(1, 500);
  Steering steering(test::number_argument(0, 1));
  open_primary(world);
  open_default_pool(world);
  for (uint64_t number = 1; number <= count; number++) {
    const Step &step = choose(world.dice);
    say("step " + std::to_string(number) + ": " + step.name);
    steering.before_step();
    step.take(world);
  }
  say("the end");
  while (!world.blocks.empty()) release(world, world.blocks.front());
  world.peer.stop();
}
