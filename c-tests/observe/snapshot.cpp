// The snapshot accounts for every byte that the pool holds.
#include <string>

#include "support/all.hpp"

static std::string snapshot() {
  char *json;
  OK(pool_snapshot(&json));
  const std::string text = json;
  pool_snapshot_free(json);
  return text;
}

// The object in a list of blocks that starts at this address.
static std::string block_at(const std::string &json, const void *address) {
  char key[64];
  snprintf(key, sizeof key, "{\"address\":\"%p\"", address);
  CHECK_CONTAINS(json.c_str(), key);
  const size_t start = json.rfind(key);
  return json.substr(start, json.find('}', start) - start);
}

static size_t sum_of_sizes(const std::string &json, const std::string &list) {
  size_t sum = 0;
  for (size_t at = 0; (at = json.find('"' + list + "\":[", at)) != std::string::npos;) {
    const size_t end = json.find(']', at);
    while ((at = json.find("\"size\":", at)) < end) sum += std::stoul(json.substr(at += 7, 20));
    at = end;
  }
  return sum;
}

CASE(snapshot_shows_every_block, "sim gpu backings") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, GiB);
  const cu::Stream stream = new_stream(), other = new_stream();
  void *plain = take(1000), *idle = take_managed(300);
  OK(pool_scope_push("model"));
  void *named = allocate(request(POOL_KIND_PINNED, 77, 0, "a\"b\\\n"));
  OK(pool_scope_pop());
  give(idle);
  void *pending = take_on(stream, 4 * MiB), *shared = take_on(stream, 3 * MiB);
  Gate first(stream), second(other);
  OK(pool_record_stream(shared, other));
  give_on(stream, shared);
  give_on(stream, pending);
  const std::string json = snapshot();
  first.open();
  second.open();

  CHECK_CONTAINS(json.c_str(), R"("limits":{"held_bytes":1073741824,"cached_bytes":null)");
  CHECK_CONTAINS(json.c_str(), R"("scopes":[{"label":"model","bytes":77,)");
  CHECK_CONTAINS(block_at(json, plain).c_str(), R"("size":1024,"kind":"device","state":"live")");
  CHECK_CONTAINS(block_at(json, named).c_str(), R"("requested":77,"name":"a\"b\\\u000a","scope":"model")");
  CHECK_CONTAINS(block_at(json, idle).c_str(), R"("kind":"managed","state":"cached","awaits":null)");
  CHECK_CONTAINS(block_at(json, pending).c_str(), R"("state":"cached","awaits":"stream )");
  CHECK_CONTAINS(block_at(json, shared).c_str(), R"("state":"parked","awaits":"stream )");
  size_t held = 0;
  for (pool_kind kind : linear_kinds) held += stats(kind).held_bytes;
  CHECK_EQ(sum_of_sizes(json, "segments") + sum_of_sizes(json, "pages"), held);
  CHECK_EQ(sum_of_sizes(json, "blocks"), held);
  synchronize();
}

CASE(snapshot_counts_a_stitched_block_once, "sim gpu native") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, 300 * MiB);
  const cu::Stream stream = new_stream();
  void *quarters[4];
  for (void *&block : quarters) block = take_on(stream, 64 * MiB);
  give_on(stream, quarters[0]);
  give_on(stream, quarters[2]);
  void *stitched = take_on(stream, 101 * MiB);
  CHECK_GE(device_stats().page_moves, 1);
  const auto check = [&](const char *expected) {
    const std::string json = snapshot();
    CHECK_CONTAINS(block_at(json, stitched).c_str(), expected);
    CHECK(json.find("changing") == std::string::npos);
    CHECK_EQ(sum_of_sizes(json, "pages"), device_stats().held_bytes);
    CHECK_EQ(sum_of_sizes(json, "blocks"), device_stats().held_bytes);
  };
  check(R"("state":"live")");
  const cu::Stream other = new_stream();
  Gate gate(other);
  OK(pool_record_stream(stitched, other));
  give_on(stream, stitched);
  check(R"("state":"parked")");
  gate.open();
  synchronize();
}

CASE(snapshot_needs_no_driver, "host") {
  CHECK_CONTAINS(snapshot().c_str(), R"("budgets":[],"names":[])");
  INVALID(pool_snapshot(nullptr));
  pool_snapshot_free(nullptr);
}

CASE(snapshot_counts_errors_that_no_call_could_return, "sim") {
  cu::open();
  const cu::Stream stream = new_stream();
  void *block = take_on(stream, KiB);
  CHECK_CONTAINS(snapshot().c_str(), R"("dropped_errors":{"count":0,"last":null})");
  // A young stream records an event behind each free, which succeeds without it.
  sim::fail("cuEventRecord", 1, 999, 1);
  give_on(stream, block);
  CHECK_CONTAINS(snapshot().c_str(), R"("dropped_errors":{"count":1,"last":"cuEventRecord failed)");
}
