// Processes that share a card and a folder. The case itself only conducts them: it never calls CUDA or the pool, so
// each is simply forked from it. They run under the preload, unless the case's name starts with `linked_`.
#pragma once

#include <signal.h>

#include <string>
#include <vector>

#include "support/all.hpp"

// A folder and a simulated card that no other test has, with the helper's options at their defaults.
class Machine {
 public:
  Machine();
  ~Machine();

  std::vector<std::string> files() const;
  std::string socket_of(pid_t pid) const;
  // What `cudapool ARGUMENTS` prints, with its errors, in the scratch folder. It must end with this status.
  std::string cudapool(const std::string &arguments, int status = 0) const;

  std::string scratch, folder;

 private:
  std::string card;
};

class Process {
 public:
  // Each setting is NAME=VALUE. Unless it is `bare`, the process then makes device 0's context current.
  explicit Process(std::initializer_list<const char *> settings = {}, bool bare = false);
  Process(const Process &) = delete;
  ~Process();

  // A job is a lambda that captures nothing. Its result, if it has one, is a number.
  template <class Lambda>
  void start(Lambda lambda) {
    send(+lambda, [](void (*job)()) -> long {
      const auto typed = reinterpret_cast<decltype(+std::declval<Lambda>())>(job);
      if constexpr (std::is_void_v<decltype(typed())>)
        return typed(), 0;
      else
        return typed();
    });
  }
  long finish();
  template <class Lambda>
  long run(Lambda lambda) {
    return start(lambda), finish();
  }

  void stop();
  void resume();
  void kill();
  // It must end with status 0.
  void exit();
  // What it has written to its standard error.
  std::string errors() const;
  std::string id() const { return std::to_string(pid); }

  pid_t pid;

 private:
  struct Order {
    void (*job)();
    long (*call)(void (*)());
  };
  template <class Result>
  void send(Result (*job)(), long (*call)(void (*)())) {
    send(Order{reinterpret_cast<void (*)()>(job), call});
  }
  void send(Order order);

  int socket, log;
  bool has_ended = false;
};

// For jobs.
size_t percent_of_card(size_t percent);
// The status of allocating that much. The block is freed again, and so cached.
int try_turn(size_t percent = 60);
inline const auto take_turn = [] { return try_turn(); };
inline const auto held = [] { return device_stats(0).held_bytes; };
// Memory that the pool does not serve.
void map_own_memory(size_t size);
// The driver's figure, with no cache counted in.
size_t really_free();
size_t helper_threads();

constexpr int out_of_memory = 2;
#define CHECK_HAS(text, part) CHECK_CONTAINS(std::string(text).c_str(), std::string(part).c_str())
