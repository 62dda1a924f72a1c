// The debug mode reports each fault once, names the block, and says nothing of a correct program.
#include <thread>

#include "children.hpp"
#include "support/all.hpp"
#include "support/graph.hpp"

constexpr size_t size = 1000;
constexpr int failed = 70;

static char *make_victim(pool_kind kind) {
  cu::open();
  return static_cast<char *>(allocate(request(kind, size, 0, "victim")));
}

static void write_byte(pool_kind kind, char *where, cu::Stream stream) {
  if (kind == POOL_KIND_DEVICE) return fill(where, 1, 1, stream);
  synchronize();
  *where = 1;
}

static Outcome debug(const std::string &words, const char *more = "CUDAPOOL_DEBUG_FAIL=1") {
  return shell(std::string("CUDAPOOL_DEBUG=1 ") + more + " \"$SELF\" " + words);
}

static void check_one_finding(const Outcome &outcome, const char *finding) {
  CHECK_CONTAINS(outcome.output.c_str(), finding);
  CHECK_CONTAINS(outcome.output.c_str(), " named \"victim\", allocated in ");
  CHECK_CONTAINS(outcome.output.c_str(), "make_victim (debug.cpp:");
  CHECK_CONTAINS(outcome.output.c_str(), "made 1 finding\n");
  CHECK_EQ(outcome.status, failed);
}

// For each kind and both frees: an overrun, and writes after a free that a reuse, a trim and the exit must find.
CASE(bad_writes, "child") {
  cu::open();
  const cu::Stream stream = new_stream();
  for (pool_kind kind : linear_kinds) {
    for (bool ordered : {false, true}) {
      const auto release = [&](void *block) { OK(ordered ? pool_free_async(block, stream) : pool_free(block)); };
      const auto write_after_free = [&](size_t offset) {
        char *block = make_victim(kind);
        release(block);
        // No stream can fill system memory, so it is poisoned when the pool next looks at what has finished.
        if (kind == POOL_KIND_SYSTEM) synchronize(), give(allocate(request(kind, 100 * size)));
        write_byte(kind, block + offset, stream);
        synchronize();
        return block;
      };
      char *block = make_victim(kind);
      write_byte(kind, block + size, stream);
      release(block);
      OK(pool_clear());
      block = write_after_free(1);
      CHECK_EQ(make_victim(kind), block);
      OK(pool_free(block));
      write_after_free(2);
      OK(pool_clear());
    }
  }
  for (pool_kind kind : linear_kinds) {
    char *block = make_victim(kind);
    OK(pool_free(block));
    write_byte(kind, block + 3, stream);
  }
}

CASE(debug_finds_bad_writes, "sim gpu frees") {
  cu::open();
  const Outcome outcome = debug("bad_writes");
  for (const std::string kind : {"device", "managed", "pinned", "write-combined", "system"}) {
    const auto count = [&](const std::string &fault, int offset) {
      return outcome.count(fault + ": 1 byte changed from offset " + std::to_string(offset) + " of the 1000-byte " +
                           kind);
    };
    CHECK_EQ(count("overrun", 1000), 2);
    CHECK_EQ(count("write after free", 1), 2);
    CHECK_EQ(count("write after free", 2), 2);
    CHECK_EQ(count("write after free", 3), 1);
  }
  CHECK_EQ(outcome.count("make_victim (debug.cpp:"), 35);
  CHECK_EQ(outcome.count("made 35 findings"), 1);
  CHECK_EQ(outcome.status, failed);
}

CASE(stolen, "child") {
  const std::string when = arguments[0];
  char *block = make_victim(POOL_KIND_DEVICE);
  if (when == "cached" || when == "trimmed") give(block);
  OK(cu::MemFree(block));
  // The driver may give the same address to someone else, whose memory the pool must then leave alone.
  void *foreign = nullptr;
  if (when != "reissued") OK(cu::MemAlloc(&foreign, size + 512));
  if (when == "freed") give(block);
  if (when == "trimmed") OK(pool_clear());
  void *next = take(size);
  CHECK_NE(next, foreign);
  check_usable(next, size);
  give(next);
  if (when != "live" && (when != "reissued" || next == block)) check_pool_empties();
  OK(cu::MemFree(foreign));
}

CASE(debug_finds_a_free_behind_its_back, "sim gpu") {
  cu::open();
  for (const std::string when : {"live", "freed", "cached", "trimmed", "reissued"})
    check_one_finding(debug("stolen " + when), "freed behind the pool's back");
}

CASE(leaks, "child") {
  char *block = make_victim(POOL_KIND_DEVICE);
  printf("the program's own output\n");
  if (!arguments[0]) return;
  fill(block + size + 5, 1, 2);
  for (int i = 0; i < 3; i++) take_pinned(KiB);
  cu::Array array;
  const pool_array_desc_t shape{16, 16, format_uint8, 1, 0};
  OK(pool_array_malloc(&array, &shape));
}

CASE(debug_lists_leaks, "sim gpu") {
  cu::open();
  const Outcome one = debug("leaks");
  check_one_finding(one, "leak: the 1000-byte device block at 0x");
  CHECK_EQ(one.count("the program's own output"), 1);
  check_one_finding(debug("leaks", "CUDAPOOL_DEBUG_FAIL=1 CUDAPOOL_DISABLE=1"), "leak: the 1000-byte device");

  const Outcome many = debug("leaks more", "");
  CHECK_EQ(many.count("overrun: 2 bytes changed from offset 1005"), 1);
  CHECK_EQ(many.count("leak: 3.00 KiB in 3 blocks like the 1024-byte pinned block"), 1);
  CHECK_EQ(many.count("leak: the 256-byte array block"), 1);
  CHECK_EQ(many.count("in 5 blocks\n"), 1);
  OK(many.status);
}

static void use_pending_blocks(cu::Stream stream) {
  const cu::Stream other = new_stream();
  for (size_t bytes : {size_t{1}, size - 1, size, 5 * MiB + 1}) {
    void *block = take_on(stream, bytes), *shared = take_on(stream, bytes);
    slow_fill(block, 1, bytes, stream);
    give_on(stream, block);
    slow_fill(shared, 2, bytes, other);
    OK(pool_record_stream(shared, other));
    give_on(stream, shared);
  }
  Gate gate(stream);
  give_on(stream, take_on(stream, size));
  void *meanwhile = take_on(other, size);
  gate.open();
  give(meanwhile);
}

static void use_a_graph(cu::Stream stream) {
  OK(cu::StreamBeginCapture(stream, cu::capture_global));
  for (int value : {1, 2}) {
    void *scratch = take_on(stream, size);
    fill(scratch, value, size, stream);
    give_on(stream, scratch);
  }
  const cu::GraphExec graph = finish_capture(stream);
  OK(cu::GraphLaunch(graph, stream));
  give(take(size));
  OK(cu::GraphLaunch(graph, stream));
}

static void use_attached_memory(cu::Stream stream) {
  cu::Call<int(cu::Stream, void *, size_t, unsigned)> attach{"cuStreamAttachMemAsync"};
  constexpr unsigned single = 4;
  for (bool ordered : {false, true, false}) {
    void *block = take_managed(size);
    OK(attach(stream, block, size, single));
    fill(block, 1, size, stream);
    OK(ordered ? pool_free_async(block, stream) : pool_free(block));
    synchronize();
  }
}

CASE(correct, "child") {
  cu::open();
  take(size);
  give(take(size));
  OK(cu::DevicePrimaryCtxReset(0));
  cu::open();
  const cu::Stream stream = new_stream();
  for (pool_kind kind : linear_kinds) {
    for (size_t alignment : {0, 4096, 0}) {
      pool_request_t zeroed = request(kind, size, POOL_ZERO);
      zeroed.alignment = alignment;
      void *block = allocate(zeroed);
      CHECK(holds(block, 0, size));
      OK(pool_free(block));
    }
  }
  use_pending_blocks(stream);
  use_attached_memory(stream);
  use_a_graph(stream);
  void *detached = take(size);
  OK(pool_detach(detached));
  OK(cu::MemFree(detached));
  static void *last = take(size);
  atexit([] { give(last); });
}

CASE(debug_says_nothing_of_a_correct_program, "sim gpu frees") {
  cu::open();
  const Outcome outcome = debug("correct");
  CHECK(outcome.output.empty());
  OK(outcome.status);
}

CASE(exit_while_threads_allocate, "child") {
  const cu::Context context = cu::open();
  for (int thread = 0; thread < 8; thread++) {
    std::thread([context, stream = new_stream()] {
      cu::CtxSetCurrent(context);
      void *block;
      for (unsigned i = 0;; i++)
        if (pool_malloc_async(&block, 512 << i % 16, stream) == POOL_SUCCESS) pool_free_async(block, stream);
    }).detach();
  }
  sleep_ms(30);
  exit(0);
}

CASE(debug_makes_no_false_finding_while_threads_run_at_exit, "sim native") {
  for (int run = 0; run < 10; run++) {
    const Outcome outcome = debug("exit_while_threads_allocate", "");
    for (const char *finding : {"behind", "write after free", "overrun", "violation"})
      CHECK_EQ(outcome.count(finding), 0);
    OK(outcome.status);
  }
}

CASE(debug_poisons_freed_blocks, "sim gpu preload") {
  OK(pool_set_option("DEBUG", "1"));
  cu::open();
  void *block = take(size);
  fill(block, 1, size);
  give(block);
  CHECK_EQ(take(size), block);
  CHECK(holds(block, 0xCC, size));
  give(block);
}

CASE(stream_ordered_overruns, "child") {
  cu::open();
  const cu::Stream stream = new_stream();
  for (const bool is_freed_in_order : {true, false}) {
    char *block = static_cast<char *>(take_on(stream, size));
    fill(block + size, 1, 1, stream);
    synchronize();
    is_freed_in_order ? give_on(stream, block) : give(block);
  }
}

CASE(debug_finds_overruns_of_stream_ordered_blocks, "sim gpu preload") {
  cu::open();
  const Outcome outcome = debug("stream_ordered_overruns");
  CHECK_CONTAINS(outcome.output.c_str(), "made 2 findings\n");
  CHECK_EQ(outcome.status, failed);
}
