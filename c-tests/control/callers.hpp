// Speaks to a helper's socket directly.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <string>
#include <thread>

#include "support/all.hpp"

// -1 if it is refused.
inline int connect_to(const std::string &path) {
  sockaddr_un address = {AF_UNIX, {}};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const int end = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  return connect(end, reinterpret_cast<sockaddr *>(&address), sizeof address) == 0 ? end : (close(end), -1);
}

// Empty if the other end hangs up.
inline std::string reply_on(int end) {
  std::string reply(16 * KiB, 0);
  reply.resize(std::max<ssize_t>(0, recv(end, reply.data(), reply.size(), 0)));
  close(end);
  return reply;
}

inline std::string ask(const std::string &path, const std::string &request) {
  const int end = connect_to(path);
  send(end, request.data(), request.size(), MSG_NOSIGNAL);
  return reply_on(end);
}

// Keeps a process's helper at work for as long as `meanwhile` runs.
template <class Meanwhile>
void pestering(const std::string &path, Meanwhile meanwhile) {
  std::atomic<bool> is_done{false};
  std::thread pest([&] {
    while (!is_done)
      for (const char *request : {"trim", "reading", "snapshot"}) ask(path, request);
  });
  meanwhile();
  is_done = true;
  pest.join();
}
