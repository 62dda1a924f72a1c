// For locks that a forked child must not inherit.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "check.hpp"

namespace test {

// Forks many times while another thread repeats `busy`. Each child runs `in_child`, and must not hang in it.
template <class Busy, class InChild>
void fork_during(Busy busy, InChild in_child, int forks = 300) {
  std::atomic<bool> is_done{false};
  std::thread other([&] {
    while (!is_done) busy();
  });
  for (int i = 0; i < forks; i++) {
    const pid_t child = fork();
    CHECK_NE(child, -1);
    if (child == 0) {
      alarm(20);
      in_child();
      _exit(0);
    }
    int status = -1;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
  }
  is_done = true;
  other.join();
}

}  // namespace test
