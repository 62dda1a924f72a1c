// Mutated handles, requests to an exporter and replies to an importer: `test_stress fuzzed_ipc_... [INPUTS [SEED]]`.
// Wherever an input names a process or a socket, it is one that the case has made.
#include <fcntl.h>
#include <sys/un.h>

#include <thread>
#include <utility>

#include "fuzzing.hpp"
#include "partner.hpp"

namespace {

// As in src/sharing/handle.rs and message.rs; the process is where the simulated driver has it.
constexpr size_t port_at = 6, process_at = 48;
enum Tag : uint64_t { open_block = 1, send_page, close_block };
struct Message {
  uint8_t handle[64];
  uint64_t tag, words[3];

  std::string bytes() const { return {reinterpret_cast<const char *>(this), sizeof *this}; }
};

uint16_t port_of(const uint8_t *handle) { return handle[port_at] | handle[port_at + 1] << 8; }

// Whatever the edits were, the handle then leads to that process and port, or to none.
void confine(uint8_t *handle, pid_t process, uint16_t port) {
  if (port_of(handle)) memcpy(handle + port_at, &port, sizeof port);
  if (!host_holds(handle + process_at, 0, sizeof process)) memcpy(handle + process_at, &process, sizeof process);
}

void confine(Partner::Handle &handle, pid_t process, uint16_t port) {
  confine(handle.own.driver_handle, process, port);
  if (handle.own.reserved[0]) handle.own.reserved[0] = port;
}

// Connects to an exporter's socket, or binds it. -1 if that fails.
int socket_at(uint16_t port, int (*attach)(int, const sockaddr *, socklen_t)) {
  sockaddr_un address = {AF_UNIX, {}};
  const int length = sprintf(address.sun_path + 1, "cudapool-ipc-1.%u.%u", geteuid(), port);
  const int end = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + length;
  return attach(end, reinterpret_cast<sockaddr *>(&address), size) == 0 ? end : (close(end), -1);
}

// False if the other end has hung up. `descriptor` is -1 unless one came.
bool receive(int end, Message &message, int &descriptor) {
  alignas(cmsghdr) char space[CMSG_SPACE(sizeof(int))];
  iovec part = {&message, sizeof message};
  msghdr header = {nullptr, 0, &part, 1, space, sizeof space, 0};
  descriptor = -1;
  if (recvmsg(end, &header, 0) != sizeof message) return false;
  if (const cmsghdr *attached = CMSG_FIRSTHDR(&header)) memcpy(&descriptor, CMSG_DATA(attached), sizeof(int));
  return true;
}

struct Fuzz {
  Fuzz() {
    for (size_t size : {KiB, KiB, 5 * MiB})
      for (bool on_pages : {false, true})
        for (bool is_drivers : {true, false}) handles.push_back(exporter.offer(size, on_pages, is_drivers));
    port = port_of(handles.front().own.driver_handle);
    CHECK_NE(port, 0);
  }

  Partner::Handle any_handle() { return handles[dice.below(handles.size())]; }

  // A handle that opens must give memory that can be closed again.
  void try_to_open(const Partner::Handle &handle) {
    char *const block = importer.open(handle);
    (block ? accepted : refused)++;
    if (block) importer.close(block);
  }

  void check_all_still_works() {
    printf("%lu inputs were accepted, and %lu refused\n", accepted, refused);
    CHECK(accepted > 0 && refused > 0);
    for (const Partner::Handle &handle : handles) {
      char *const block = importer.open(handle);
      CHECK(block && importer.finds(block, Partner::stamp));
      importer.close(block);
    }
    const auto left_open = [] { return sim::live().imports + sim::live().mappings + sim::live().handles; };
    CHECK_EQ(importer.process.run(left_open), 0);
  }

  Machine machine;
  Partner exporter, importer;
  std::vector<Partner::Handle> handles;
  uint16_t port;
  Dice dice{uint32_t(number_argument(1, test_round()))};
  const uint64_t half_of_inputs = number_argument(0, 2000) / 2;
  const int nothing = open("/dev/null", O_RDONLY);
  uint64_t accepted = 0, refused = 0;
};

// Stands between the importer and the exporter, and spoils some of the replies.
class Relay {
 public:
  explicit Relay(Fuzz &fuzz) : fuzz(fuzz), dice(fuzz.dice.below(1 << 30)) {
    while ((listener = socket_at(port, bind)) < 0) port++;
    OK(listen(listener, 8));
    thread = std::thread([this] {
      for (int importer; (importer = accept(listener, nullptr, nullptr)) >= 0; close(importer)) serve(importer);
    });
  }

  ~Relay() {
    shutdown(listener, SHUT_RDWR);
    thread.join();
  }

  uint16_t port = 1;

 private:
  void serve(int importer) {
    const int exporter = socket_at(fuzz.port, connect);
    Message message;
    for (int page; receive(importer, message, page); close(page)) {
      confine(message.handle, fuzz.exporter.process.pid, fuzz.port);
      send_with(exporter, message.bytes(), -1, 0);
      CHECK(receive(exporter, message, page));
      if (dice.one_in(2)) mutate(dice, &message.tag, 4 * sizeof message.tag);
      if (dice.one_in(8)) mutate(dice, message.handle, sizeof message.handle);
      if (dice.one_in(8)) message.tag = 1 + dice.below(10), message.words[0] = 0;
      confine(message.handle, fuzz.exporter.process.pid, fuzz.port);
      const std::string bytes = dice.one_in(20) ? message.bytes().substr(dice.below(sizeof message)) : message.bytes();
      send_with(importer, bytes, page < 0 || dice.one_in(10) ? fuzz.nothing : page,
                dice.one_in(10) ? dice.below(9) : page >= 0);
    }
    close(exporter);
  }

  Fuzz &fuzz;
  Dice dice;
  int listener;
  std::thread thread;
};

}  // namespace

CASE(fuzzed_ipc_handles_open_or_are_refused, "sim native recent") {
  Fuzz fuzz;
  check_survives(fuzz.importer.process, [&] {
    for (uint64_t count = 0; count < fuzz.half_of_inputs; count++) {
      Partner::Handle handle = fuzz.any_handle();
      mutate(fuzz.dice, &handle.own, sizeof handle.own);
      handle.is_drivers ^= fuzz.dice.one_in(10);
      confine(handle, fuzz.exporter.process.pid, fuzz.port);
      fuzz.try_to_open(handle);
    }
  });
  fuzz.check_all_still_works();
}

CASE(fuzzed_ipc_requests_harm_no_exporter, "sim native recent") {
  Fuzz fuzz;
  Dice &dice = fuzz.dice;
  // The simulated driver keeps a descriptor for each page that has ever been sent.
  for (const Partner::Handle &handle : fuzz.handles) fuzz.try_to_open(handle);
  check_survives(fuzz.exporter.process, [&] {
    int end = -1, page;
    for (uint64_t count = 0; count < fuzz.half_of_inputs; count++) {
      if (end < 0) CHECK_GE(end = socket_at(fuzz.port, connect), 0);
      Message message = {{}, dice.pick({open_block, send_page, close_block}), {dice.below(4)}};
      memcpy(message.handle, fuzz.any_handle().own.driver_handle, sizeof message.handle);
      if (dice.one_in(2)) mutate(dice, &message, sizeof message);
      std::string bytes = message.bytes();
      if (dice.one_in(20)) bytes.resize(dice.size(14));
      send_with(end, bytes, fuzz.nothing, dice.one_in(4) ? dice.below(9) : 0);
      const bool is_answered = !dice.one_in(50) && receive(end, message, page);
      (is_answered ? fuzz.accepted : fuzz.refused)++;
      close(is_answered ? page : std::exchange(end, -1));
    }
    close(end);
  });
  fuzz.check_all_still_works();
}

CASE(fuzzed_ipc_replies_harm_no_importer, "sim native recent") {
  Fuzz fuzz;
  const Relay relay(fuzz);
  check_survives(fuzz.importer.process, [&] {
    for (uint64_t count = 0; count < fuzz.half_of_inputs; count++) {
      Partner::Handle handle = fuzz.any_handle();
      confine(handle, fuzz.exporter.process.pid, relay.port);
      fuzz.try_to_open(handle);
    }
  });
  fuzz.check_all_still_works();
}
