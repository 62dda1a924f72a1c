// SPILL: requests that a full device refuses are served from host pages.
#include <string>
#include <utility>
#include <vector>

#include "support/all.hpp"
#include "support/graph.hpp"
#include "support/process.hpp"

namespace {

constexpr size_t limit = 64 * MiB;

void open_small_card(const char *spill = "256M") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, limit);
  OK(pool_set_option("SPILL", spill));
}

size_t spilled() { return device_stats().spilled_bytes; }

size_t bring_home() {
  size_t left;
  OK(pool_bring_home(POOL_CURRENT_DEVICE, &left));
  return left;
}

// Each mebibyte gets a value of its own, so that pages which changed places are seen.
void stamp(void *block, size_t size) {
  for (size_t at = 0; at < size; at += MiB) fill(static_cast<char *>(block) + at, 1 + at / MiB, MiB);
}

void check_stamps(void *block, size_t size) {
  for (size_t at = 0; at < size; at += MiB) CHECK(holds(static_cast<char *>(block) + at, 1 + at / MiB, MiB));
}

void check_all_is_back() {
  check_pool_empties();
  if (cu::simulated()) CHECK_EQ(sim::live().handles + sim::live().mappings, 0);
}

void refuse(size_t size, const char *cause) {
  void *block;
  REFUSED(pool_malloc(&block, size), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_CONTAINS(pool_last_error(), cause);
}

}  // namespace

CASE(spill_gives_a_large_block_what_the_device_has_first, "sim gpu backings frees recent") {
  open_small_card();
  void *const first = take(40 * MiB), *const second = take(100 * MiB);
  const pool_stats_t now = device_stats();
  CHECK_EQ(now.held_bytes, limit);
  CHECK_EQ(now.active_bytes, limit);
  CHECK_EQ(now.spilled_bytes, 140 * MiB - limit);
  CHECK_EQ(now.host_page_bytes, now.spilled_bytes);
  CHECK_EQ(now.failures, 0);
  CHECK_EQ(query(static_cast<char *>(second) + 99 * MiB).base, second);
  stamp(second, 100 * MiB);
  check_stamps(second, 100 * MiB);
  give(second);
  give(first);
  CHECK_EQ(spilled(), 0);
  CHECK_EQ(device_stats().peak_spilled_bytes, now.spilled_bytes);
  check_all_is_back();
}

CASE(spill_is_off_by_default_and_a_request_can_opt_out, "sim gpu recent") {
  cu::open();
  set_limit(POOL_LIMIT_HELD, limit);
  refuse(2 * limit, "limit");
  OK(pool_set_option("SPILL", "256M"));
  void *block;
  for (const pool_request_t &wanted :
       {request(POOL_KIND_DEVICE, 2 * limit, POOL_NO_SPILL), request(POOL_KIND_MANAGED, 2 * limit)})
    REFUSED(pool_allocate(&block, &wanted, nullptr), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(device_stats().host_pages_made, 0);
  give(take(2 * limit));
}

CASE(spill_comes_after_the_callback, "sim gpu backings recent") {
  open_small_card();
  static void *spare = take(limit);
  OK(pool_set_oom_callback(
      [](size_t, pool_kind, int, void *) { return spare && !pool_free(std::exchange(spare, nullptr)) ? 1 : 0; },
      nullptr));
  take(limit);
  CHECK_EQ(spilled(), 0);
  take(8 * MiB);
  CHECK_EQ(spilled(), 8 * MiB);
}

CASE(spill_packs_small_blocks, "sim gpu backings recent") {
  open_small_card("4M");
  void *const full = take(limit);
  std::vector<void *> blocks(1000);
  for (int round = 0; round < 2; round++) {
    for (size_t i = round; i < blocks.size(); i += 1 + round) fill(blocks[i] = take(4 * KiB), i % 251, 4 * KiB);
    for (size_t i = 0; i < blocks.size(); i++) CHECK(holds(blocks[i], i % 251, 4 * KiB));
    for (size_t i = 1; i < blocks.size(); i += 2) give(blocks[i]);
  }
  CHECK_EQ(spilled(), 500 * 4 * KiB);
  for (size_t i = 0; i < blocks.size(); i += 2) give(blocks[i]);
  give(full);
  check_all_is_back();
}

CASE(spill_keeps_stream_order, "sim gpu backings recent") {
  open_small_card("8M");
  take(limit);
  const cu::Stream busy = new_stream(), other = new_stream();
  for (size_t size : {4 * KiB, 8 * MiB}) {
    void *block = take_on(busy, size);
    slow_fill(block, 1, size, busy);
    OK(pool_free_async(block, busy));
    block = take_on(other, size);
    fill(block, 2, size, other);
    synchronize();
    CHECK(holds(block, 2, size));
    OK(pool_free_async(block, other));
  }
}

CASE(spill_zeroes_and_aligns, "sim gpu recent") {
  open_small_card();
  take(limit);
  pool_request_t wanted = request(POOL_KIND_DEVICE, 3 * MiB + 1, POOL_ZERO);
  wanted.alignment = 16 * MiB;
  for (int round = 0; round < 2; round++) {
    void *const block = allocate(wanted);
    CHECK_EQ(uintptr_t(block) % wanted.alignment, 0);
    CHECK(holds(block, 0, wanted.size));
    fill(block, 7, wanted.size);
    give(block);
  }
}

CASE(spill_serves_a_capture, "sim gpu backings recent") {
  open_small_card();
  take(limit);
  const cu::Stream stream = new_stream();
  OK(cu::StreamBeginCapture(stream, cu::capture_global));
  void *const scratch = take_on(stream, 8 * MiB), *const result = take_on(stream, 8 * MiB);
  fill(scratch, 5, 8 * MiB, stream);
  OK(cu::MemcpyAsync(result, scratch, 8 * MiB, stream));
  OK(pool_free_async(scratch, stream));
  const cu::GraphExec graph = finish_capture(stream);
  void *const later = take(8 * MiB);
  fill(later, 9, 8 * MiB);
  synchronize();
  OK(cu::GraphLaunch(graph, stream));
  CHECK(holds(result, 5, 8 * MiB, stream) && holds(later, 9, 8 * MiB));

  set_limit(POOL_LIMIT_HELD, POOL_UNLIMITED);
  CHECK_EQ(bring_home(), 0);
  fill(result, 0, 8 * MiB, stream);
  OK(cu::GraphLaunch(graph, stream));
  CHECK(holds(result, 5, 8 * MiB, stream));
}

CASE(spill_ends_by_itself_and_keeps_its_pages_for_the_next_peak, "sim gpu backings recent") {
  open_small_card();
  const cu::Stream stream = new_stream();
  uint64_t made = 0;
  for (int peak = 0; peak < 3; peak++) {
    void *const blocks[] = {take_on(stream, 50 * MiB), take_on(stream, (20 + peak) * MiB),
                            take_on(stream, (30 - 2 * peak) * MiB), take_on(stream, KiB)};
    CHECK_GE(spilled(), 32 * MiB);
    for (void *block : blocks) OK(pool_free_async(block, stream));
    if (peak == 0) made = device_stats().host_pages_made;
    for (size_t size : {KiB, 60 * MiB}) {
      void *const block = take_on(stream, size);
      CHECK_EQ(spilled(), 0);
      OK(pool_free_async(block, stream));
    }
  }
  CHECK_EQ(device_stats().host_pages_made, made);
  OK(pool_set_option("SPILL", "10M"));
  CHECK_EQ(device_stats().host_page_bytes, 10 * MiB);
  check_all_is_back();
}

CASE(spill_gives_idle_host_pages_back, "sim gpu recent native") {
  open_small_card();
  const cu::Stream stream = new_stream();
  OK(pool_free_async(take_on(stream, 2 * limit), stream));
  CHECK_EQ(device_stats().host_page_bytes, limit);
  OK(pool_set_option("IDLE", "100ms"));
  CHECK(eventually([] { return device_stats().host_page_bytes == 0; }));
}

CASE(spilled_blocks_come_home_at_the_same_addresses, "sim gpu backings frees recent") {
  open_small_card();
  void *const first = take(40 * MiB), *const large = take(60 * MiB), *const small = take(KiB);
  stamp(large, 60 * MiB);
  slow_fill(small, 200, KiB, new_stream());
  CHECK_EQ(bring_home(), 36 * MiB + KiB);
  set_limit(POOL_LIMIT_HELD, limit + 6 * MiB);
  CHECK_LE(bring_home(), 32 * MiB);
  check_stamps(large, 60 * MiB);

  give(first);
  CHECK_EQ(bring_home(), 0);
  CHECK_EQ(device_stats().active_bytes, 60 * MiB + KiB);
  OK(pool_clear());
  CHECK_EQ(device_stats().host_page_bytes, 0);
  check_stamps(large, 60 * MiB);
  CHECK(holds(small, 200, KiB));
  give(large);
  give(small);
  check_all_is_back();
}

CASE(spill_fails_as_usual_past_its_limit, "sim gpu backings recent") {
  open_small_card("16M");
  refuse(limit + 18 * MiB, "limit of 16.00 MiB (CUDAPOOL_SPILL)");
  refuse(size_t(1) << 60, "CUDAPOOL_SPILL");
  CHECK_EQ(device_stats().held_bytes + device_stats().host_page_bytes, 0);
  give(take(limit + 16 * MiB));
}

CASE(spill_fails_as_usual_when_the_host_runs_out, "sim backings recent") {
  setenv("CUDAPOOL_SIM_PINNED_MEMORY", "16M", 1);
  open_small_card();
  refuse(limit + 18 * MiB, "It cannot spill");
  CHECK_EQ(device_stats().held_bytes, 0);
  give(take(limit + 16 * MiB));
  check_all_is_back();
}

CASE(spill_that_the_host_cannot_afford_is_refused, "sim") {
  for (const char *size : {"1000T", "99%"}) {
    INVALID(pool_set_option("SPILL", size));
    CHECK_CONTAINS(pool_last_error(), "cannot afford");
  }
}

CASE(spill_serves_a_card_that_is_full, "sim backings recent") {
  setenv("CUDAPOOL_SIM_MEMORY", "512M", 1);
  cu::open();
  OK(pool_set_option("SPILL", "512M"));
  check_usable(take(600 * MiB), 600 * MiB);
  CHECK_LE(spilled(), 160 * MiB);
  CHECK_GE(driver_free_bytes(), 32 * MiB);
}

CASE(spill_says_once_that_it_has_started, "sim gpu recent") {
  open_small_card();
  const std::string said = stderr_of([] {
    for (int i = 0; i < 3; i++) give(allocate(request(POOL_KIND_DEVICE, 2 * limit, 0, "logits")));
  });
  CHECK_CONTAINS(said.c_str(), "spill to host memory");
  CHECK_CONTAINS(said.c_str(), "logits");
  CHECK_EQ(said.find('\n'), said.size() - 1);
}

CASE(spill_says_once_that_the_driver_has_no_host_pages, "sim") {
  setenv("CUDAPOOL_SIM_VERSION", "12000", 1);
  open_small_card();
  const std::string said = stderr_of([] {
    for (int i = 0; i < 3; i++) refuse(2 * limit, "limit");
  });
  CHECK_CONTAINS(said.c_str(), "CUDAPOOL_SPILL has no effect");
  CHECK_EQ(said.find('\n'), said.size() - 1);
  check_all_is_back();
}

CASE(spill_is_named_by_the_calls_that_it_hinders, "sim gpu recent") {
  open_small_card();
  void *const block = allocate(request(POOL_KIND_DEVICE, 2 * limit, POOL_EXCLUSIVE));
  REFUSED(pool_detach(block), POOL_ERROR_NOT_SUPPORTED);
  CHECK_CONTAINS(pool_last_error(), "spilled");
  REFUSED(pool_ipc_check(block), POOL_ERROR_NOT_SUPPORTED);
  CHECK_CONTAINS(pool_last_error(), "spilled");
}

CASE(spilled_blocks_meet_a_reset_as_others_do, "sim gpu recent") {
  open_small_card();
  void *const ordered = take_on(nullptr, 2 * limit), *const plain = take(8 * MiB);
  stamp(ordered, 2 * limit);
  synchronize();
  OK(cu::DevicePrimaryCtxReset(0));
  cu::open();
  OK(pool_context_check());
  INVALID(pool_free(plain));
  CHECK_EQ(spilled(), limit);
  check_stamps(ordered, 2 * limit);
  give(ordered);
  check_all_is_back();
}

CASE(peers_reach_spilled_blocks, "sim recent") {
  cu::want_two_devices();
  const cu::Context peer = cu::open(1), owner = cu::open(0);
  open_small_card();
  void *const plain = take(2 * limit), *const ordered = take_on(nullptr, 8 * MiB);
  const auto touch_from_peer = [=](void *block, size_t size) {
    OK(cu::CtxSetCurrent(peer));
    OK(sim::launch(nullptr, uintptr_t(block), size, CUDAPOOL_SIM_WRITE));
    synchronize();
    OK(cu::CtxSetCurrent(owner));
  };
  touch_from_peer(plain, 2 * limit);
  OK(pool_enable_peer_access(0, 1));
  touch_from_peer(ordered, 8 * MiB);
  set_limit(POOL_LIMIT_HELD, POOL_UNLIMITED);
  CHECK_EQ(bring_home(), 0);
  touch_from_peer(plain, 2 * limit);
  touch_from_peer(ordered, 8 * MiB);
}
