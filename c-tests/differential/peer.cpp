#include "peer.hpp"

#include <errno.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "queries.hpp"

namespace differential {

void Peer::start() {
  int ends[2];
  OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
  posix_spawn_file_actions_t actions;
  OK(posix_spawn_file_actions_init(&actions));
  OK(posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO));
  const char *words[] = {program_invocation_name, "peer", nullptr};
  OK(posix_spawn(&process, words[0], &actions, nullptr, const_cast<char **>(words), environ));
  OK(posix_spawn_file_actions_destroy(&actions));
  close(ends[1]);
  socket = ends[0];
}

Reply Peer::ask(const Request &request) {
  if (!process) start();
  Reply reply;
  CHECK_EQ(send(socket, &request, sizeof request, MSG_NOSIGNAL), sizeof request);
  CHECK_EQ(recv(socket, &reply, sizeof reply, MSG_WAITALL), sizeof reply);
  return reply;
}

void Peer::stop() {
  if (!process) return;
  close(socket);
  int wait_status;
  CHECK_EQ(waitpid(process, &wait_status, 0), process);
  note("the peer exits", wait_status);
  process = 0;
}

static void inspect(const Place &place, const Request &request) {
  World world(0);
  world.places.push_back(place);
  Block block;
  block.kind = Kind::imported;
  block.start = request.pointer;
  block.size = request.size;
  say("  the peer finds " + sample(block.start, block.size, place.stream));
  ask_about(world, block, block.size / 2);
}

static Reply serve(const Place &place, const Request &request) {
  constexpr unsigned lazy_peer_access = 1;
  Reply reply;
  void **out = reinterpret_cast<void **>(&reply.pointer);
  switch (request.action) {
    case Request::open:
      if (!note("the peer opens it", cu::IpcOpenMemHandle(out, request.handle, lazy_peer_access))) *out = nullptr;
      break;
    case Request::close:
      note("the peer closes it", cu::IpcCloseMemHandle(request.pointer));
      break;
    case Request::inspect:
      inspect(place, request);
      break;
    case Request::write:
      note(text("the peer sets it to %d", request.value),
           cu::MemsetD8Async(request.pointer, request.value, request.size, place.stream));
      break;
    case Request::allocate:
      OK(cu::MemAlloc(out, request.size));
      OK(cu::MemsetD8Async(*out, request.value, request.size, place.stream));
      note(text("the peer exports %zu bytes of %d", request.size, request.value),
           cu::IpcGetMemHandle(&reply.handle, *out));
      break;
    case Request::free:
      note("the peer frees it", cu::MemFree(request.pointer));
      break;
  }
  OK(cu::StreamSynchronize(place.stream));
  return reply;
}

}  // namespace differential

CASE(peer, "child") {
  using namespace differential;
  const Place place{"the peer's", cu::open(), nullptr, test::new_stream()};
  for (Request request{}; recv(STDIN_FILENO, &request, sizeof request, MSG_WAITALL) == sizeof request;) {
    const Reply reply = serve(place, request);
    CHECK_EQ(send(STDIN_FILENO, &reply, sizeof reply, MSG_NOSIGNAL), sizeof reply);
  }
}
