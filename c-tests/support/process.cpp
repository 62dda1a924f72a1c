#include "process.hpp"

#include <errno.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "check.hpp"

namespace test {

static std::string read_and_echo(FILE *file) {
  std::string text;
  rewind(file);
  for (int letter; (letter = fgetc(file)) != EOF;) text += static_cast<char>(letter);
  fclose(file);
  fputs(text.c_str(), stderr);
  return text;
}

std::string run_case(const char *name, const char *argument) {
  FILE *log = tmpfile();
  CHECK(log);
  posix_spawn_file_actions_t actions;
  OK(posix_spawn_file_actions_init(&actions));
  OK(posix_spawn_file_actions_adddup2(&actions, fileno(log), STDERR_FILENO));
  const char *words[] = {program_invocation_name, name, argument, nullptr};
  pid_t child;
  OK(posix_spawn(&child, words[0], &actions, nullptr, const_cast<char **>(words), environ));
  OK(posix_spawn_file_actions_destroy(&actions));
  int wait_status;
  CHECK_EQ(waitpid(child, &wait_status, 0), child);
  const std::string text = read_and_echo(log);
  CHECK_EQ(wait_status, 0);
  return text;
}

std::string stderr_of(void (*action)()) {
  FILE *log = tmpfile();
  CHECK(log);
  const int original = dup(STDERR_FILENO);
  dup2(fileno(log), STDERR_FILENO);
  action();
  dup2(original, STDERR_FILENO);
  close(original);
  return read_and_echo(log);
}

size_t resident_bytes() {
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file);
  size_t pages;
  CHECK_EQ(fscanf(file, "%*s %zu", &pages), 1);
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE);
}

}  // namespace test
