// Names, scopes, the breakdown and the event callback.
#include <string>
#include <thread>
#include <vector>

#include "support/all.hpp"

static void check_usage(pool_status (*lookup)(const char *, pool_usage_t *), const char *label, size_t bytes,
                        size_t peak_bytes, size_t blocks) {
  pool_usage_t usage;
  OK(lookup(label, &usage));
  CHECK_EQ(usage.bytes, bytes);
  CHECK_EQ(usage.peak_bytes, peak_bytes);
  CHECK_EQ(usage.blocks, blocks);
}

CASE(names_count_current_and_peak_bytes, "sim backings") {
  cu::open();
  char name[] = "weights";
  void *small = allocate(request(POOL_KIND_DEVICE, KiB, 0, name));
  void *large = allocate(request(POOL_KIND_DEVICE, 4 * MiB, POOL_STREAM_ORDERED, name));
  name[0] = 'h';
  check_usage(pool_name_usage, "weights", 4 * MiB + KiB, 4 * MiB + KiB, 2);
  give(small);
  CHECK_EQ(take(KiB), small);
  CHECK_EQ(*query(small).name, '\0');
  give(small);
  check_usage(pool_name_usage, "weights", 4 * MiB, 4 * MiB + KiB, 1);
  give_on(nullptr, large);
  check_usage(pool_name_usage, "weights", 0, 4 * MiB + KiB, 0);
  check_usage(pool_name_usage, "heights", 0, 0, 0);
}

CASE(scopes_nest_on_each_thread, "sim preload") {
  const cu::Context context = cu::open();
  // A warm thread cache must not let a block slip past its scope.
  give(take(KiB));
  OK(pool_scope_push("model"));
  take(KiB);
  OK(pool_scope_push("optimizer"));
  void *state = take(8 * MiB);
  CHECK_EQ(strcmp(query(state).scope, "model/optimizer"), 0);
  std::thread([=] {
    OK(cu::CtxSetCurrent(context));
    CHECK_EQ(*query(take(KiB)).scope, '\0');
    give(state);
  }).join();
  OK(pool_scope_pop());
  OK(pool_scope_pop());
  CHECK_EQ(*query(take(KiB)).scope, '\0');
  check_usage(pool_scope_usage, "model", KiB, 8 * MiB + KiB, 1);
  check_usage(pool_scope_usage, "model/optimizer", 0, 8 * MiB, 0);
  check_usage(pool_scope_usage, "optimizer", 0, 0, 0);
}

CASE(scopes_that_hold_nothing_are_forgotten, "host native") {
  const auto use = [](const std::string &scope, size_t size) {
    OK(pool_scope_push(scope.c_str()));
    void *block = allocate(request(POOL_KIND_SYSTEM, size));
    OK(pool_scope_pop());
    return block;
  };
  void *block = use("server/first", KiB);
  const char *shown = query(block).scope;
  OK(pool_free(block));
  use("server/resident", KiB);
  for (int i = 0; i < 270000; i++) OK(pool_free(use("server/" + std::to_string(i), 512)));
  CHECK_EQ(strcmp(query(use("server/last", MiB)).scope, "server/last"), 0);

  check_usage(pool_scope_usage, "server", MiB + KiB, MiB + KiB, 2);
  check_usage(pool_scope_usage, "server/resident", KiB, KiB, 1);
  check_usage(pool_scope_usage, "server/210000", 0, 512, 0);
  check_usage(pool_scope_usage, "server/first", 0, 0, 0);
  CHECK_EQ(strcmp(shown, "server/first"), 0);
}

CASE(breakdown_adds_up, "sim gpu backings serial") {
  cu::open();
  void *foreign;
  OK(cu::MemAlloc(&foreign, 100 * MiB));
  for (const char *scope : {"data", "model"}) {
    OK(pool_scope_push(scope));
    OK(pool_scope_push("inner"));
    take(64 * MiB);
    take_pinned(MiB);
    OK(pool_scope_pop());
    OK(pool_scope_pop());
  }
  take(KiB);
  give(take(256 * MiB));

  pool_breakdown_t parts;
  std::string seen;
  const pool_usage_callback each_scope = [](const pool_usage_t *usage, void *seen) {
    CHECK_EQ(usage->bytes, 64 * MiB);
    *static_cast<std::string *>(seen) += usage->label;
  };
  OK(pool_breakdown(0, &parts, each_scope, &seen));
  CHECK(seen == "datamodel" || seen == "modeldata");
  CHECK_EQ(parts.active_bytes, 128 * MiB + KiB);
  CHECK_EQ(parts.unscoped_bytes, KiB);
  CHECK_GE(parts.cached_bytes, 240 * MiB);
  CHECK_GE(parts.gap_bytes, 1);
  CHECK_GE(parts.other_bytes, 100 * MiB);
  CHECK_EQ(parts.free_bytes, driver_free_bytes());
  CHECK_EQ(parts.active_bytes + parts.cached_bytes + parts.gap_bytes, device_stats().held_bytes);
  CHECK_EQ(device_stats().held_bytes + parts.other_bytes + parts.free_bytes, parts.total_bytes);
}

CASE(event_callback_sees_each_call, "sim backings valgrind") {
  cu::open();
  const cu::Stream stream = new_stream();
  age(stream);
  std::vector<pool_event_t> events;
  OK(pool_set_event_callback(
      [](const pool_event_t *event, void *user) { static_cast<std::vector<pool_event_t> *>(user)->push_back(*event); },
      &events));
  OK(pool_scope_push("step"));
  void *block = allocate(request(POOL_KIND_DEVICE, 512, POOL_STREAM_ORDERED, "mask"), stream);
  OK(pool_scope_pop());
  give_on(stream, block);
  void *refused;
  CHECK_EQ(pool_malloc(&refused, size_t(1) << 50), POOL_ERROR_OUT_OF_MEMORY);
  take_pinned(KiB);
  OK(pool_set_event_callback(nullptr, nullptr));
  take(KiB);

  CHECK_EQ(events.size(), 4);
  for (int action : {POOL_EVENT_ALLOCATE, POOL_EVENT_FREE}) {
    const pool_event_t &event = events[action];
    CHECK(event.action == action && event.ptr == block && event.size == 512 && event.stream == stream);
    CHECK(event.kind == POOL_KIND_DEVICE && event.device == 0);
    CHECK(strcmp(event.name, "mask") == 0 && strcmp(event.scope, "step") == 0);
  }
  CHECK(events[2].action == POOL_EVENT_FAILURE && !events[2].ptr && events[2].size == size_t(1) << 50);
  CHECK(events[3].kind == POOL_KIND_PINNED && events[3].device == POOL_HOST);
}
