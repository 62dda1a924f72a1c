// Idle memory goes back by default. These take real time; the unit tests of the waits do not.
#include "machine.hpp"

namespace {

constexpr int usual_wait_ms = 10000;
const auto driver_allocations = [] { return device_stats().driver_allocations; };

}  // namespace

CASE(idle_memory_goes_back_by_default, "sim gpu serial") {
  Machine machine;
  Process idle, never({"CUDAPOOL_IDLE=0"}), reserving, trickling, gated, unpooled({"CUDAPOOL_CONTROL=0"});
  static Gate *gate;
  gated.run([] { give(take(GiB)), gate = new Gate(new_stream()); });
  never.run([] { give(take(GiB)); });
  reserving.run([] {
    const pool_request_t some = request(POOL_KIND_DEVICE, GiB);
    OK(pool_reserve(&some));
  });
  trickling.start([] {
    give(take(GiB));
    for (int i = 0; i < 2000 && device_stats().held_bytes >= GiB; i++, sleep_ms(10)) give(take(KiB));
    return device_stats().held_bytes;
  });
  idle.run([] {
    give_pinned(take_pinned(MiB));
    OK(try_turn());
  });
  sleep_ms(usual_wait_ms / 2);
  CHECK_EQ(unpooled.run(take_turn), out_of_memory);
  sleep_ms(usual_wait_ms / 2);
  CHECK(eventually([&] { return idle.run(held) == 0; }));
  OK(unpooled.run(take_turn));

  CHECK_LE(trickling.finish(), 2 * MiB);
  CHECK_GE(idle.run([] { return stats(POOL_KIND_PINNED).held_bytes; }), MiB);
  for (Process *keeper : {&never, &reserving, &gated}) CHECK_GE(keeper->run(held), GiB);
  gated.run([] { gate->open(); });
  CHECK(eventually([&] { return gated.run(held) == 0; }));
}

CASE(a_full_card_goes_back_sooner_but_a_loop_with_pauses_settles, "sim") {
  Machine machine;
  Process looping;
  const auto round = [] { OK(try_turn(95)); };
  looping.run(round);
  // A longer wait would be the usual one.
  for (int waited = 0; looping.run(held) != 0; waited += 100, sleep_ms(100)) CHECK_LE(waited, usual_wait_ms / 2);
  sleep_ms(1000);
  looping.run(round);
  const long settled = looping.run(driver_allocations);
  for (int i = 0; i < 2; i++) sleep_ms(3200), looping.run(round);
  CHECK_EQ(looping.run(driver_allocations), settled);
}
