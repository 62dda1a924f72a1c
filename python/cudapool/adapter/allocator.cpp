// PyTorch's CUDA allocator on the pool. It is compiled against the user's PyTorch, whose ABI changes with each release.
#include "current_stream.hpp"
#include "private_pools.hpp"
#include "records.hpp"
#include "uncached.hpp"

namespace cudapool_torch {
namespace {

constexpr size_t largest_request = size_t{1} << 60;

class Allocator;
Allocator *instance;

class Allocator final : public Records {
 public:
  using Records::Records;

  std::string name() override { return "cudapool"; }
  void enable(bool value) override { native.enable(value), is_enabled = native.isEnabled(); }

  DataPtr allocate(size_t size) override { return is_enabled ? allocate_cached(size) : native.allocate(size); }
  c10::DeleterFnPtr raw_deleter() const override { return is_enabled ? &delete_block : native.raw_deleter(); }

  void *raw_alloc(size_t size) override {
    return is_enabled ? allocate_cached(size).release_context() : uncached.keep(native.allocate(size));
  }

  void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    return is_enabled ? take(size, c10::cuda::current_device(), stream, false) : uncached.keep(native.allocate(size));
  }

#if TORCH_SINCE(13)
  DataPtr allocateWithAddress(size_t size, void *address) override {
    return take_over(native.allocateWithAddress(size, address));
  }
#endif

  void raw_delete(void *ptr) override {
    if (!ptr) return;
    if (std::optional<Block> block = remove(ptr)) {
      hold_back_for_current_stream(*block);
      bridge_give(&block->lease);
      for (const c10::cuda::CUDAStream user : block->users) bridge_mark_progress(user.device_index(), user.stream());
    } else if (!uncached.free(ptr)) {
      delete_native(ptr);
      // A free leaves what is held as it was. So the limit stays, whose change could wait or fail inside a deleter.
      for_used_native([&](DeviceIndex device) { follow_native(device); });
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
    if (ptr.get() && !is_ours && ptr.get_deleter() == &delete_block) {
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
    check(set_pool_limit(device));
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
    private_pools.offer(device, pool, is_on);
  }

  void releasePool(DeviceIndex device, MempoolId_t pool) override {
    if (private_pools.is_offered(device, pool) && native.getPoolUseCount(device, pool) == 1)
      private_pools.offer(device, pool, false);
    native.releasePool(device, pool);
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

  // PyTorch knows the current allocator's blocks by their deleter.
  DataPtr take_over(DataPtr ptr) const {
    static_cast<void>(ptr.compare_exchange_deleter(delete_native, &delete_block));
    return ptr;
  }

  DataPtr allocate_cached(size_t size) {
    const c10::cuda::CUDAStream stream = current_stream();
    void *ptr = take(size, stream.device_index(), stream.stream(), is_lasting(stream));
    return {ptr, ptr, &delete_block, stream.device()};
  }

  void *take(size_t size, DeviceIndex device, cudaStream_t stream, bool is_lasting) {
    TORCH_CHECK_WITH(OutOfMemoryError, size < largest_request, "CUDA out of memory. cudapool: no device has ", size,
                     " bytes");
    if (size == 0) return nullptr;
    if (private_pools.takes(device, stream)) return take_from_native(size, device, stream);
    Lease lease;
    pool_status status = bridge_take(&lease, rounded(size), device, stream, is_lasting, false);
    if (status == POOL_ERROR_OUT_OF_MEMORY) {
      make_room_for_pool(device);
      status = bridge_take(&lease, rounded(size), device, stream, is_lasting, true);
    }
    if (status == POOL_ERROR_OUT_OF_MEMORY && private_pools.is_any_offered(device))
      return take_from_native(size, device, stream);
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
        // It may have given back its cache before it failed.
        follow_used_native();
        if (!has_trimmed && pool_figures(device).cached_bytes != 0 && bridge_trim(device) == POOL_SUCCESS) continue;
        tell_observers(device, size);
        throw;
      }
    }
  }

  // The native allocator ignores a block that has another's deleter.
  void record_on_native(const DataPtr &ptr, c10::cuda::CUDAStream stream) {
    const auto let_go = [](DataPtr *it) { it->release_context(); };
    DataPtr disguised(ptr.get(), ptr.get(), delete_native, ptr.device());
    const std::unique_ptr<DataPtr, decltype(let_go)> borrowed(&disguised, let_go);
    native.recordStream(disguised, stream);
  }

  template <class Visitor>
  void for_used_native(Visitor visitor) {
    for (DeviceIndex device = 0; device < DeviceIndex(uses_native.size()); device++) {
      if (uses_native[device]) visitor(device);
    }
  }

  // A limit holds for later requests even if the pool could not shrink to it now, so that is no reason to fail.
  void follow_used_native() {
    for_used_native([&](DeviceIndex device) {
      follow_native(device);
      if (caps[device].fraction < 1 && caps[device].beside_pool != held_beside_pool(device)) set_pool_limit(device);
    });
  }

  size_t held_beside_pool(DeviceIndex device) {
    return with_statistics(device, [](Statistics &it) { return it.held_beside_pool(); });
  }

  pool_status set_pool_limit(DeviceIndex device) {
    Cap &cap = caps[device];
    const size_t allowed = cap.fraction * cap.total, beside = cap.beside_pool = held_beside_pool(device);
    return bridge_set_cap(device, cap.fraction < 1 ? allowed - std::min(allowed, beside) : POOL_UNLIMITED);
  }

  void set_native_limit(DeviceIndex device) {
    const Cap &cap = caps[device];
    if (cap.fraction < 1)
      native.setMemoryFraction(std::max(0.0, cap.fraction - double(pool_figures(device).active_bytes) / cap.total),
                               device);
  }

  // Taken while caching is on. With it off, the native allocator's deleter and `raw_delete` are `cudaFree`.
  const c10::DeleterFnPtr delete_native = native.raw_deleter();
  PrivatePools private_pools;
  UncachedBlocks uncached;
  std::array<Cap, C10_COMPILE_TIME_MAX_GPUS> caps;
  std::array<std::atomic<bool>, C10_COMPILE_TIME_MAX_GPUS> uses_native{};
  std::atomic<bool> is_enabled = true;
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
