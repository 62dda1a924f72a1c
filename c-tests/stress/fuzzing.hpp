// What the fuzzers share: edits of a valid message, its delivery, and a watch on the process that reads it.
#pragma once

#include <sys/socket.h>

#include <filesystem>
#include <string>

#include "control/machine.hpp"
#include "round.hpp"
#include "support/dice.hpp"
#include "support/process.hpp"

// A few edits, or none, that keep the length.
inline void mutate(Dice &dice, void *bytes, size_t size) {
  for (size_t edits = size ? dice.below(4) : 0; edits > 0; edits--) {
    char *const start = static_cast<char *>(bytes);
    if (size < 8 || dice.one_in(2)) {
      start[dice.below(size)] = dice.below(256);
    } else {
      const uint64_t word =
          dice.pick<uint64_t>({0, uint64_t{1} << dice.below(64), dice.below(12), UINT64_MAX - dice.below(2)});
      memcpy(start + dice.below(size / 8) * 8, &word, 8);
    }
  }
}

// With so many copies of a descriptor, up to eight.
inline void send_with(int socket, const std::string &bytes, int descriptor, size_t copies) {
  alignas(cmsghdr) char space[CMSG_SPACE(8 * sizeof(int))] = {};
  iovec part = {const_cast<char *>(bytes.data()), bytes.size()};
  msghdr message = {nullptr, 0, &part, 1, space, copies ? CMSG_SPACE(copies * sizeof(int)) : 0, 0};
  cmsghdr *const header = reinterpret_cast<cmsghdr *>(space);
  header->cmsg_len = CMSG_LEN(copies * sizeof(int)), header->cmsg_level = SOL_SOCKET, header->cmsg_type = SCM_RIGHTS;
  std::fill_n(reinterpret_cast<int *>(CMSG_DATA(header)), copies, descriptor);
  // The reader may have hung up.
  sendmsg(socket, &message, MSG_NOSIGNAL);
}

// Runs `input` twice over. The second time must leave the process with no more descriptors, and little more memory.
template <class Input>
void check_survives(Process &process, Input input) {
  const auto descriptors = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); };
  const auto resident = [] { return resident_bytes(); };
  input();
  const long warm_descriptors = process.run(descriptors), warm_bytes = process.run(resident);
  input();
  CHECK(eventually([&] { return process.run(descriptors) <= warm_descriptors; }));
  CHECK_LE(process.run(resident), warm_bytes + 16 * MiB);
  CHECK_EQ(process.errors().find("panicked"), std::string::npos);
}
