// Under the preload a program cannot tell that a block has spilled.
#include "importer.hpp"

namespace {

constexpr size_t limit = 64 * MiB;
constexpr int context = 1, memory_type = 2, device_pointer = 3, host_pointer = 4, is_managed = 8, ordinal = 9;

void open_small_card() {
  OK(pool_set_option("LIMIT", "64M"));
  OK(pool_set_option("SPILL", "256M"));
  cu::open();
}

void *plain_block(size_t size) {
  void *block;
  OK(cu::MemAlloc(&block, size));
  return block;
}

// What both of the driver's calls say, with the pointer itself as 1.
std::vector<uint64_t> answers(void *pointer) {
  std::vector<uint64_t> all;
  for (int which : {context, memory_type, device_pointer, host_pointer, is_managed, ordinal}) {
    uint64_t values[2] = {};
    void *out = &values[1];
    all.push_back(cu::PointerGetAttribute(&values[0], which, pointer));
    all.push_back(cu::PointerGetAttributes(1, &which, &out, pointer));
    for (uint64_t value : values) all.push_back(value == uintptr_t(pointer) ? 1 : value);
  }
  return all;
}

}  // namespace

CASE(preload_calls_a_spilled_block_device_memory, "sim gpu backings") {
  open_small_card();
  void *const usual = plain_block(8 * MiB), *const split = plain_block(100 * MiB), *const small = plain_block(KiB);
  CHECK_GE(device_stats().spilled_bytes, 44 * MiB + KiB);
  for (void *pointer : {offset(split, 0), offset(split, 99 * MiB), offset(small, 5)})
    CHECK(answers(pointer) == answers(usual));
  void *base;
  size_t size;
  OK(cu::MemGetAddressRange(&base, &size, offset(split, 99 * MiB)));
  CHECK(base == split && size == 100 * MiB);
}

CASE(preload_spills_stream_ordered_calls_and_hides_the_room, "sim gpu") {
  open_small_card();
  const cu::Stream stream = new_stream();
  size_t free, total;
  OK(cu::MemGetInfo(&free, &total));
  CHECK(free == limit && total == limit);
  void *block;
  OK(cu::MemAllocAsync(&block, 2 * limit, stream));
  CHECK_EQ(device_stats().spilled_bytes, limit);
  check_usable(block, 2 * limit, stream);
  OK(cu::MemGetInfo(&free, &total));
  CHECK(free == 0 && total == limit);
  OK(cu::MemFreeAsync(block, stream));
  OK(cu::StreamSynchronize(stream));
  OK(cu::MemGetInfo(&free, &total));
  CHECK_EQ(free, limit);
}

CASE(preload_exports_a_spilled_block, "sim gpu backings") {
  Importer importer;
  open_small_card();
  for (size_t size : {limit + 6 * MiB, KiB, 3 * KiB}) {
    void *const block = plain_block(size);
    fill(block, 1, size);
    synchronize();
    cu::IpcHandle handle;
    OK(cu::IpcGetMemHandle(&handle, block));
    void *const opened = importer.open(handle);
    CHECK(importer.finds(opened, 1, size));

    // It stays where the importer has it.
    const size_t spilled = device_stats().spilled_bytes;
    set_limit(POOL_LIMIT_HELD, POOL_UNLIMITED);
    OK(pool_bring_home(POOL_CURRENT_DEVICE, nullptr));
    set_limit(POOL_LIMIT_HELD, limit);
    CHECK(spilled > 0 && device_stats().spilled_bytes == spilled);
    importer.write(opened, 2, size);
    CHECK(holds(block, 2, size));
  }
}
