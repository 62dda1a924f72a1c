// Nothing that comes to the socket, or happens to the folder, harms the program.
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "callers.hpp"
#include "machine.hpp"
#include "support/dice.hpp"
#include "support/forks.hpp"

namespace {

namespace fs = std::filesystem;
constexpr uid_t nobody = 65534;
const auto count_helpers = [] { return helper_threads(); };

size_t descriptors(pid_t pid) {
  return std::distance(fs::directory_iterator("/proc/" + std::to_string(pid) + "/fd"), {});
}

void check_runs_on_and_says_once(Process &process, const char *reason) {
  process.run([] {
    OK(try_turn());
    OK(pool_set_option("SLACK", "4%"));
    cu::Context another;
    OK(cu::CtxCreate(&another, 0, 0));
    give(take(KiB));
  });
  const std::string errors = process.errors();
  CHECK_HAS(errors, reason);
  CHECK_EQ(errors.find('\n'), errors.size() - 1);
}

}  // namespace

CASE(control_off_leaves_no_thread_and_no_file, "sim gpu") {
  Machine machine;
  Process off({"CUDAPOOL_CONTROL=0"});
  off.run([] { give(take(MiB)); });
  CHECK_EQ(off.run(count_helpers), 0);
  CHECK(!fs::exists(machine.folder));

  Process on;
  CHECK(eventually([&] { return on.run(count_helpers) == 1; }));
  CHECK_EQ(machine.files().size(), 2);
  CHECK(fs::status(machine.folder).permissions() == fs::perms::owner_all);
  machine.cudapool("set " + on.id() + " CONTROL=0");
  CHECK_EQ(machine.files().size(), 0);
  CHECK(eventually([&] { return on.run(count_helpers) == 0; }));
}

CASE(a_folder_that_others_can_enter_is_not_used, "sim") {
  Machine machine;
  const auto check_refused = [&](const char *reason) {
    Process process;
    check_runs_on_and_says_once(process, reason);
    CHECK_HAS(machine.cudapool("top --json", 2), reason);
    CHECK_EQ(machine.socket_of(process.pid).size(), 0);
    fs::remove(machine.folder);
  };
  OK(mkdir(machine.folder.c_str(), 0700));
  OK(chmod(machine.folder.c_str(), 0750));
  check_refused("its mode is 750");
  fs::create_directory_symlink(machine.scratch, machine.folder);
  check_refused("a link");
  if (geteuid() != 0) return;
  OK(mkdir(machine.folder.c_str(), 0700));
  OK(chown(machine.folder.c_str(), nobody, nobody));
  check_refused("belongs to user 65534");
}

CASE(a_program_runs_on_with_no_folder_or_no_thread, "sim") {
  Machine machine;
  {
    Process process({"CUDAPOOL_CONTROL_DIR=/dev/null/sockets"});
    check_runs_on_and_says_once(process, "cannot use the folder /dev/null/sockets");
  }
  // No address space has room for such a stack.
  Process process({"RUST_MIN_STACK=4000000000000000000"});
  check_runs_on_and_says_once(process, "the helper thread did not start");
  CHECK_EQ(machine.files().size(), 0);
}

CASE(another_user_gets_no_answer, "sim") {
  if (geteuid() != 0) skip("only root can be two users");
  Machine machine;
  Process process;
  OK(process.run(take_turn));
  static const std::string path = machine.socket_of(process.pid);
  const auto as_stranger = [] {
    OK(setuid(nobody));
    return connect_to(path) < 0 ? -1 : long(ask(path, "trim").size());
  };
  OK(chmod(machine.scratch.c_str(), 0755));
  CHECK_EQ(Process({}, true).run(as_stranger), -1);
  for (const std::string &opened : {machine.folder, path}) OK(chmod(opened.c_str(), 0777));
  CHECK_EQ(Process({}, true).run(as_stranger), 0);
  CHECK_GE(process.run(held), GiB);
}

CASE(bad_requests_are_refused, "sim") {
  Machine machine;
  Process process;
  OK(process.run(take_turn));
  const std::string path = machine.socket_of(process.pid);
  for (const char *request : {"", "trim now", "set", "set LIMIT", "\xff\xfe"})
    CHECK_HAS(ask(path, request), "knows no such request");
  CHECK_HAS(ask(path, "set LIMIT=much"), "refused CUDAPOOL_LIMIT=\"much\": expected a size");
  CHECK_HAS(ask(path, "give-way GPU-other"), "no pool on that card");
  CHECK_HAS(ask(path, "set TRACE=" + std::string(100 * KiB, 'x')), "at most 8192 bytes");
  Dice dice(1);
  for (int i = 0; i < 300; i++) {
    std::string request = dice.pick({"", "set ", "holding ", "give-way "});
    for (size_t length = dice.below(200); length > 0; length--) request += char(dice.below(i % 2 ? 128 : 256));
    CHECK_HAS(ask(path, request), "refused ");
  }
  CHECK_GE(process.run(held), GiB);
  CHECK_EQ(process.errors().size(), 0);
}

CASE(slow_callers_hold_up_nobody, "sim") {
  Machine machine;
  Process process, neighbour;
  OK(process.run(take_turn));
  const std::string path = machine.socket_of(process.pid);
  const size_t before = descriptors(process.pid);
  std::vector<int> mute, deaf;
  for (int i = 0; i < 200; i++) mute.push_back(connect_to(path));
  for (int i = 0; i < 20; i++) deaf.push_back(connect_to(path)), send(deaf.back(), "snapshot", 8, MSG_NOSIGNAL);
  OK(neighbour.run(take_turn));
  CHECK_LE(descriptors(process.pid), before + 34);
  for (int end : mute) CHECK_EQ(reply_on(end).size(), 0);
  CHECK(eventually([&] { return descriptors(process.pid) <= before; }));
}

CASE(stale_files_are_cleared_and_lost_ones_made_again, "sim") {
  Machine machine;
  Process killed;
  killed.kill();
  CHECK_EQ(machine.files().size(), 2);
  Process next;
  CHECK(eventually([&] { return machine.socket_of(killed.pid).empty() && machine.files().size() == 2; }));
  fs::remove_all(machine.folder);
  CHECK(eventually([&] { return machine.files().size() == 2; }));
  machine.cudapool("trim " + next.id());
  next.exit();
  CHECK_EQ(machine.files().size(), 0);
}

CASE(an_exec_leaves_no_socket_open, "sim") {
  Machine machine;
  Process process, neighbour;
  OK(process.run(take_turn));
  const std::string path = machine.socket_of(process.pid);
  pestering(path, [&] {
    process.start([] { execlp("sleep", "sleep", "60", nullptr); });
    CHECK(eventually([&] { return connect_to(path) < 0; }));
  });
  OK(neighbour.run(take_turn));
  CHECK_HAS(machine.cudapool("trim " + process.id(), 2), "cannot be reached");
  CHECK_EQ(machine.socket_of(process.pid).size(), 0);
  process.kill();
}

CASE(forks_are_safe_while_the_helper_works, "sim") {
  Machine machine;
  Process parent;
  const std::string path = machine.socket_of(parent.pid);
  pestering(path, [&] {
    parent.run([] {
      const auto in_child = [] {
        OK(pool_free(allocate(request(POOL_KIND_SYSTEM, KiB))));
        std::exit(0);
      };
      fork_during([] { cu::open(), give(take(4 * MiB)); }, in_child, 100);
    });
  });
  CHECK_EQ(machine.files().size(), 2);
  CHECK_HAS(ask(path, "trim"), "ok ");
}

CASE(resets_are_safe_while_the_helper_works, "sim gpu backings") {
  Machine machine;
  Process process;
  pestering(machine.socket_of(process.pid), [&] {
    process.run([] {
      for (int i = 0; i < (cu::simulated() ? 200 : 4); i++) {
        for (size_t size : {KiB, 64 * MiB}) {
          void *block = take(size);
          check_usable(block, size);
          give(block);
        }
        OK(cu::DevicePrimaryCtxReset(0));
        cu::open();
      }
    });
  });
  CHECK_EQ(process.errors().size(), 0);
}

CASE(exits_are_safe_while_the_helper_works, "sim gpu") {
  Machine machine;
  Process neighbour;
  for (int i = 0; i < (cu::simulated() ? 50 : 3); i++) {
    Process process;
    pestering(machine.socket_of(process.pid), [&] {
      process.run([] { give(take(64 * MiB)); });
      process.exit();
    });
    CHECK_EQ(process.errors().size(), 0);
    CHECK_EQ(machine.files().size(), 2);
  }
}
