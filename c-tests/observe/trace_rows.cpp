// What a trace says.
#include <map>
#include <thread>

#include "children.hpp"
#include "support/all.hpp"
#include "trace_files.hpp"

static std::string hex(const void *pointer) {
  char text[32];
  snprintf(text, sizeof text, "%p", pointer);
  return text;
}

static void start() { OK(pool_set_option("TRACE", "t.csv")); }

static std::vector<Row> stop() {
  OK(pool_set_option("TRACE", ""));
  return read_trace("t.csv");
}

CASE(trace_has_a_row_for_each_event, "sim gpu") {
  const Folder folder;
  cu::open();
  const cu::Stream stream = new_stream();
  give(take(1000));
  start();
  CHECK(folder.files().empty());

  void *plain = take(1000), *refused;
  OK(pool_scope_push("=model"));
  void *named = allocate(request(POOL_KIND_PINNED, 77, POOL_STREAM_ORDERED, "a,\"b\"\nc"), stream);
  OK(pool_scope_pop());
  REFUSED(pool_malloc(&refused, SIZE_MAX), POOL_ERROR_OUT_OF_MEMORY);
  pool_request_t nowhere = request(POOL_KIND_DEVICE, 5);
  nowhere.device = 60;
  CHECK_NE(pool_allocate(&refused, &nowhere, nullptr), POOL_SUCCESS);
  give(plain);
  give(named);
  const std::string held = std::to_string(device_stats().held_bytes), label = "\"a,\"\"b\"\" c\",'=model";

  const auto rows = stop();
  CHECK_EQ(rows.size(), 6);
  CHECK_TEXT(rows[0][Thread], std::to_string(getpid()));
  CHECK(rows[0][Time].size() == 15 && rows[0][Time][2] == ':' && rows[0][Time][8] == '.');
  CHECK_TEXT(join(rows[0], Action, Stack), "allocate," + hex(plain) + ",1000,0,0,device,,," + held + ",");
  CHECK_TEXT(join(rows[1], Action, Scope), "allocate," + hex(named) + ",77," + hex(stream) + ",,pinned," + label);
  CHECK_TEXT(join(rows[2], Action, Kind), "allocate failure,(nil),18446744073709551615,0,0,device");
  CHECK_TEXT(join(rows[3], Action, Held), "allocate failure,(nil),5,0,,device,,," + held);
  CHECK_CONTAINS(rows[2][Reason].c_str(), "out of memory");
  CHECK_CONTAINS(rows[3][Reason].c_str(), "60");
  CHECK_TEXT(rows[0][Reason], "");
  CHECK_TEXT(join(rows[4], Action, Size), "free," + hex(plain) + ",1000");
  CHECK_TEXT(join(rows[5], Action, Scope), "free," + hex(named) + ",77,0,,pinned," + label);

  give(take(1));
  start();
  give(take(2));
  const auto continued = stop();
  CHECK_EQ(continued.size(), 8);
  CHECK_TEXT(continued[6][Size], "2");
}

CASE(trace_has_a_row_for_a_groups_refusal, "sim gpu") {
  const Folder folder;
  cu::open();
  pool_group_t *group;
  OK(pool_group_create(&group, KiB));
  start();
  void *refused;
  const pool_request_t large = request(POOL_KIND_DEVICE, 2000, 0, "large");
  OK(pool_scope_push("batch"));
  REFUSED(pool_group_allocate(group, &refused, &large, nullptr), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_CONTAINS(pool_last_error(), R"(named "large" in scope "batch")");
  OK(pool_scope_pop());
  const auto rows = stop();
  CHECK_EQ(rows.size(), 1);
  CHECK_TEXT(join(rows[0], Action, Scope), "allocate failure,(nil),2000,0,0,device,large,batch");
  OK(pool_group_destroy(group));
}

CASE(trace_loses_no_row_with_eight_threads, "sim gpu") {
  const Folder folder;
  const cu::Context context = cu::open();
  constexpr size_t pairs = 3000;
  start();
  std::vector<std::thread> threads;
  for (int i = 0; i < 8; i++)
    threads.emplace_back([context] {
      OK(cu::CtxSetCurrent(context));
      const cu::Stream stream = new_stream();
      for (size_t size = 1; size <= pairs; size++) give_on(stream, take_on(stream, size));
    });
  for (auto &thread : threads) thread.join();

  std::map<std::string, size_t> events;
  std::map<std::string, bool> live;
  for (const Row &row : stop()) {
    CHECK_EQ(std::stoul(row[Size]), events[row[Thread]]++ / 2 + 1);
    CHECK_EQ(live[row[Pointer]] ^= true, row[Action] == "allocate");
  }
  CHECK_EQ(events.size(), 8);
  for (const auto &thread : events) CHECK_EQ(thread.second, 2 * pairs);
}

CASE(trace_frees_what_a_reset_took, "sim gpu") {
  const Folder folder;
  cu::open();
  start();
  static int frees;
  const auto count = [](const pool_event_t *event, void *) {
    OK(pool_context_check());
    frees += event->action == POOL_EVENT_FREE;
  };
  OK(pool_set_event_callback(count, nullptr));
  void *lost = take(1000);
  OK(cu::DevicePrimaryCtxReset(0));
  cu::open();
  take(2000);
  const auto rows = stop();
  CHECK_EQ(rows.size(), 3);
  CHECK_TEXT(join(rows[1], Action, Size), "free," + hex(lost) + ",1000");
  CHECK_EQ(frees, 1);
}

namespace model {
void *load(int) { return take(1000); }
}  // namespace model

CASE(trace_stacks_start_in_the_program, "sim gpu preload") {
  const Folder folder;
  cu::open();
  OK(pool_set_option("TRACE_STACKS", "1"));
  start();
  for (int i = 0; i < 2; i++) give(model::load(i));
  const auto rows = stop();
  CHECK_EQ(rows.size(), 4);
  const std::string &stack = rows[0][Stack];
  CHECK_CONTAINS(stack.c_str(), "model::load (trace_rows.cpp:");
  CHECK_CONTAINS(stack.c_str(), " < main");
  CHECK_CONTAINS(stack.substr(0, 20).c_str(), preloaded() ? "cu::Call" : "heap::");
  CHECK(rows[1][Stack].empty());
  CHECK_TEXT(rows[2][Stack], stack);
}

CASE(trace_says_what_spilled_and_what_came_home, "sim gpu recent") {
  const Folder folder;
  cu::open();
  set_limit(POOL_LIMIT_HELD, 8 * MiB);
  OK(pool_set_option("SPILL", "64M"));
  start();
  take(2 * MiB);
  void *const block = take(20 * MiB);
  set_limit(POOL_LIMIT_HELD, POOL_UNLIMITED);
  OK(pool_bring_home(POOL_CURRENT_DEVICE, nullptr));
  const std::vector<Row> rows = stop();
  CHECK_EQ(rows.size(), 3);
  CHECK_TEXT(rows[0][Spilled], "");
  CHECK_TEXT(rows[1][Spilled], std::to_string(14 * MiB));
  CHECK_TEXT(join(rows[2], Action, Pointer), "home," + hex(block));
}
