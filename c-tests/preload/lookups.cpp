// How programs find the driver's functions.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "calls.hpp"

namespace {

constexpr uint64_t legacy = 1, per_thread = 2;

bool is_hook(void *function) {
  Dl_info place;
  return function && dladdr(function, &place) && strstr(place.dli_fname, "libcudapool_preload");
}

void *proc_address(const char *name, int version, uint64_t flags = 0) {
  void *by_first = nullptr, *by_second = nullptr;
  cu::call("cuGetProcAddress", name, &by_first, version, flags);
  cu::call("cuGetProcAddress_v2", name, &by_second, version, flags, nullptr);
  CHECK_EQ(by_first, by_second);
  return by_second;
}

}  // namespace

CASE(preload_gives_each_version_its_own_hook, "sim gpu") {
  cu::open();
  const struct {
    const char *name;
    int version;
    uint64_t flags;
    const char *expected;
  } lookups[] = {
      {"cuGetProcAddress", 11030, 0, "cuGetProcAddress"},
      {"cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"},
      {"cuMemAlloc", 3020, 0, "cuMemAlloc_v2"},
      {"cuMemAlloc", 12000, per_thread, "cuMemAlloc_v2"},
      {"cuMemAllocPitch", 3020, 0, "cuMemAllocPitch_v2"},
      {"cuMemHostAlloc", 2020, 0, "cuMemHostAlloc"},
      {"cuMemAllocManaged", 6000, 0, "cuMemAllocManaged"},
      {"cuArray3DCreate", 3020, 0, "cuArray3DCreate_v2"},
      {"cuMemFree", 3020, 0, "cuMemFree_v2"},
      {"cuMemFreeHost", 2000, 0, "cuMemFreeHost"},
      {"cuArrayDestroy", 2000, 0, "cuArrayDestroy"},
      {"cuMemFreeAsync", 11020, legacy, "cuMemFreeAsync"},
      {"cuMemFreeAsync", 11020, per_thread, "cuMemFreeAsync_ptsz"},
      {"cuCtxCreate", 3020, 0, "cuCtxCreate_v2"},
      {"cuCtxDestroy", 4000, 0, "cuCtxDestroy_v2"},
      {"cuDevicePrimaryCtxReset", 7000, 0, "cuDevicePrimaryCtxReset"},
      {"cuDevicePrimaryCtxReset", 11000, 0, "cuDevicePrimaryCtxReset_v2"},
      {"cuDevicePrimaryCtxRelease", 7000, 0, "cuDevicePrimaryCtxRelease"},
      {"cuDevicePrimaryCtxRelease", 11000, 0, "cuDevicePrimaryCtxRelease_v2"},
      {"cuStreamBeginCapture", 10000, legacy, "cuStreamBeginCapture"},
      {"cuStreamBeginCapture", 10010, legacy, "cuStreamBeginCapture_v2"},
      {"cuStreamBeginCapture", 10010, per_thread, "cuStreamBeginCapture_v2_ptsz"},
      {"cuStreamEndCapture", 10000, per_thread, "cuStreamEndCapture_ptsz"},
      {"cuIpcGetMemHandle", 4010, 0, "cuIpcGetMemHandle"},
  };
  int wrong = 0;
  for (const auto &lookup : lookups) {
    void *answer = proc_address(lookup.name, lookup.version, lookup.flags);
    if (is_hook(answer) && answer == cu::find(lookup.expected) && answer == dlsym(RTLD_DEFAULT, lookup.expected))
      continue;
    fprintf(stderr, "%s at %d gave %p, not the hook %s\n", lookup.name, lookup.version, answer, lookup.expected);
    wrong++;
  }
  CHECK_EQ(wrong, 0);
}

CASE(preload_leaves_other_lookups_alone, "sim gpu") {
  cu::open();
  give(take(KiB));
  CHECK(!is_hook(proc_address("cuMemAlloc", 2000)));  // The 32-bit version has another signature.
  CHECK_EQ(proc_address("cuCtxSetCurrent", 4000), cu::require("cuCtxSetCurrent"));
  CHECK(!is_hook(cu::require("cuCtxSetCurrent")));
  CHECK_EQ(proc_address("", 0), nullptr);
  CHECK_EQ(proc_address("cuMemAllocNothing", 12000), nullptr);

  void *libc = dlopen("libc.so.6", RTLD_NOW);
  CHECK_EQ(dlsym(libc, "cuMemAlloc_v2"), nullptr);
  CHECK_CONTAINS(dlerror(), "cuMemAlloc_v2");
  CHECK(is_hook(cu::require("cuMemFree_v2")));
  CHECK_EQ(dlerror(), nullptr);
}

// As the runtime does: before cuInit, which itself calls dlsym, and through a resolver that it resolved.
CASE(preload_is_found_before_the_driver_starts, "sim gpu") {
  if (!cu::find("cuInit")) skip("no GPU");
  const auto resolve =
      reinterpret_cast<int (*)(const char *, void **, int, uint64_t, int *)>(proc_address("cuGetProcAddress", 12000));
  void *function, *block;
  int found = -1;
  OK(resolve("cuMemAlloc", &function, 12000, 0, &found));
  CHECK_EQ(found, 0);
  const auto allocate = reinterpret_cast<int (*)(void **, size_t)>(function);
  CHECK_NE(allocate(&block, KiB), 0);

  cu::open();
  OK(allocate(&block, KiB));
  CHECK_EQ(device_stats().allocations, 1);
}

// As UCX does: moves the start of the function that dlsym gives, and puts a jump to its own in that place.
CASE(preload_hooks_can_be_patched, "sim gpu native") {
#ifndef __x86_64__
  skip("the patch is x86-64 code");
#endif
  cu::open();
  static int (*original)(void *);
  static int frees;
  int (*const counting)(void *) = [](void *block) { return frees++, original(block); };
  const auto put_jump = [](unsigned char *place, const void *target) {
    memcpy(place, "\x48\xb8........\xff\xe0", 12);  // mov rax, target; jmp rax
    memcpy(place + 2, &target, sizeof target);
  };

  auto *const hook = static_cast<unsigned char *>(cu::require("cuMemFree_v2"));
  size_t moved = 0;
  for (; moved < 12; moved += 5) CHECK_EQ(hook[moved], 0xb8);  // mov eax, constant: one that UCX knows
  const int any_access = PROT_READ | PROT_WRITE | PROT_EXEC;
  const size_t page = sysconf(_SC_PAGESIZE), in_page = reinterpret_cast<size_t>(hook) % page;
  void *const copy = mmap(nullptr, page, any_access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED || mprotect(hook - in_page, in_page + moved, any_access) != 0) skip("code cannot be written");
  memcpy(copy, hook, moved);
  put_jump(static_cast<unsigned char *>(copy) + moved, hook + moved);
  original = reinterpret_cast<int (*)(void *)>(copy);
  put_jump(hook, reinterpret_cast<const void *>(counting));

  OK(reinterpret_cast<int (*)(void *)>(proc_address("cuMemFree", 12000))(take(KiB)));
  CHECK_EQ(device_stats().frees, 1);
  OK(pool_clear());
  CHECK_EQ(frees, 1);  // The pool's own free of its segment is not among them.
}
