// Exports to a second process.
#include <signal.h>
#include <sys/resource.h>
#include <sys/un.h>

#include <filesystem>
#include <string>

#include "importer.hpp"

namespace {

constexpr int invalid_context = 201, invalid_handle = 400;

void *filled(int value, size_t size) {
  void *block;
  OK(cu::MemAlloc(&block, size));
  fill(block, value, size);
  synchronize();
  return block;
}

cu::IpcHandle handle_of(void *block) {
  cu::IpcHandle handle;
  OK(cu::IpcGetMemHandle(&handle, block));
  return handle;
}

bool operator==(const cu::IpcHandle &a, const cu::IpcHandle &b) { return !memcmp(&a, &b, sizeof a); }

// Leaves idle memory that the next large blocks share.
void cache(size_t size) { OK(cu::MemFree(filled(0, size))); }

void use_segments() { OK(pool_set_option("BACKING", "segments")); }

bool keeps_a_block_for_an_importer() {
  char *json;
  OK(pool_snapshot(&json));
  const bool found = strstr(json, "importer");
  pool_snapshot_free(json);
  return found;
}

size_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), std::filesystem::directory_iterator());
}

}  // namespace

CASE(importer, "child") { Importer::serve(); }

CASE(preload_exports_every_block, "sim gpu backings") {
  cu::open();
  Importer importer;
  cache(64 * MiB);
  int value = 0;
  for (size_t size : {size_t(1), 4 * KiB, 4 * KiB, MiB + 1, 3 * MiB / 2, 5 * MiB + 3, 20 * MiB, 70 * MiB}) {
    void *block = filled(++value, size);
    const cu::IpcHandle handle = handle_of(block);
    CHECK(handle_of(offset(block, size / 2)) == handle);
    void *opened = importer.open(handle);
    CHECK(importer.finds(opened, value, size));
    importer.write(opened, 100 + value, size);
    CHECK(holds(block, 100 + value, size));
    CHECK_EQ(cu::IpcOpenMemHandle(&opened, handle, lazy_peer_access), invalid_context);
  }
}

CASE(preload_exports_a_stitched_block, "sim gpu") {
  OK(pool_set_option("BACKING", "pages"));
  cu::open();
  Importer importer;
  set_limit(POOL_LIMIT_HELD, 100 * MiB);
  void *parts[6];
  for (void *&part : parts) part = filled(1, 16 * MiB);
  for (int i : {0, 2, 4}) OK(cu::MemFree(parts[i]));
  void *block = filled(2, 47 * MiB);
  CHECK_GE(device_stats().page_moves, 1);
  void *opened = importer.open(handle_of(block));
  CHECK(importer.finds(opened, 2, 47 * MiB));
  importer.write(opened, 3, 47 * MiB);
  CHECK(holds(block, 3, 47 * MiB));
  for (int i : {1, 3, 5}) CHECK(holds(parts[i], 1, 16 * MiB));
}

CASE(preload_keeps_an_exported_stream_ordered_block_after_a_plain_free, "sim recent") {
  cu::open();
  Importer importer;
  void *block;
  OK(cu::MemAllocAsync(&block, 4 * MiB, nullptr));
  fill(block, 2, 4 * MiB);
  synchronize();
  cu::IpcHandle handle;
  OK(pool_ipc_get_mem_handle(&handle, block));
  void *opened = importer.open(handle);
  OK(cu::MemFree(block));
  OK(pool_clear());
  CHECK(keeps_a_block_for_an_importer());
  CHECK(importer.finds(opened, 2, 4 * MiB));
}

CASE(preload_counts_the_opens_of_each_block, "sim gpu backings") {
  cu::open();
  Importer importer;
  void *first = importer.open(handle_of(filled(1, KiB)));
  const cu::IpcHandle handle = handle_of(filled(2, KiB));
  void *second = importer.open(handle);
  CHECK_EQ(importer.open(handle), second);
  CHECK_EQ(importer.close(offset(second, 1)), cu::invalid_value);
  OK(importer.close(first));
  CHECK_EQ(importer.close(first), cu::invalid_value);
  OK(importer.close(second));
  CHECK(importer.finds(second, 2, KiB));
  OK(importer.close(second));
  CHECK_EQ(importer.close(second), cu::invalid_value);
}

CASE(preload_exports_to_a_bare_importer_rightly_or_not_at_all, "sim gpu") {
  use_segments();
  cu::open();
  Importer importer(Importer::bare);
  void *first = filled(1, KiB), *second = filled(2, KiB);
  CHECK_EQ(query(first).segment, first);
  CHECK_EQ(importer.try_open(handle_of(second)), cu::invalid_value);
  CHECK(importer.finds(importer.open(handle_of(first)), 1, KiB));
  OK(pool_set_option("BACKING", "pages"));
  CHECK_EQ(importer.try_open(handle_of(filled(3, 4 * MiB))), cu::invalid_value);
}

CASE(preload_exports_any_block_to_a_bare_importer_in_exclusive_mode, "sim gpu") {
  OK(pool_set_option("EXCLUSIVE", "1"));
  cu::open();
  Importer importer(Importer::bare);
  filled(1, KiB);
  CHECK(importer.finds(importer.open(handle_of(filled(2, KiB))), 2, KiB));
  void *block = filled(3, 4 * MiB), *opened = importer.open(handle_of(block));
  OK(cu::MemFree(block));
  filled(4, 4 * MiB);
  CHECK(importer.finds(opened, 3, 4 * MiB));
}

CASE(preload_keeps_a_freed_block_until_its_importer_lets_go, "sim gpu backings frees") {
  cu::open();
  cache(64 * MiB);
  filled(1, 4 * MiB);
  Importer importer;
  enum Ending { close, reset, exit };
  for (Ending ending : {close, reset, exit}) {
    if (ending == reset && !cu::simulated()) continue;
    void *block = filled(2, 4 * MiB);
    const cu::IpcHandle handle = handle_of(block);
    void *opened = importer.open(handle);
    OK(ending == close ? cu::MemFreeAsync(block, nullptr) : cu::MemFree(block));
    OK(pool_clear());
    void *next = filled(3, 4 * MiB);
    CHECK(importer.finds(opened, 2, 4 * MiB));
    CHECK(keeps_a_block_for_an_importer());
    CHECK(!(handle_of(next) == handle));
    if (ending == close) OK(importer.close(opened));
    if (ending == reset) importer.reset();
    if (ending == exit) importer.exit();
    if (ending != exit) CHECK_EQ(importer.try_open(handle), cu::invalid_value);
    OK(cu::MemFree(next));
    CHECK(eventually([] {
      OK(pool_clear());
      return !keeps_a_block_for_an_importer();
    }));
  }
}

// The pool cannot see such an importer.
CASE(preload_keeps_an_importers_hold_over_its_refused_second_open, "sim backings") {
  cu::want_two_devices();
  cu::open();
  cache(64 * MiB);
  filled(1, 4 * MiB);
  void *block = filled(2, 4 * MiB);
  const cu::IpcHandle handle = handle_of(block);
  Importer importer;
  importer.open(handle);
  OK(cu::MemFree(block));
  importer.use_second_device();
  CHECK_EQ(importer.try_open(handle), cu::invalid_value);
  OK(pool_clear());
  CHECK(keeps_a_block_for_an_importer());
}

CASE(preload_keeps_a_freed_block_from_under_a_bare_importer, "sim gpu") {
  use_segments();
  cu::open();
  Importer importer(Importer::bare);
  cache(64 * MiB);
  void *block = filled(1, 32 * MiB), *neighbour = filled(2, 32 * MiB);
  const cu::IpcHandle handle = handle_of(block);
  void *opened = importer.open(handle);
  OK(cu::MemFree(block));
  OK(cu::MemFree(filled(3, 32 * MiB)));
  CHECK(importer.finds(opened, 1, 32 * MiB));
  OK(cu::MemFree(neighbour));
  check_pool_empties();
  CHECK(importer.finds(opened, 1, 32 * MiB));
  OK(importer.close(opened));
  CHECK_EQ(importer.try_open(handle), cu::invalid_value);
}

CASE(preload_uses_such_a_block_again_before_it_runs_out, "sim gpu") {
  use_segments();
  cu::open();
  cache(64 * MiB);
  void *block = filled(1, 32 * MiB);
  filled(2, 32 * MiB);
  // Under a limit from the start, the two would not share a segment.
  set_limit(POOL_LIMIT_HELD, 64 * MiB);
  handle_of(block);
  OK(cu::MemFree(block));
  CHECK_EQ(filled(3, 32 * MiB), block);
  CHECK_EQ(device_stats().driver_allocations, 1u);
}

CASE(preload_stays_bounded_while_it_shares, "sim gpu backings frees") {
  cu::open();
  Importer importer;
  void *recent[3] = {};
  size_t descriptors = 0;
  for (int turn = 0; turn < (cu::simulated() ? 300 : 40); turn++) {
    const size_t sizes[] = {KiB, 300 * KiB, 3 * MiB / 2, 6 * MiB, 20 * MiB, 2 * MiB, 14 * MiB}, size = sizes[turn % 7];
    void *block = filled(turn % 256, size), *opened = importer.open(handle_of(block));
    CHECK(importer.finds(opened, turn % 256, KiB));
    OK(importer.close(opened));
    std::swap(block, recent[turn % 3]);
    OK(turn % 2 ? cu::MemFree(block) : cu::MemFreeAsync(block, nullptr));
    if (turn == 20) descriptors = open_descriptors();
  }
  CHECK_LE(device_stats().peak_held_bytes, 128 * MiB);
  for (void *block : recent) OK(cu::MemFree(block));
  check_pool_empties();
  CHECK_LE(open_descriptors(), descriptors);
}

CASE(preload_exports_more_blocks_than_it_has_descriptors, "sim gpu backings") {
  const rlimit few = {160, 160};
  OK(setrlimit(RLIMIT_NOFILE, &few));
  cu::open();
  Importer importer;
  for (int i = 0; i < 320; i++) CHECK(importer.finds(importer.open(handle_of(filled(i % 256, KiB))), i % 256, KiB));
}

// It leaves a forked child behind, as a server does.
CASE(exporter, "child") {
  cu::open();
  filled(1, KiB);
  const cu::IpcHandle handles[] = {handle_of(filled(2, KiB)), handle_of(filled(3, KiB))};
  CHECK_EQ(write(STDIN_FILENO, handles, sizeof handles), sizeof handles);
  char byte;
  CHECK_EQ(read(STDIN_FILENO, &byte, 1), 1);
  if (fork() == 0) _exit(read(STDIN_FILENO, &byte, 1));
}

CASE(preload_keeps_an_import_past_its_exporters_exit, "sim gpu backings") {
  int ends[2], status;
  OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
  const pid_t exporter = fork();
  if (exporter == 0) {
    dup2(ends[1], STDIN_FILENO);
    _exit(execl(program_invocation_name, program_invocation_name, "exporter", nullptr));
  }
  close(ends[1]);
  cu::open();
  cu::IpcHandle handles[2];
  CHECK_EQ(read(ends[0], handles, sizeof handles), sizeof handles);
  void *early, *again;
  OK(cu::IpcOpenMemHandle(&early, handles[0], lazy_peer_access));
  CHECK_EQ(write(ends[0], "", 1), 1);
  CHECK_EQ(waitpid(exporter, &status, 0), exporter);
  OK(status);
  alarm(20);
  CHECK_EQ(cu::IpcOpenMemHandle(&again, handles[1], lazy_peer_access), invalid_handle);
  OK(cu::IpcOpenMemHandle(&again, handles[0], lazy_peer_access));
  CHECK_EQ(again, early);
  CHECK(holds(early, 2, KiB));
  void *start;
  size_t size;
  OK(cu::MemGetAddressRange(&start, &size, offset(early, KiB - 1)));
  CHECK(start == early && size == KiB);
  CHECK_NE(cu::MemGetAddressRange(&start, &size, offset(early, KiB)), 0);
  for (void *block : {early, again}) OK(cu::IpcCloseMemHandle(block));
}

CASE(preload_serves_importers_on_a_thread_that_takes_no_signal, "sim") {
  cu::open();
  handle_of(filled(1, KiB));
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGTERM);
  OK(pthread_sigmask(SIG_BLOCK, &wanted, nullptr));
  OK(kill(getpid(), SIGTERM));
  sleep_ms(50);
  CHECK_EQ(sigwaitinfo(&wanted, nullptr), SIGTERM);
}

CASE(preload_serves_only_its_own_user, "sim") {
  if (geteuid() != 0) skip("only root can become another user");
  cu::open();
  const cu::IpcHandle handle = handle_of(filled(1, KiB));
  sockaddr_un address = {AF_UNIX, {}};
  const int port = handle.bytes[6] | handle.bytes[7] << 8;
  const int length = 1 + snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "cudapool-ipc-1.0.%d", port);
  for (uid_t user : {0, 65534}) {
    const pid_t child = fork();
    if (child == 0) {
      // The request to open.
      struct {
        cu::IpcHandle handle;
        uint64_t words[4];
      } message = {handle, {1}};
      const int end = socket(AF_UNIX, SOCK_SEQPACKET, 0);
      if (setuid(user) || connect(end, (sockaddr *)&address, offsetof(sockaddr_un, sun_path) + length)) _exit(2);
      send(end, &message, sizeof message, MSG_NOSIGNAL);
      _exit(recv(end, &message, sizeof message, 0) == sizeof message);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(WEXITSTATUS(status), user == 0);
  }
}
