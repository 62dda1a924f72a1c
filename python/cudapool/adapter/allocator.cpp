// PyTorch's CUDA allocator on the pool. It is compiled against the user's PyTorch, whose ABI changes with each release.
#include "private_pools.hpp"
#include "records.hpp"

namespace cudapool_torch {
namespace {

constexpr size_t largest_request = size_t{1} << 60;

class Allocator;
Allocator *instance;

class Allocator final : public Records {
 public:
  using Records::Records;

  std::string name() override { return "cudapool"; }
  void enable(bool value) override { native.enable(value), is_enabled = value; }

  DataPtr allocate(size_t size) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    void *ptr = take(size, stream.device_index(), stream.stream(), is_lasting(stream));
    return {ptr, ptr, raw_deleter(), stream.device()};
  }

  void *raw_alloc(size_t size) override { return allocate(size).release_context(); }
  void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    return take(size, c10::cuda::current_device(), stream, false);
  }
  c10::DeleterFnPtr raw_deleter() const override { return &delete_block; }

  void raw_delete(void *ptr) override {
    if (!ptr) return;
    if (const std::optional<Block> block = remove(ptr)) {
      bridge_give(&block->lease);
      for (const c10::cuda::CUDAStream user : block->users) bridge_mark_progress(user.device_index(), user.stream());
    } else {
      native.raw_delete(ptr);
      follow_used_native();
    }
  }

  using Records::recordStream;
  void recordStream(const DataPtr &ptr, c10::cuda::CUDAStream stream) override {
    bool is_own_stream = false;
    const bool is_ours = visit(ptr.get(), [&](Block &block) {
      const Lease &lease = block.lease;
      is_own_stream = lease.stream_id == Lease::by_handle && lease.stream == stream.stream() &&
                      lease.device == stream.device_index();
      const bool is_new = !is_own_stream && !std::count(block.users.begin(), block.users.end(), stream);
      if (is_new && is_lasting(stream)) block.users.push_back(stream);
    });
    if (ptr.get() && !is_ours && ptr.get_deleter() == raw_deleter()) {
      record_on_native(ptr, stream);
    } else if (!is_own_stream) {
      check(bridge_record_stream(ptr.get(), stream.device_index(), stream.stream()));
    }
  }

  void *getBaseAllocation(void *ptr, size_t *size) override {
    const bool is_ours = visit(ptr, [&](Block &block) {
      if (size) *size = rounded(block.requested);
    });
    return is_ours ? ptr : native.getBaseAllocation(ptr, size);
  }

  ShareableHandle shareIpcHandle(void *ptr) override {
    return visit(ptr, [](Block &) {}) ? export_block(ptr) : native.shareIpcHandle(ptr);
  }

  // A plain copy cannot reach mapped memory of a device that is no peer.
  cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device, size_t size, cudaStream_t stream,
                          bool are_peers) override {
    if (are_peers || to_device == from_device) return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
  }

  void emptyCache(MempoolId_t pool) override {
    native.emptyCache(pool);
    follow_used_native();
    if (pool == MempoolId_t{}) check(bridge_empty_cache());
  }

  // cuDNN's search for an algorithm takes this for the largest workspace that it could have.
  void cacheInfo(DeviceIndex device, size_t *largest) override {
    size_t releasable = 0;
    check(pool_releasable(device, &releasable));
    *largest = std::max(*largest, getMemoryInfo(device).first + releasable);
  }

  double getMemoryFraction(DeviceIndex device) override { return caps.at(device).fraction; }

  void setMemoryFraction(double fraction, DeviceIndex device) override {
    // It also judges the arguments.
    native.setMemoryFraction(fraction, device);
    caps[device].total = getMemoryInfo(device).second;
    caps[device].fraction = fraction;
    set_pool_limit(device);
  }

  // The pool is told, since it may be a capture, which a wait for the device would break.
  void beginAllocateToPool(DeviceIndex device, MempoolId_t pool, std::function<bool(cudaStream_t)> filter) override {
    native.beginAllocateToPool(device, pool, filter);
    check(pool_capture_begin());
    private_pools.begin(device, pool, std::move(filter));
  }

  void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override {
    if (private_pools.end(device, pool)) pool_capture_end();
    native.endAllocateToPool(device, pool);
  }

  void setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool is_on) override {
    native.setUseOnOOM(device, pool, is_on);
    if (is_on) has_last_resort = true;
  }

  CheckpointDelta setCheckpointPoolState(DeviceIndex device, std::shared_ptr<AllocatorState> state) override {
    CheckpointDelta delta = native.setCheckpointPoolState(device, std::move(state));
    for (DataPtr &ptr : delta.dataptrs_allocd) ptr = take_over(std::move(ptr));
    follow_native(device);
    return delta;
  }

 private:
  // `set_per_process_memory_fraction`, which binds the pool and the native allocator together.
  struct Cap {
    std::atomic<double> fraction = 1;
    std::atomic<size_t> total = 0;
    // What the native allocator held when the pool's limit was last set.
    std::atomic<size_t> beside_pool = 0;
  };

  static void delete_block(void *ptr) { instance->raw_delete(ptr); }

  void *take(size_t size, DeviceIndex device, cudaStream_t stream, bool is_lasting) {
    TORCH_CHECK_WITH(OutOfMemoryError, size < largest_request, "CUDA out of memory. cudapool: no device has ", size,
                     " bytes");
    if (size == 0) return nullptr;
    if (!is_enabled || private_pools.takes(device, stream)) return take_from_native(size, device, stream);
    Lease lease;
    pool_status status = bridge_take(&lease, rounded(size), device, stream, is_lasting);
    if (status == POOL_ERROR_OUT_OF_MEMORY) {
      make_room_for_pool(device);
      status = bridge_take(&lease, rounded(size), device, stream, is_lasting);
    }
    if (status == POOL_ERROR_OUT_OF_MEMORY && has_last_resort) return take_from_native(size, device, stream);
    try {
      check(status);
    } catch (const c10::OutOfMemoryError &) {
      log_failure(device, size, stream);
      tell_observers(device, size);
      throw;
    }
    add(lease, size);
    return lease.ptr;
  }

  void make_room_for_pool(DeviceIndex device) {
    with_statistics(device, [](Statistics &it) { it.count_retry(); });
    // These free the tensors that other processes have finished with.
    for (const std::string &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
      c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
    if (!private_pools.is_any_open()) native.emptyCache();
    follow_used_native();
  }

  void *take_from_native(size_t size, DeviceIndex device, cudaStream_t stream) {
    uses_native[device] = true;
    for (bool has_trimmed = false;; has_trimmed = true) {
      try {
        set_native_limit(device);
        void *ptr = native.raw_alloc_with_stream(size, stream);
        if (pool_kind_of(ptr) != POOL_KIND_NONE)
          with_statistics(device, [](Statistics &it) { it.note_native_is_pooled(); });
        follow_used_native();
        return ptr;
      } catch (const c10::OutOfMemoryError &) {
        if (!has_trimmed && pool_figures(device).cached_bytes != 0 && pool_trim(device, 0) == POOL_SUCCESS) continue;
        tell_observers(device, size);
        throw;
      }
    }
  }

  // The native allocator ignores a block that has another's deleter.
  void record_on_native(const DataPtr &ptr, c10::cuda::CUDAStream stream) {
    const auto let_go = [](DataPtr *it) { it->release_context(); };
    DataPtr disguised(ptr.get(), ptr.get(), native.raw_deleter(), ptr.device());
    const std::unique_ptr<DataPtr, decltype(let_go)> borrowed(&disguised, let_go);
    native.recordStream(disguised, stream);
  }

  void follow_used_native() {
    for (DeviceIndex device = 0; device < DeviceIndex(uses_native.size()); device++) {
      if (!uses_native[device]) continue;
      follow_native(device);
      if (caps[device].fraction < 1 && caps[device].beside_pool != held_beside_pool(device)) set_pool_limit(device);
    }
  }

  size_t held_beside_pool(DeviceIndex device) {
    return with_statistics(device, [](Statistics &it) { return it.held_beside_pool(); });
  }

  void set_pool_limit(DeviceIndex device) {
    Cap &cap = caps[device];
    const size_t allowed = cap.fraction * cap.total, beside = cap.beside_pool = held_beside_pool(device);
    check(pool_set_limit(POOL_KIND_DEVICE, device, POOL_LIMIT_HELD, allowed - std::min(allowed, beside), nullptr));
  }

  void set_native_limit(DeviceIndex device) {
    const Cap &cap = caps[device];
    if (cap.fraction < 1)
      native.setMemoryFraction(std::max(0.0, cap.fraction - double(pool_figures(device).active_bytes) / cap.total),
                               device);
  }

  PrivatePools private_pools;
  std::array<Cap, C10_COMPILE_TIME_MAX_GPUS> caps;
  std::array<std::atomic<bool>, C10_COMPILE_TIME_MAX_GPUS> uses_native{};
  std::atomic<bool> is_enabled = true;
  // A `MemPool` has offered its memory for when there is no other.
  std::atomic<bool> has_last_resort = false;
};

// `torch.cuda` asks the first of these, and `torch.accelerator` the second. Neither starts CUDA.
void make_current(CUDAAllocator *chosen) {
  allocator = chosen;
  c10::SetAllocator(c10::kCUDA, chosen);
}

}  // namespace

// Neither allocator is ever destroyed, since tensors outlive static objects.
BRIDGE_EXPORT void adapter_install() {
  if (!instance) make_current(instance = new Allocator(*get()));
}

BRIDGE_EXPORT void adapter_install_importer() {
  if (!dynamic_cast<Importer *>(get())) make_current(new Importer(*get()));
}

}  // namespace cudapool_torch
