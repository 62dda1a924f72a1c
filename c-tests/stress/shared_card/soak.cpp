// Processes share a card, with threads, graphs, IPC and spilling, while they are trimmed, asked to give way and
// watched: `test_shared_card shared_card_soak [SECONDS]`.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "control/machine.hpp"
#include "tenant.hpp"

namespace {

constexpr size_t tenants = 3, periods = 10, warm_up = 4, last_few = 3;

// It is mapped before the processes are forked, so all of them see it.
struct Board {
  std::atomic<bool> is_period_over;
  Mailbox mailboxes[tenants];
  Report reports[tenants][periods];
  size_t period;
} *board;

// In each tenant's process.
size_t own_number;
std::optional<Tenant> tenant;

void move_in() {
  const uint32_t seed = (board->period * tenants + own_number) * 10;
  tenant.emplace(seed, board->mailboxes[own_number], board->mailboxes[(own_number + 1) % tenants]);
}

// No process can have the whole card, but the others give way before the request fails.
void ask_for_the_whole_card() {
  void *block;
  CHECK_EQ(try_take(&block, percent_of_card(100)), out_of_memory);
}

// Machine::cudapool would print each of the many readings.
std::string quiet_cudapool(const std::string &arguments) {
  FILE *output = popen(("'" CLI "' " + arguments + " 2>&1").c_str(), "re");
  CHECK(output);
  std::string text;
  for (int letter; (letter = fgetc(output)) != EOF;) text += static_cast<char>(letter);
  if (pclose(output) != 0) fail(__FILE__, __LINE__, "cudapool %s: %s", arguments.c_str(), text.c_str());
  return text;
}

class Soak {
 public:
  Soak() {
    const char *const control = "CUDAPOOL_CONTROL=1", *const spill = "CUDAPOOL_SPILL=256M";
    const std::string limit = "CUDAPOOL_LIMIT=" + std::to_string(Tenant::limit);
    const auto add = [&](std::initializer_list<const char *> settings) {
      own_number = processes.size();
      processes.emplace_back(settings, true);
    };
    add({control});
    add({control, limit.c_str(), spill});
    add({control, limit.c_str(), spill, "CUDAPOOL_BACKING=pages"});
    // A linked process has no socket until it has a pool.
    in_each([] { cu::open(), give(take(KiB)); });
  }

  void run(double seconds) {
    std::atomic<bool> is_done{false};
    std::thread top([&] {
      for (; !is_done; sleep_ms(50)) readings += quiet_cudapool("top --json").find("\"budgets\"") != std::string::npos;
    });
    for (board->period = 0; board->period < periods; board->period++) run_period(seconds / periods);
    is_done = true;
    top.join();
    printf("%zu trims and as many requests to give way; %zu readings of top\n", trims, readings);
    CHECK_GE(readings, 1);
  }

  // What the soak has been asking of them does take their caches.
  void check_they_give_way() {
    in_each([] { give(take(32 * MiB)); });
    quiet_cudapool("trim " + processes.front().id());
    CHECK_EQ(processes.front().run(held), 0);
    greedy.run([] { ask_for_the_whole_card(); });
    for (Process &process : processes) CHECK_EQ(process.run(held), 0);
  }

 private:
  template <class Job, class Meanwhile = void (*)()>
  void in_each(Job job, Meanwhile meanwhile = [] {}) {
    for (Process &process : processes) process.start(job);
    meanwhile();
    for (Process &process : processes) process.finish();
  }

  void run_period(double seconds) {
    board->is_period_over = false;
    in_each([] { move_in(); });
    in_each([] { tenant->work_until(board->is_period_over); }, [&] { disturb_for(seconds); });
    in_each([] { tenant->stop_trading(), tenant.reset(); });
    in_each([] { board->reports[own_number][board->period] = Tenant::report(); });
  }

  void disturb_for(double seconds) {
    using Clock = std::chrono::steady_clock;
    const auto end = Clock::now() + std::chrono::duration<double>(seconds);
    // The pauses let caches fill again.
    const int pause_ms = std::min(200., seconds * 1000 / 3);
    do {
      sleep_ms(pause_ms);
      quiet_cudapool("trim " + std::next(processes.begin(), trims++ % tenants)->id());
      sleep_ms(pause_ms);
      greedy.run([] { ask_for_the_whole_card(); });
    } while (Clock::now() < end);
    board->is_period_over = true;
  }

  Machine machine;
  // Pages would fill the card on their way to failing, and so take it from the others.
  Process greedy{{"CUDAPOOL_CONTROL=1", "CUDAPOOL_BACKING=segments"}};
  std::list<Process> processes;
  size_t trims = 0, readings = 0;
};

// A leak raises every late figure, while noise raises only some.
bool is_flat(const char *name, const Report (&reports)[periods], double Report::*figure, double tolerance) {
  double figures[periods];
  printf("  %-17s", name);
  for (size_t period = 0; period < periods; period++) printf(" %7.2f", figures[period] = reports[period].*figure);
  const double early = *std::max_element(figures, figures + warm_up);
  const bool answer = *std::min_element(figures + periods - last_few, figures + periods) <= early + tolerance;
  puts(answer ? "" : "  grows");
  return answer;
}

}  // namespace

CASE(shared_card_soak, "sim gpu preload serial native") {
  void *shared = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(shared != MAP_FAILED);
  board = new (shared) Board();
  Soak soak;
  soak.run(number_argument(0, cu::simulated() ? 1 : 7));

  bool are_all_flat = true;
  for (size_t number = 0; number < tenants; number++) {
    const auto &reports = board->reports[number];
    const Report &end = reports[periods - 1];
    printf("process %zu: %lu allocations, %lu right samples, %lu graph launches, %lu imports, %lu host pages made\n",
           number, end.allocations, end.samples, end.launches, end.imports, end.host_pages);
    are_all_flat &= is_flat("host memory, MiB", reports, &Report::resident_mib, 8);
    are_all_flat &= is_flat("descriptors", reports, &Report::descriptors, 2);
    are_all_flat &= is_flat("peak held / live", reports, &Report::held_over_live, 0.5);
    CHECK_GE(end.imports, 1);
    CHECK_EQ(end.host_pages > 0, number > 0);
  }
  CHECK(are_all_flat);
  soak.check_they_give_way();
}
