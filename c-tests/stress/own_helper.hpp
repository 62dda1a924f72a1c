// Asks this process's helper thread, as `cudapool trim` and `set` would.
#pragma once

#include <filesystem>

#include "control/callers.hpp"

// CONTROL must be on, and the process must have a pool.
inline std::string ask_own_helper(const std::string &request) {
  const char *folder = getenv("CUDAPOOL_CONTROL_DIR");
  CHECK(folder);
  for (const auto &file : std::filesystem::directory_iterator(folder)) {
    const std::filesystem::path path = file.path();
    if (path.extension() != ".sock" || atoi(path.filename().c_str()) != getpid()) continue;
    // One that an earlier process with this id has left gives no reply.
    if (const std::string reply = ask(path, request); !reply.empty()) return reply;
  }
  fail(__FILE__, __LINE__, "the helper did not answer \"%s\"", request.c_str());
}
