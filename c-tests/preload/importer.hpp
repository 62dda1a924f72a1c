// A second process that opens, reads and closes handles on request.
#pragma once

#include <errno.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string_view>
#include <vector>

#include "calls.hpp"

constexpr unsigned lazy_peer_access = 1;

class Importer {
 public:
  enum Kind { preloaded, bare };

  explicit Importer(Kind kind = preloaded) {
    std::vector<char *> variables;
    for (char **entry = environ; *entry; entry++)
      if (kind == preloaded || std::string_view(*entry).find("PRELOAD=") == std::string_view::npos)
        variables.push_back(*entry);
    variables.push_back(nullptr);
    int ends[2];
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
    posix_spawn_file_actions_t actions;
    OK(posix_spawn_file_actions_init(&actions));
    OK(posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO));
    const char *words[] = {program_invocation_name, "importer", nullptr};
    OK(posix_spawn(&process, words[0], &actions, nullptr, const_cast<char **>(words), variables.data()));
    OK(posix_spawn_file_actions_destroy(&actions));
    ::close(ends[1]);
    socket = ends[0];
  }
  Importer(const Importer &) = delete;
  ~Importer() { exit(); }

  // It closes nothing first.
  void exit() {
    if (!process) return;
    ::close(socket);
    int status;
    CHECK_EQ(waitpid(process, &status, 0), process);
    OK(status);
    process = 0;
  }

  int try_open(const cu::IpcHandle &handle) { return ask({Message::open, handle}).status; }
  void *open(const cu::IpcHandle &handle) {
    const Message reply = ask({Message::open, handle});
    OK(reply.status);
    return reply.block;
  }
  int close(void *block) { return ask({Message::close, {}, block}).status; }
  bool finds(void *block, int value, size_t size) { return ask({Message::read, {}, block, size, value}).status; }
  void write(void *block, int value, size_t size) { ask({Message::write, {}, block, size, value}); }
  void use_second_device() { OK(ask({Message::second_device}).status); }
  void reset() { OK(ask({Message::reset}).status); }

  static void serve() {
    cu::open();
    for (Message it; recv(STDIN_FILENO, &it, sizeof it, 0) == sizeof it;) {
      if (it.action == Message::open) it.status = cu::IpcOpenMemHandle(&it.block, it.handle, lazy_peer_access);
      if (it.action == Message::close) it.status = cu::IpcCloseMemHandle(it.block);
      if (it.action == Message::read) it.status = holds(it.block, it.value, it.size);
      if (it.action == Message::write) fill(it.block, it.value, it.size), synchronize();
      if (it.action == Message::reset) it.status = cu::DevicePrimaryCtxReset(0), cu::open();
      if (it.action == Message::second_device) cu::open(1);
      CHECK_EQ(send(STDIN_FILENO, &it, sizeof it, 0), sizeof it);
    }
  }

 private:
  struct Message {
    enum { open, close, read, write, reset, second_device } action = open;
    cu::IpcHandle handle = {};
    void *block = nullptr;
    size_t size = 0;
    int value = 0, status = 0;
  };

  Message ask(Message message) {
    CHECK_EQ(send(socket, &message, sizeof message, MSG_NOSIGNAL), sizeof message);
    CHECK_EQ(recv(socket, &message, sizeof message, 0), sizeof message);
    return message;
  }

  pid_t process;
  int socket;
};
