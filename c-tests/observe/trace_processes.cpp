// Which file a trace goes to, and what is left of it when things go wrong. System memory needs no driver.
#include <csignal>

#include "children.hpp"
#include "support/all.hpp"
#include "trace_files.hpp"

static void pair(size_t size) { OK(pool_free(allocate(request(POOL_KIND_SYSTEM, size)))); }

static void wait_for_parent_to_end(pid_t parent) {
  CHECK(eventually([&] { return getppid() != parent; }));
}

// Each argument is a step. A number allocates and frees that many bytes.
CASE(steps, "child") {
  static void *kept;
  static struct Keeper {
    ~Keeper() { OK(pool_free(kept)); }
  } keeper;
  for (char **next = arguments; *next; next++) {
    const std::string step = *next;
    const pid_t self = getpid();
    if (step == "keep") {
      kept = allocate(request(POOL_KIND_SYSTEM, 9));
    } else if (step == "burst") {
      for (int i = 0; i < 5000; i++) pair(1);
    } else if (step == "pause") {
      sleep_ms(500);
    } else if (step == "kill") {
      raise(SIGKILL);
    } else if (step == "fork") {
      if (fork() == 0) pair(2), exit(0);
      wait(nullptr);
    } else if (step == "spawn") {
      OK(system("\"$SELF\" steps 2"));
    } else if (step == "fork-orphan") {
      if (fork() == 0) wait_for_parent_to_end(self), pair(2), exit(0);
    } else if (step == "spawn-orphan") {
      if (fork() == 0) wait_for_parent_to_end(self), execl(getenv("SELF"), "self", "steps", "2", nullptr);
    } else {
      pair(std::stoul(step));
    }
  }
}

static Outcome trace(const std::string &steps, const std::string &file = "t.csv") {
  return shell("CUDAPOOL_TRACE=" + file + " \"$SELF\" steps " + steps);
}

// The plain name has the pair of size `first`, and one other file has the pair of size `second`.
static void check_two_traces(const Folder &folder, const char *first, const char *second) {
  CHECK_EQ(folder.files().size(), 2);
  for (const std::string &name : folder.files()) {
    const auto rows = read_trace(name);
    CHECK_EQ(rows.size(), 2);
    CHECK_TEXT(rows[0][Size], name == "t.csv" ? first : second);
    CHECK(name == "t.csv" || name == "t." + rows[0][Thread] + ".csv");
  }
}

CASE(trace_of_a_relative_is_never_overwritten, "host") {
  for (const char *steps : {"1 fork", "1 spawn", "1 fork-orphan", "1 spawn-orphan", "spawn-orphan 1"}) {
    const Folder folder;
    OK(trace(steps).status);
    check_two_traces(folder, "1", "2");
  }
  for (const char *steps : {"fork 1", "spawn 1"}) {
    const Folder folder;
    OK(trace(steps).status);
    check_two_traces(folder, "2", "1");
  }
}

CASE(trace_under_a_shell_goes_to_the_first_to_allocate, "host") {
  const Folder folder;
  const std::string preload = "LD_PRELOAD='" PRELOAD_LIBRARY "' ";
  OK(shell(preload + R"(CUDAPOOL_TRACE=t.csv sh -c '"$SELF" steps; "$SELF" steps 1; "$SELF" steps 2')").status);
  check_two_traces(folder, "1", "2");
}

CASE(trace_of_an_earlier_run_is_overwritten, "host") {
  const Folder folder;
  OK(trace("").status);
  CHECK(folder.files().empty());
  OK(trace("1 1 1").status);
  CHECK(trace("2").output.empty());
  CHECK_EQ(folder.files().size(), 1);
  CHECK_EQ(read_trace("t.csv").size(), 2);
}

CASE(trace_of_a_running_stranger_is_kept, "host") {
  const Folder folder;
  OK(pool_set_option("TRACE", "t.csv"));
  pair(1);
  CHECK_EQ(trace("2").count("another process has the trace"), 1);
  check_two_traces(folder, "1", "2");
}

CASE(trace_name_holds_the_process_and_the_rank, "host") {
  for (const char *variable : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    const Folder folder;
    setenv(variable, "3", 1);
    OK(trace("1", "r%r-%p.csv").status);
    unsetenv(variable);
    const std::string name = folder.files().at(0);
    CHECK_TEXT(name, "r3-" + read_trace(name)[0][Thread] + ".csv");
  }
}

CASE(trace_is_whole_after_an_exit_or_a_kill, "host") {
  const Folder folder;
  OK(trace("keep burst").status);
  CHECK_EQ(read_trace("t.csv").size(), 10002);
  CHECK_TEXT(read_trace("t.csv").back()[Size], "9");
  CHECK_EQ(trace("1 2 3 kill").status, 128 + SIGKILL);
  CHECK_EQ(read_trace("t.csv").size(), 6);
  CHECK_EQ(trace("burst pause kill").status, 128 + SIGKILL);
  CHECK_EQ(read_trace("t.csv").size(), 10000);
}

CASE(trace_that_cannot_be_written_warns_once, "host") {
  const Folder folder;
  const std::string run = " \"$SELF\" steps burst";
  for (const std::string &command : {
           "CUDAPOOL_TRACE=/dev/full" + run,
           "CUDAPOOL_TRACE=missing/t.csv" + run,
           "mkfifo pipe; head -n 1 pipe & CUDAPOOL_TRACE=pipe" + run,
           "ulimit -f 8; CUDAPOOL_TRACE=t.csv" + run,
       }) {
    const Outcome outcome = shell(command);
    OK(outcome.status);
    CHECK_EQ(outcome.count("cudapool: "), 1);
    CHECK_EQ(outcome.count("runs on"), 1);
  }
  CHECK_GE(read_trace("t.csv").size(), 20);
}
