// Exports to a second process, which is itself under the preload.
#include <string>

#include "calls.hpp"
#include "support/process.hpp"

namespace {

constexpr size_t size = 4 * KiB;
constexpr int not_supported = 801;

struct Export {
  cu::IpcHandle handle;
  size_t offset, value;
};

void *filled(int value) {
  void *block = take(size);
  fill(block, value, size);
  synchronize();
  return block;
}

void check_opens_to(int value, void *exported, size_t offset = 0) {
  Export message{{}, offset, size_t(value)};
  OK(cu::IpcGetMemHandle(&message.handle, exported));
  std::string letters;
  for (size_t i = 0; i < sizeof message; i++) {
    const unsigned char byte = reinterpret_cast<unsigned char *>(&message)[i];
    letters += {char('a' + byte / 16), char('a' + byte % 16)};
  }
  run_case("open_export", letters.c_str());
}

}  // namespace

CASE(open_export, "") {
  Export message;
  for (size_t i = 0; i < sizeof message; i++)
    reinterpret_cast<unsigned char *>(&message)[i] = (arguments[0][2 * i] - 'a') * 16 + arguments[0][2 * i + 1] - 'a';
  cu::open();
  void *base;
  constexpr unsigned lazy_peer_access = 1;
  OK(cu::IpcOpenMemHandle(&base, message.handle, lazy_peer_access));
  CHECK(holds(offset(base, message.offset), message.value, size));
  OK(cu::IpcCloseMemHandle(base));
}

CASE(preload_exports_a_block_rightly_or_not_at_all, "sim gpu") {
  cu::open();
  static void *blocks[] = {filled(1), filled(2), filled(3)};
  static void *inside = nullptr;
  for (int i = 0; i < 3; i++) {
    if (query(blocks[i]).segment == blocks[i])
      check_opens_to(i + 1, blocks[i]);
    else
      inside = blocks[i];
  }
  CHECK_NE(inside, nullptr);
  const std::string message = stderr_of([] {
    cu::IpcHandle handle;
    CHECK_EQ(cu::IpcGetMemHandle(&handle, inside), not_supported);
  });
  CHECK_CONTAINS(message.c_str(), "CUDAPOOL_EXCLUSIVE=1");
}

// As MPI does. The block at the base is free by then.
CASE(preload_exports_by_base_and_offset, "sim gpu") {
  cu::open();
  void *first = filled(1), *second = filled(2), *base;
  if (first > second) std::swap(first, second);
  fill(second, 3, size);
  give(first);
  size_t extent;
  OK(cu::MemGetAddressRange(&base, &extent, second));
  CHECK_NE(base, second);
  check_opens_to(3, base, offset(second, 0) - offset(base, 0));
}

CASE(preload_exports_any_block_in_exclusive_mode, "sim gpu") {
  OK(pool_set_option("EXCLUSIVE", "1"));
  cu::open();
  void *first = filled(1), *second = filled(2);
  check_opens_to(2, second);
  give(first);
  CHECK_EQ(filled(3), first);
  check_opens_to(3, first);
}
