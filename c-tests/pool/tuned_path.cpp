// What a warm hit must not do. A program of its own, since it replaces malloc to count calls.
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <utility>

#include "support/all.hpp"
#include "support/process.hpp"

static thread_local uint64_t host_allocations;
static thread_local void (*in_next_malloc)();

extern "C" {
void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

void *malloc(size_t size) noexcept {
  if (in_next_malloc) std::exchange(in_next_malloc, nullptr)();
  return host_allocations++, __libc_malloc(size);
}
void *calloc(size_t count, size_t size) noexcept { return host_allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) noexcept { return host_allocations++, __libc_realloc(old, size); }
int posix_memalign(void **out, size_t alignment, size_t size) noexcept {
  host_allocations++;
  *out = __libc_memalign(alignment, size);
  return *out ? 0 : 12;
}
}

static void run_pairs(cu::Stream stream) {
  for (int round = 0; round < 200; round++) {
    void *blocks[] = {take_on(stream, 100), take_on(stream, 40 * KiB), take_on(stream, MiB), take_on(stream, 5 * MiB),
                      take_on(stream, 40 * MiB)};
    for (void *block : blocks) give_on(stream, block);
  }
}

static cu::Stream warm_stream() {
  cu::open();
  const cu::Stream stream = new_stream();
  host_allocations = 0;
  run_pairs(stream);
  // The count does see the library: its first calls allocate.
  CHECK_GE(host_allocations, 1);
  run_pairs(stream);
  return stream;
}

CASE(warm_hit_makes_no_host_allocation, "sim gpu backings native") {
  const cu::Stream stream = warm_stream();
  host_allocations = 0;
  run_pairs(stream);
  CHECK_EQ(host_allocations, 0);
}

CASE(warm_hit_only_identifies_its_stream, "sim backings native") {
  const cu::Stream stream = warm_stream();
  const auto other_calls = [] {
    uint64_t calls = sim::calls(nullptr);
    for (const char *cheap : {"cuStreamIsCapturing", "cuStreamGetId", "cuCtxGetCurrent", "cuCtxGetId"})
      calls -= sim::calls(cheap);
    return calls;
  };
  const uint64_t events = sim::calls("cuEventRecord"), others = other_calls();
  run_pairs(stream);
  CHECK_EQ(sim::calls("cuEventRecord"), events);
  CHECK_EQ(other_calls(), others);
}

static uint64_t calls_for_a_pair(cu::Stream stream) {
  run_pairs(stream);
  const uint64_t before = sim::calls(nullptr);
  give_on(stream, take_on(stream, 100));
  return sim::calls(nullptr) - before;
}

// The counts in docs/performance.md.
CASE(warm_pair_makes_two_to_four_queries, "sim native") {
  const cu::Stream stream = warm_stream(), per_thread = reinterpret_cast<cu::Stream>(2);
  CHECK_EQ(calls_for_a_pair(stream), 3);
  CHECK_EQ(calls_for_a_pair(per_thread), 4);
  CHECK_EQ(calls_for_a_pair(nullptr), 2);
  OK(pool_set_option("BACKING", "segments"));
  CHECK_EQ(calls_for_a_pair(stream), 4);
}

// After a reservation, small blocks come from the heap for large ones, which the tuned path leaves alone.
CASE(free_waits_once, "sim") {
  OK(pool_set_option("FREE", "wait"));
  cu::open();
  const pool_request_t ahead = request(POOL_KIND_DEVICE, 64 * MiB);
  OK(pool_reserve(&ahead));
  for (size_t size : {4 * KiB, 4 * MiB}) {
    const uint64_t waits = sim::calls("cuCtxSynchronize");
    for (int round = 0; round < 10; round++) OK(pool_free(allocate(request(POOL_KIND_DEVICE, size))));
    CHECK_EQ(sim::calls("cuCtxSynchronize"), waits + 10);
  }
}

// As a profiler's callback may. The simulated driver calls malloc when it finishes work.
CASE(pool_can_be_called_from_inside_a_frees_wait, "sim native") {
  const cu::Stream stream = warm_stream();
  for (pool_kind kind : {POOL_KIND_DEVICE, POOL_KIND_MANAGED}) {
    OK(pool_free(allocate(request(kind, KiB))));
    void *block = allocate(request(kind, KiB));
    slow_fill(block, 1, KiB, stream);
    in_next_malloc = [] { OK(pool_free(allocate(request(POOL_KIND_SYSTEM, KiB)))); };
    OK(pool_free(block));
    CHECK(!in_next_malloc);
  }
}

CASE(stream_that_is_left_alone_records_as_seldom_as_an_only_one, "sim") {
  const cu::Stream busy = warm_stream();
  const auto events_in_steps = [&] {
    const uint64_t before = sim::calls("cuEventRecord");
    for (int step = 0; step < 100; step++) give_on(busy, take_on(busy, 40 * MiB));
    return sim::calls("cuEventRecord") - before;
  };
  events_in_steps();
  CHECK_EQ(events_in_steps(), 0);
  const cu::Stream other = new_stream();
  give_on(other, take_on(other, KiB));
  CHECK_GE(events_in_steps(), 50);
  CHECK_EQ(events_in_steps(), 0);
  give_on(other, take_on(other, KiB));
  CHECK_EQ(events_in_steps(), 100);
}

CASE(events_are_pooled, "sim") {
  cu::open();
  for (int round = 0; round < 300; round++) {
    const cu::Stream stream = new_stream();
    for (size_t size : {KiB, 4 * MiB}) give_on(stream, take_on(stream, size));
    OK(cu::StreamSynchronize(stream));
    OK(cu::StreamDestroy(stream));
  }
  CHECK_LE(sim::calls("cuEventCreate"), 100);
  CHECK_LE(device_stats().held_bytes, 64 * MiB);
}

// A lone thread takes no real lock. A second one ends that in mid-flight, which happens once in a process.
CASE(second_thread_joins_a_busy_one, "child") {
  const cu::Stream stream = warm_stream();
  std::atomic<bool> has_joined{false};
  const auto churn = [](cu::Stream own) {
    for (size_t size : {size_t{512}, 5 * MiB, 7 * MiB}) give_on(own, take_on(own, size));
  };
  std::thread second([&] {
    for (int round = 0; round < 100; round++) CHECK_EQ(pool_trim(0, 0), 0);
    has_joined = true;
  });
  while (!has_joined) churn(stream);
  second.join();
  CHECK_EQ(pool_trim(0, 0), 0);
  const pool_stats_t stats = device_stats();
  CHECK_EQ(stats.frees, stats.allocations);
  CHECK_EQ(stats.held_bytes, 0);
}

// Each pause of the second thread is long enough for the first to win the lone mode back.
CASE(lone_mode_changes_hands_again_and_again, "sim gpu native") {
  const cu::Stream streams[] = {warm_stream(), warm_stream()};
  std::atomic<int> rounds{0};
  std::thread second([&] {
    OK(pool_context_add(nullptr));
    for (int awaited = 1; awaited <= 64; awaited *= 2) {
      while (rounds < 4 * awaited) std::this_thread::yield();
      run_pairs(streams[1]);
    }
  });
  for (; rounds <= 256; rounds++) run_pairs(streams[0]);
  second.join();
  CHECK_EQ(device_stats().allocations, (4 + 257 + 7) * 1000);
  check_pool_empties();
}

CASE(peak_adds_a_newcomers_block_to_those_of_a_thread_that_had_won_the_lone_mode, "sim gpu native") {
  const cu::Stream own = warm_stream(), other = warm_stream();
  for (cu::Stream stream : {own, other}) give_on(stream, take_on(stream, 64 * MiB));
  std::atomic<int> step{0};
  const auto await = [&](int wanted) { CHECK(eventually([&] { return step == wanted; })); };
  std::thread second([&] {
    OK(pool_context_add(nullptr));
    give_on(other, take_on(other, 4 * MiB));
    step = 1;
    await(2);
    give_on(other, take_on(other, 16 * MiB));
  });
  await(1);
  for (int i = 0; i < 8192; i++) give_on(own, take_on(own, 2 * MiB));
  OK(pool_reset_peaks(0));
  give_on(own, take_on(own, 32 * MiB));
  void *const kept = take_on(own, 24 * MiB);
  step = 2;
  second.join();
  give_on(own, kept);
  CHECK_EQ(device_stats(0).peak_active_bytes, 40 * MiB);
}

CASE(peaks_of_two_lone_threads_in_turn_are_not_added, "sim gpu native") {
  const cu::Stream own = warm_stream(), other = warm_stream();
  for (cu::Stream stream : {own, other}) give_on(stream, take_on(stream, 64 * MiB));
  std::atomic<int> step{0};
  const auto await = [&](int wanted) { CHECK(eventually([&] { return step == wanted; })); };
  const auto win_lone_mode = [](cu::Stream stream) {
    for (int i = 0; i < 8192; i++) give_on(stream, take_on(stream, 256));
  };
  std::thread second([&] {
    OK(pool_context_add(nullptr));
    win_lone_mode(other);
    step = 1;
    await(2);
    win_lone_mode(other);
    void *const block = take_on(other, 32 * MiB);
    CHECK_EQ(device_stats(0).peak_active_bytes, 32 * MiB);
    give_on(other, block);
  });
  await(1);
  OK(pool_reset_peaks(0));
  win_lone_mode(own);
  give_on(own, take_on(own, 32 * MiB));
  step = 2;
  second.join();
}

CASE(lone_thread_hands_over_safely, "sim gpu native") {
  cu::open();
  for (int process = 0; process < (cu::simulated() ? 30 : 3); process++) run_case("second_thread_joins_a_busy_one");
}

static void check_forked_child_can_allocate() {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    OK(pool_free(allocate(request(POOL_KIND_SYSTEM, KiB))));
    _exit(0);
  }
  int wait_status;
  CHECK_EQ(waitpid(child, &wait_status, 0), child);
  CHECK_EQ(wait_status, 0);
}

// A cache calls malloc for its first block of a size, which lets this stop the lone thread in mid-section.
CASE(second_thread_waits_for_a_lone_threads_section, "sim native") {
  if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) != 0) skip("membarrier is refused");
  const cu::Stream stream = warm_stream();
  void *block = take_on(stream, 3 * KiB);
  static std::atomic<bool> is_stopped, is_calling, has_returned;
  std::thread second([] {
    while (!is_stopped) usleep(100);
    check_forked_child_can_allocate();
    is_calling = true;
    device_stats(0);
    has_returned = true;
  });
  in_next_malloc = [] {
    is_stopped = true;
    while (!is_calling) usleep(100);
    usleep(200'000);
    CHECK(!has_returned);
  };
  give_on(stream, block);
  CHECK(is_stopped);
  second.join();
  check_pool_empties();
}
