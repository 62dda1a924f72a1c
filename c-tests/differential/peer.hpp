// A second process, which makes one call at a time for the first, and notes the results in the same transcript.
#pragma once

#include <sys/types.h>

#include "transcript.hpp"

namespace differential {

struct Request {
  enum { open, close, inspect, write, allocate, free } action;
  // In the peer's address space.
  char *pointer = nullptr;
  size_t size = 0;
  int value = 0;
  cu::IpcHandle handle{};
};

// `open` gives a pointer, or null if it fails. `allocate` gives a pointer and its handle.
struct Reply {
  char *pointer = nullptr;
  cu::IpcHandle handle{};
};

class Peer {
 public:
  // Starts the process if it is not running.
  Reply ask(const Request &request);
  // Has it exit without freeing or closing anything.
  void stop();

 private:
  void start();

  pid_t process = 0;
  int socket = -1;
};

}  // namespace differential
