// The library as a guest in the process: it takes no signals, needs little stack, and leaves a forked child no lock.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "support/all.hpp"
#include "support/forks.hpp"

namespace {

void use_system_memory() { OK(pool_free(allocate(request(POOL_KIND_SYSTEM, KiB)))); }

std::string first_word(const std::filesystem::path &file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

size_t library_threads() {
  size_t count = 0;
  for (const auto &task : std::filesystem::directory_iterator("/proc/self/task"))
    count += first_word(task.path() / "comm").rfind("cudapool-", 0) == 0;
  return count;
}

}  // namespace

CASE(library_threads_take_no_signals, "host native") {
  OK(pool_set_option("IDLE", "30s"));
  OK(pool_set_option("TRACE", "/dev/null"));
  // The trace's thread starts once rows come fast.
  CHECK(eventually([] {
    for (int i = 0; i < 1000; i++) use_system_memory();
    return library_threads() >= 2;
  }));

  sigset_t wanted, before;
  sigemptyset(&wanted);
  for (int signal : {SIGTERM, SIGINT, SIGUSR1, SIGRTMIN}) sigaddset(&wanted, signal);
  OK(pthread_sigmask(SIG_BLOCK, &wanted, &before));
  CHECK(sigisemptyset(&before));
  // Any other thread that could take one of these would end the process.
  for (int signal : {SIGTERM, SIGINT, SIGUSR1, SIGRTMIN}) {
    int taken;
    OK(kill(getpid(), signal));
    OK(sigwait(&wanted, &taken));
    CHECK_EQ(taken, signal);
  }
}

CASE(a_thread_with_a_small_stack_can_make_the_first_calls_and_reset, "sim preload native optimised") {
  cu::open();
  const auto run = [](void *) -> void * {
    for (int round = 0; round < 2; round++) {
      cu::open();
      const cu::Stream stream = new_stream();
      give(take(4 * MiB));
      give_on(stream, take_on(stream, KiB));
      OK(cu::DevicePrimaryCtxReset(0));
    }
    return nullptr;
  };
  pthread_attr_t small;
  pthread_t thread;
  OK(pthread_attr_init(&small));
  OK(pthread_attr_setstacksize(&small, 48 * KiB));
  OK(pthread_create(&thread, &small, run, nullptr));
  OK(pthread_join(thread, nullptr));
}

CASE(fork_while_options_are_set, "host native") {
  const auto set = [] { OK(pool_set_option("SLACK", "5%")); };
  test::fork_during(set, set);
}

CASE(fork_while_stacks_are_traced, "host native") {
  OK(pool_set_option("TRACE_STACKS", "1"));
  const auto trace_anew = [] {
    OK(pool_set_option("TRACE", "/dev/null"));
    use_system_memory();
  };
  test::fork_during(trace_anew, trace_anew, 100);
}

CASE(fork_while_labels_and_callbacks_change, "host native") {
  const auto change = [] {
    static int count;
    OK(pool_set_event_callback([](const pool_event_t *, void *) {}, nullptr));
    OK(pool_scope_push(std::to_string(count++).c_str()));
    OK(pool_free(allocate(request(POOL_KIND_SYSTEM, KiB, 0, "named"))));
    OK(pool_scope_pop());
  };
  test::fork_during(change, change, 100);
}

// The first call reads the environment, and here it is stuck in the middle of a warning about that.
CASE(fork_during_the_first_call, "host native") {
  OK(setenv("CUDAPOOL_LIMIT", "much", 1));
  int ends[2];
  OK(pipe(ends));
  const std::string filling(fcntl(ends[1], F_GETPIPE_SZ), '.');
  CHECK_EQ(write(ends[1], filling.data(), filling.size()), filling.size());
  const int errors = dup(STDERR_FILENO);
  dup2(ends[1], STDERR_FILENO);

  std::atomic<long> caller{0};
  std::thread first([&] {
    caller = syscall(SYS_gettid);
    use_system_memory();
  });
  while (first_word("/proc/self/task/" + std::to_string(caller) + "/syscall") != std::to_string(SYS_write))
    usleep(1000);
  dup2(errors, STDERR_FILENO);
  test::fork_during([] { usleep(1000); }, use_system_memory, 1);

  std::string drained = filling;
  CHECK_GE(read(ends[0], drained.data(), drained.size()), 1);
  first.join();
}
