// `cudapool top`, `trim`, `set` and `snapshot`.
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>

#include "machine.hpp"
#include "support/dice.hpp"

namespace {

std::string squeezed(const std::string &text) {
  std::istringstream words(text);
  std::string joined;
  for (std::string word; words >> word;) joined += word + " ";
  return joined;
}

// The size of each block that a trace leaves live. Every free must have its allocation, and no address is live twice.
std::map<std::string, size_t> left_live(const std::string &path) {
  std::map<std::string, size_t> live;
  std::ifstream file(path);
  std::string line;
  CHECK(getline(file, line));
  while (getline(file, line)) {
    std::istringstream row(line);
    std::string thread, time, action, pointer, size;
    for (std::string *field : {&thread, &time, &action, &pointer, &size}) getline(row, *field, ',');
    if (action == "free")
      CHECK(live.erase(pointer));
    else
      CHECK(live.emplace(pointer, std::stoull(size)).second);
  }
  return live;
}

}  // namespace

CASE(top_shows_each_process_and_card, "sim gpu") {
  Machine machine;
  CHECK_HAS(squeezed(machine.cudapool("top --json")), R"({ "cards": [], "processes": [] })");
  CHECK_HAS(machine.cudapool("top -d 0.1"), "No pooled process");
  Process process({"CUDAPOOL_LIMIT=8G", "CUDAPOOL_IDLE=0"}), stopped;
  process.run([] {
    OK(pool_scope_push("a \"model\""));
    take(GiB);
    OK(pool_scope_pop());
    for (int i = 0; i < 3; i++) give(take(16 * MiB));
    map_own_memory(4 * MiB);
    void *block;
    CHECK_EQ(try_take(&block, 9 * GiB), out_of_memory);
  });
  stopped.stop();

  const std::string json = squeezed(machine.cudapool("top --json"));
  CHECK_HAS(json, "\"pid\": " + process.id() + R"(, "answers": true, "program": "control_cases")");
  CHECK_HAS(json, "\"pid\": " + stopped.id() + R"(, "answers": false)");
  CHECK_HAS(json, R"("active_bytes": 1073741824, "cached_bytes": 16777216, "unpooled_bytes": 4194304, )"
                  R"("limit_bytes": 8589934592, "allocations": 4, "hits": 2, "failures": 1, )"
                  R"("scopes": [ { "label": "a \"model\"", "bytes": 1073741824 } ])");
  const std::string metrics = machine.cudapool("top --prometheus");
  CHECK_HAS(metrics, "# TYPE cudapool_failures_total counter\ncudapool_failures_total{pid=\"" + process.id());
  CHECK_HAS(metrics, R"(scope="a \"model\""} 1073741824)");
  const std::string table = squeezed(machine.cudapool("top -d 0.1"));
  CHECK_HAS(table, process.id() + " control_cas… 1.00G 16.0M 4.00M 8.00G 0 50.0 1");
  CHECK_HAS(table, stopped.id() + " control_cas… does not answer");
  stopped.resume();
}

CASE(trim_and_set_steer_a_running_process, "sim gpu") {
  Machine machine;
  Process process({"CUDAPOOL_IDLE=0"});
  const auto take_much = [] {
    void *block;
    return try_take(&block, GiB);
  };
  const auto cache_some = [] { give(take(GiB)); };
  process.run([] { take(64 * MiB), give_pinned(take_pinned(2 * MiB)); });
  process.run(cache_some);
  CHECK_HAS(machine.cudapool("trim " + process.id()), "gave back 1.00 GiB, and holds 64.00 MiB");
  CHECK_EQ(process.run([] { return stats(POOL_KIND_PINNED).held_bytes; }), 0);

  process.run(cache_some);
  CHECK_HAS(machine.cudapool("set " + process.id() + " limit=512M cache-blocks=none"), "LIMIT=512M\nCACHE_BLOCKS=none");
  CHECK_EQ(process.run(held), 64 * MiB);
  CHECK_EQ(process.run(take_much), out_of_memory);

  CHECK_HAS(machine.cudapool("set " + process.id() + " LIMIT=none LIMIT=plenty", 2), "expected a size");
  CHECK_HAS(machine.cudapool("set " + process.id() + " LIMT=1G", 2), "there is no option \"LIMT\"");
  CHECK_HAS(machine.cudapool("set " + process.id() + " LIMIT", 2), "expected NAME=VALUE");
  CHECK_EQ(process.run(take_much), out_of_memory);
  CHECK_HAS(machine.cudapool("trim " + std::to_string(getpid()), 2), "cannot be reached");
  process.exit();
  CHECK_HAS(machine.cudapool("trim " + process.id(), 2), "there is no process");
}

CASE(a_snapshot_of_any_size_is_taken_by_process_id, "sim") {
  Machine machine;
  Process process;
  process.run([] {
    for (int i = 0; i < 20000; i++) take(777);
  });
  const std::string snapshot = machine.cudapool("snapshot " + process.id());
  size_t blocks = 0;
  for (size_t at = 0; (at = snapshot.find("\"requested\":777", at + 1)) != std::string::npos;) blocks++;
  CHECK_EQ(blocks, 20000);
  CHECK_HAS(snapshot.substr(snapshot.size() - 100), "\"dropped_errors\":{\"count\":0,\"last\":null}}\n");
}

CASE(a_late_trace_begins_with_what_is_live, "sim gpu backings") {
  Machine machine;
  Process process;
  static void *early;
  process.run([] {
    OK(pool_scope_push("weights"));
    take(3 * MiB);
    OK(pool_scope_pop());
    early = take(KiB), take(2 * KiB), take_pinned(4 * KiB), give(take(8 * KiB));
    map_own_memory(4 * MiB);
  });
  const std::string path = machine.scratch + "/leak.csv", set = "set " + process.id();
  std::ofstream(path) << "an earlier trace\n";
  CHECK_HAS(machine.cudapool(set + " TRACE=leak.csv"), "TRACE=" + path);
  CHECK_EQ(left_live(path).size(), 5);

  OK(mkfifo((machine.scratch + "/pipe").c_str(), 0600));
  CHECK_HAS(machine.cudapool(set + " TRACE=pipe", 2), "not a regular file");
  CHECK_HAS(machine.cudapool(set + " TRACE=no/such/folder.csv", 2), "No such file");
  process.run([] { give(early), take(16 * KiB); });
  machine.cudapool(set + " TRACE=off");
  process.run([] { take(32 * KiB); });
  size_t bytes = 0;
  for (const auto &block : left_live(path)) bytes += block.second;
  CHECK_EQ(bytes, 7 * MiB + 22 * KiB);
  CHECK_EQ(machine.cudapool("report leak.csv -o leak.html").find("warning"), std::string::npos);
}

CASE(a_late_trace_is_whole_while_threads_allocate, "sim") {
  Machine machine;
  Process process;
  static std::atomic<bool> is_done;
  static std::vector<std::thread> threads;
  for (int round = 0; round < 5; round++) {
    process.run([] {
      is_done = false;
      for (uint32_t seed = 0; seed < 2; seed++)
        threads.emplace_back([dice = Dice(seed)]() mutable {
          cu::open();
          void *blocks[64] = {};
          for (; !is_done; usleep(20)) {
            void *&block = blocks[dice.below(64)];
            block = block ? (give(block), nullptr) : take(dice.size(22));
          }
          for (void *block : blocks) give(block);
        });
    });
    machine.cudapool("set " + process.id() + " TRACE=busy.csv");
    process.run([] {
      is_done = true;
      for (std::thread &thread : threads) thread.join();
      threads.clear();
    });
    machine.cudapool("set " + process.id() + " TRACE=off");
    CHECK_EQ(left_live(machine.scratch + "/busy.csv").size(), 0);
  }
}
