// Caches give way to the other processes on their card.
#include <unistd.h>

#include <atomic>
#include <memory>

#include "callers.hpp"
#include "machine.hpp"
#include "support/dice.hpp"
#include "support/graph.hpp"

namespace {

// What a real driver takes and gives back by itself.
constexpr long drift = 64 * MiB;

// Leaves an adopted block whose work has finished, so that the next trim runs its deleter.
void leave_to_delete(pool_deleter deleter) {
  static char block[KiB];
  const cu::Stream stream = new_stream();
  Gate gate(stream);
  OK(pool_adopt(block, sizeof block, POOL_KIND_SYSTEM, deleter, nullptr));
  OK(pool_free_async(block, stream));
  gate.open();
  OK(cu::StreamSynchronize(stream));
}

}  // namespace

CASE(processes_take_turns_with_most_of_the_card, "sim gpu serial backings") {
  Machine machine;
  Process processes[4];
  for (int round = 0; round < (cu::simulated() ? 20 : 2); round++)
    for (Process &process : processes) OK(process.run(take_turn));
}

CASE(linked_processes_give_way_only_with_control_on, "sim") {
  Machine machine;
  Process on({"CUDAPOOL_CONTROL=1"}), also_on({"CUDAPOOL_CONTROL=1"}), off;
  OK(on.run(take_turn));
  CHECK_EQ(off.run(take_turn), out_of_memory);
  CHECK_EQ(off.run([] { return helper_threads(); }), 0);
  CHECK_EQ(machine.socket_of(off.pid).size(), 0);
  OK(also_on.run(take_turn));
  OK(off.run([] { return pool_set_option("CONTROL", "1"); }));
  OK(off.run([] {
    const cu::Stream stream = new_stream();
    give_on(stream, take_on(stream, percent_of_card(60)));
  }));
  OK(on.run([] {
    pool_request_t most = request(POOL_KIND_DEVICE, percent_of_card(60));
    return pool_reserve(&most);
  }));
}

CASE(cards_are_matched_by_uuid, "sim") {
  Machine machine;
  OK(setenv("CUDAPOOL_SIM_DEVICES", "2", 1));
  Process on_first, on_second({"CUDA_VISIBLE_DEVICES=1,0"}), asker({"CUDA_VISIBLE_DEVICES=1"});
  OK(on_first.run(take_turn));
  OK(on_second.run(take_turn));
  OK(asker.run(take_turn));
  CHECK_EQ(on_second.run(held), 0);
  CHECK_GE(on_first.run(held), GiB);
}

CASE(a_limit_or_an_absurd_size_disturbs_no_neighbour, "sim") {
  Machine machine;
  Process neighbour, limited({"CUDAPOOL_LIMIT=1G"});
  OK(neighbour.run(take_turn));
  limited.run([] {
    void *block;
    take(800 * MiB);
    CHECK_EQ(try_take(&block, 800 * MiB), out_of_memory);
    CHECK_EQ(try_take(&block, size_t{1} << 42), out_of_memory);
  });
  CHECK_GE(neighbour.run(held), GiB);
}

CASE(the_message_names_the_neighbours_that_hold_most, "sim") {
  Machine machine;
  Process small, large, asker;
  small.run([] { take(GiB); });
  large.run([] { take(48 * GiB); });
  CHECK_EQ(asker.run(take_turn), out_of_memory);
  asker.run([] { fputs(pool_last_error(), stderr); });
  CHECK_HAS(asker.errors(), "on this card: " + large.id() + " (control_cases) holds 48.00 GiB, " + small.id());
}

// Were each of these refusals to wait in full, the test would run out of time.
CASE(a_stopped_neighbour_is_waited_for_once, "sim") {
  Machine machine;
  Process stopped, asker;
  OK(stopped.run(take_turn));
  stopped.stop();
  for (int i = 0; i < 25; i++) CHECK_EQ(asker.run(take_turn), out_of_memory);
  asker.run([] {
    fputs(pool_last_error(), stderr);
    for (int i = 0; i < 1000; i++) CHECK_LE(driver_free_bytes(), percent_of_card(41));
  });
  CHECK_HAS(asker.errors(), stopped.id() + " does not answer");
  stopped.resume();
  CHECK(eventually([&] { return asker.run(take_turn) == 0; }));
}

CASE(a_stopped_neighbour_holds_up_no_hand_over, "sim") {
  Machine machine;
  Process stopped, first, second;
  stopped.run([] { give(take(MiB)); });
  stopped.stop();
  for (int round = 0; round < 15; round++) OK(first.run(take_turn) | second.run(take_turn));
  stopped.resume();
}

CASE(a_busy_neighbour_gives_way_once_its_work_ends, "sim gpu serial") {
  Machine machine;
  Process busy, asker;
  static Gate *gate;
  OK(busy.run(take_turn));
  busy.run([] { gate = new Gate(new_stream()); });
  CHECK_EQ(asker.run(take_turn), out_of_memory);
  // Its helper is not stuck in the driver.
  CHECK_HAS(machine.cudapool("set " + busy.id() + " SLACK=4%"), "SLACK=4%");
  asker.start(take_turn);
  busy.run([] { sleep_ms(100), gate->open(); });
  OK(asker.finish());
}

// A real driver lets no call in while a free waits, so one that came between the gate and the fill would hang the
// process.
CASE(giving_way_never_waits_behind_work_that_waits_for_the_program, "sim gpu") {
  Machine machine;
  Process process;
  process.start([] {
    const cu::Stream gated = new_stream(), other = new_stream();
    void *block = take(KiB);
    for (int round = 0; round < 20; round++) {
      for (void *spare : {take(4 * MiB), take(8 * MiB), take(16 * MiB)}) give(spare);
      for (int i = 0; i < 40; i++) {
        Gate gate(gated);
        const uint64_t frees = cu::simulated() ? sim::calls("cuMemFree") : 0;
        sleep_ms(1);
        if (cu::simulated()) CHECK_EQ(sim::calls("cuMemFree"), frees);
        fill(block, i, KiB, other);
        gate.open();
      }
    }
    return device_stats().driver_frees;
  });
  pestering(machine.socket_of(process.pid), [&] { CHECK_GE(process.finish(), 3); });
}

CASE(each_kind_of_launch_waits_while_the_helper_frees, "sim gpu") {
  Machine machine;
  Process process;
  static cu::Stream stream;
  static cu::GraphExec graph;
  static std::atomic<int> begun, ended;
  process.run([] {
    void *block = take(KiB);
    OK(cu::StreamBeginCapture(stream = new_stream(), cu::capture_global));
    fill(block, 7, KiB, stream);
    graph = finish_capture(stream);
  });
  for (int round = 0; round < 3; round++) {
    process.run([] { leave_to_delete([](void *, void *) { begun++, sleep_ms(100), ended++; }); });
    process.start([] {
      static void (*const launches[])() = {[] { OK(cu::GraphLaunch(graph, stream)); }, [] { Gate(stream).open(); },
                                           [] { follow(stream, cu::per_thread_stream); }};
      static int done;
      CHECK(eventually([] { return begun > done; }));
      launches[done++]();
      CHECK_EQ(ended.load(), done);
    });
    machine.cudapool("trim " + process.id());
    process.finish();
  }
}

CASE(a_helper_that_cannot_see_work_finish_frees_only_if_none_was_launched, "sim gpu") {
  Machine machine;
  Process process({"CUDAPOOL_FREE=driver"});
  static Gate *gate;
  const std::string trim = "trim " + process.id();
  process.run([] { give(take(64 * MiB)), gate = new Gate(new_stream()); });
  CHECK_HAS(machine.cudapool(trim), "64.00 MiB stays cached");
  process.run([] { gate->open(), give(take(64 * MiB)); });
  CHECK_HAS(machine.cudapool(trim), "gave back 64.00 MiB");
}

CASE(a_deleter_runs_on_the_helper_only_while_the_device_is_idle, "sim gpu") {
  Machine machine;
  Process process;
  static Gate *gate;
  static std::atomic<int> deleted;
  const std::string trim = "trim " + process.id();
  process.run([] { gate = new Gate(new_stream()), leave_to_delete([](void *, void *) { deleted++; }); });
  machine.cudapool(trim);
  CHECK_EQ(process.run([] { return deleted.load(); }), 0);
  process.run([] { gate->open(); });
  machine.cudapool(trim);
  CHECK_EQ(process.run([] { return deleted.load(); }), 1);
}

CASE(a_neighbour_that_is_never_idle_gives_way, "sim gpu serial") {
  Machine machine;
  Process busy, asker;
  OK(busy.run(take_turn));
  busy.start([] {
    const cu::Stream streams[] = {new_stream(), new_stream()};
    delay(streams[1]);
    for (int i = 0; device_stats().held_bytes != 0; i ^= 1) {
      delay(streams[i]);
      OK(cu::StreamSynchronize(streams[i ^ 1]));
    }
  });
  sleep_ms(50);
  OK(asker.run(take_turn));
  busy.finish();
}

CASE(linked_helper_spares_unannounced_captures_and_a_busy_default_stream, "sim gpu") {
  Machine machine;
  Process process({"CUDAPOOL_CONTROL=1"});
  static cu::Stream stream;
  static void *block;
  static Gate *gate;
  const std::string trim = "trim " + process.id();
  for (const auto open : {+[] { stream = new_stream(); }, +[] { OK(cu::StreamCreate(&stream, 0)); }}) {
    process.run(open);
    process.run([] {
      block = take(KiB), give(take(64 * MiB));
      OK(cu::StreamBeginCapture(stream, cu::capture_global));
      fill(block, 7, KiB, stream);
    });
    machine.cudapool(trim);
    process.run([] {
      OK(cu::GraphLaunch(finish_capture(stream), stream));
      CHECK(holds(block, 7, KiB, stream));
    });
  }
  process.run([] { give(take(64 * MiB)), gate = new Gate(cu::legacy_stream); });
  CHECK_HAS(machine.cudapool(trim), "64.00 MiB stays cached");
  process.run([] { gate->open(); });
  CHECK_HAS(machine.cudapool(trim), "gave back 64.00 MiB");
}

CASE(giving_way_spares_a_capture, "sim gpu serial") {
  Machine machine;
  Process capturing, asker;
  static cu::Stream stream;
  static void *block;
  capturing.run([] {
    stream = new_stream(), block = take(KiB);
    OK(try_turn());
    OK(cu::StreamBeginCapture(stream, cu::capture_global));
    fill(block, 7, KiB, stream);
  });
  machine.cudapool("top --json");
  asker.start(take_turn);
  capturing.run([] {
    sleep_ms(200);
    OK(cu::GraphLaunch(finish_capture(stream), stream));
    CHECK(holds(block, 7, KiB, stream));
  });
  OK(asker.finish());
}

CASE(processes_that_ask_each_other_do_not_deadlock, "sim") {
  Machine machine;
  Process first, second;
  for (Process *process : {&first, &second})
    process->start([] {
      int granted = 0;
      for (int i = 0; i < 300; i++) granted += try_turn(20) == 0 && try_turn(90) == 0;
      return granted;
    });
  CHECK_GE(first.finish() + second.finish(), 1);
  OK(first.run([] { return try_turn(90); }));
  OK(second.run([] { return try_turn(90); }));
}

CASE(neighbours_caches_count_as_free, "sim gpu serial") {
  Machine machine;
  Process neighbour, asker;
  const auto free_bytes = [] { return driver_free_bytes(); };
  static void *block;
  const long before = asker.run(free_bytes);
  neighbour.run([] { block = take(percent_of_card(60)); });
  CHECK_LE(asker.run(free_bytes), before / 2);
  neighbour.run([] { give(block); });
  CHECK_LE(labs(asker.run(free_bytes) - before), drift);
  CHECK_GE(neighbour.run(held), before / 2);
  OK(asker.run([] {
    void *all;
    return try_take(&all, driver_free_bytes() - 4 * drift);
  }));
}

CASE(a_poller_never_counts_a_cache_twice, "sim") {
  Machine machine;
  Process neighbour, poller;
  neighbour.run([] {
    take(percent_of_card(50));
    OK(try_turn(20));
  });
  poller.start([] {
    while (really_free() < percent_of_card(40)) CHECK_LE(driver_free_bytes(), percent_of_card(51));
    for (int i = 0; i < 100; i++) CHECK_LE(driver_free_bytes(), percent_of_card(51));
  });
  neighbour.run([] {
    sleep_ms(200);
    OK(pool_clear());
  });
  poller.finish();
}

CASE(neighbours_make_room_for_the_drivers_own_memory, "sim gpu serial") {
  Machine machine;
  Process neighbour, asker;
  OK(neighbour.run(take_turn));
  asker.run([] { map_own_memory(percent_of_card(60)); });
}

CASE(a_newcomer_starts_on_a_card_that_a_cache_fills, "sim") {
  Machine machine;
  Process neighbour;
  neighbour.run([] { give(take(really_free())); });
  Process newcomer;
  OK(newcomer.run(take_turn));
  CHECK_HAS("[" + newcomer.errors() + "]", "[]");
}

CASE(an_exiting_process_leaves_no_cache_behind, "sim gpu serial") {
  Machine machine;
  Process leaving({}, true), asker;
  // This runs after the pool's handlers, and stands for the time that the driver takes to clear up.
  leaving.run([] {
    OK(cu::Init(0));
    atexit([] { pause(); });
    cu::open();
    OK(try_turn());
  });
  leaving.start([] { std::exit(0); });
  CHECK(eventually([&] { return machine.socket_of(leaving.pid).empty(); }));
  OK(asker.run(take_turn));
  leaving.kill();
}

CASE(neighbours_are_killed_and_stopped_at_random, "sim") {
  Machine machine;
  Dice dice(number_argument(0, 1));
  const auto churn = [] {
    for (Dice dice(getpid());;) {
      const int status = try_turn(10 + dice.below(60));
      CHECK(status == 0 || status == out_of_memory);
      CHECK_LE(driver_free_bytes(), percent_of_card(101));
      if (dice.one_in(4)) sleep_ms(1);
    }
  };
  Process survivor;
  std::unique_ptr<Process> others[3];
  for (int round = 0; round < 100; round++) {
    survivor.start(take_turn);
    auto &other = others[dice.below(3)];
    usleep(dice.below(5000));
    if (other && dice.one_in(2)) {
      other->stop();
      usleep(dice.below(20000));
      if (dice.one_in(2))
        other->resume();
      else
        other->kill(), other = nullptr;
    } else {
      if (other) other->kill();
      other = std::make_unique<Process>(std::initializer_list<const char *>{}, true);
      other->start([] { cu::open(); });
      other->start(churn);
    }
    const long status = survivor.finish();
    CHECK(status == 0 || status == out_of_memory);
  }
  for (auto &other : others)
    if (other) other->kill();
  OK(survivor.run([] { return try_turn(99); }));
  survivor.exit();
  machine.cudapool("top --json");
  CHECK_EQ(machine.files().size(), 0);
}
