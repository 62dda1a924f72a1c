#include "machine.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace fs = std::filesystem;

// A child finds out, since the case itself must not call CUDA.
static void skip_without_gpu() {
  const pid_t child = fork();
  if (child == 0) {
    int devices;
    _exit(!cu::find("cuInit") || cu::Init(0) != 0 || cu::DeviceGetCount(&devices) != 0);
  }
  int status;
  CHECK_EQ(waitpid(child, &status, 0), child);
  if (WEXITSTATUS(status) != 0) test::skip("no GPU");
}

Machine::Machine() {
  if (!cu::simulated()) skip_without_gpu();
  char name[] = "/tmp/cudapool-test-XXXXXX";
  CHECK(mkdtemp(name));
  scratch = name, folder = scratch + "/sockets", card = fs::path(name).filename();
  OK(setenv("CUDAPOOL_CONTROL_DIR", folder.c_str(), 1));
  OK(setenv("CUDAPOOL_SIM_CARD", card.c_str(), 1));
  OK(unsetenv("CUDAPOOL_CONTROL"));
  OK(unsetenv("CUDAPOOL_IDLE"));
  if (cu::simulated()) OK(unsetenv("CUDA_VISIBLE_DEVICES"));
}

Machine::~Machine() {
  fs::remove_all(scratch);
  fs::remove("/tmp/cudapool-sim-" + std::to_string(geteuid()) + "-" + card);
}

std::vector<std::string> Machine::files() const {
  std::vector<std::string> names;
  std::error_code missing;
  for (const auto &file : fs::directory_iterator(folder, missing)) names.push_back(file.path().filename());
  return names;
}

std::string Machine::socket_of(pid_t pid) const {
  for (const fs::path name : files())
    if (name.extension() == ".sock" && std::stoi(name) == pid) return folder / name;
  return "";
}

std::string Machine::cudapool(const std::string &arguments, int status) const {
  FILE *output = popen(("cd " + scratch + " && '" CLI "' " + arguments + " 2>&1").c_str(), "r");
  CHECK(output);
  std::string text;
  for (int letter; (letter = fgetc(output)) != EOF;) text += static_cast<char>(letter);
  fprintf(stderr, "$ cudapool %s\n%.2000s\n", arguments.c_str(), text.c_str());
  CHECK_EQ(pclose(output), status << 8);
  return text;
}

Process::Process(std::initializer_list<const char *> settings, bool bare) : log(memfd_create("errors", MFD_CLOEXEC)) {
  int ends[2];
  OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
  pid = fork();
  CHECK_NE(pid, -1);
  socket = ends[pid == 0];
  close(ends[pid != 0]);
  if (pid != 0) {
    if (!bare) run([] { cu::open(); });
    return;
  }
  OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
  dup2(log, STDERR_FILENO);
  for (const char *setting : settings) OK(putenv(const_cast<char *>(setting)));
  for (Order order; recv(socket, &order, sizeof order, 0) == sizeof order;) {
    const long result = order.call(order.job);
    ::send(socket, &result, sizeof result, MSG_NOSIGNAL);
  }
  _exit(1);
}

Process::~Process() {
  if (!has_ended) exit();
  fputs(errors().c_str(), stderr);
  close(socket);
  close(log);
}

void Process::send(Order order) { CHECK_EQ(::send(socket, &order, sizeof order, MSG_NOSIGNAL), sizeof order); }

long Process::finish() {
  long result;
  if (recv(socket, &result, sizeof result, 0) != sizeof result)
    test::fail(__FILE__, __LINE__, "a process ended in its job: %s", errors().c_str());
  return result;
}

void Process::stop() {
  OK(::kill(pid, SIGSTOP));
  int status;
  CHECK_EQ(waitpid(pid, &status, WUNTRACED), pid);
  CHECK(WIFSTOPPED(status));
}

void Process::resume() { OK(::kill(pid, SIGCONT)); }

void Process::kill() {
  OK(::kill(pid, SIGKILL));
  int status;
  CHECK_EQ(waitpid(pid, &status, 0), pid);
  if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
    test::fail(__FILE__, __LINE__, "a process had ended already: %s", errors().c_str());
  has_ended = true;
}

void Process::exit() {
  start([] { std::exit(0); });
  int status;
  CHECK_EQ(waitpid(pid, &status, 0), pid);
  if (status != 0) test::fail(__FILE__, __LINE__, "a process ended with status %#x: %s", status, errors().c_str());
  has_ended = true;
}

std::string Process::errors() const {
  std::string text(64 * KiB, 0);
  text.resize(pread(log, text.data(), text.size(), 0));
  return text;
}

size_t percent_of_card(size_t percent) {
  size_t total;
  OK(reinterpret_cast<int (*)(size_t *, int)>(cu::require("cuDeviceTotalMem_v2"))(&total, 0));
  return total / 100 * percent / (2 * MiB) * (2 * MiB);
}

int try_turn(size_t percent) {
  void *block;
  if (const int status = try_take(&block, percent_of_card(percent))) return status;
  check_usable(block, percent_of_card(percent));
  give(block);
  return 0;
}

void map_own_memory(size_t size) {
  const struct {
    int type = 1, handle_types = 0, location_type = 1, device = 0;
    uint64_t rest[2] = {};
  } on_device;
  uint64_t handle;
  const auto create = reinterpret_cast<int (*)(void *, size_t, const void *, uint64_t)>(cu::require("cuMemCreate"));
  OK(create(&handle, size, &on_device, 0));
}

size_t really_free() {
  pool_breakdown_t breakdown;
  OK(pool_breakdown(0, &breakdown, nullptr, nullptr));
  return breakdown.free_bytes;
}

size_t helper_threads() {
  size_t count = 0;
  for (const auto &task : fs::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    count += name == "cudapool-helper";
  }
  return count;
}
