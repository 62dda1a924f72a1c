// Other processes, for what shows only in an exit status, on standard error at exit, or in a file.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "support/check.hpp"

namespace test {

struct Outcome {
  int status;  // As a shell gives it: 128 plus the number of a fatal signal.
  std::string output;

  size_t count(const std::string &part) const {
    size_t found = 0;
    for (size_t at = 0; (at = output.find(part, at)) != std::string::npos; at++) found++;
    return found;
  }
};

// Runs a command in which $SELF is this program. It returns once its descendants have ended too.
inline Outcome shell(const std::string &command) {
  static char *self = realpath("/proc/self/exe", nullptr);
  setenv("SELF", self, 1);
  FILE *pipe = popen(("exec 2>&1; ulimit -c 0; " + command).c_str(), "r");
  CHECK(pipe);
  std::string output;
  for (int letter; (letter = fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  const int status = pclose(pipe);
  fprintf(stderr, "$ %s\n%s", command.c_str(), output.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), output};
}

}  // namespace test
