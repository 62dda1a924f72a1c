// Keeps the live blocks, and answers PyTorch's questions about them: statistics, history, snapshots and the profiler.
#pragma once

#include <c10/core/impl/GPUTrace.h>

#include <mutex>

#include "history.hpp"
#include "segments.hpp"
#include "sharing.hpp"
#include "statistics.hpp"

namespace cudapool_torch {

// The native allocator frees tensors with its lock held, so it is never called under the lock here.
class Records : public Importer {
 public:
  using Importer::Importer;

  DeviceStats getDeviceStats(DeviceIndex device) override {
    follow_native(device);
    const pool_stats_t pool = pool_figures(device);
    const std::lock_guard lock(mutex);
    return statistics[device].total(pool);
  }

  void resetAccumulatedStats(DeviceIndex device) override {
    native.resetAccumulatedStats(device);
    const pool_stats_t pool = pool_figures(device);
    const std::lock_guard lock(mutex);
    statistics[device].reset_accumulated(pool);
  }

  void resetPeakStats(DeviceIndex device) override {
    native.resetPeakStats(device);
    check(pool_reset_peaks(device));
    follow_native(device);
    const std::lock_guard lock(mutex);
    statistics[device].reset_peaks();
  }

  void recordHistory(bool is_on, CreateContextFn gather, size_t most, RecordContext when, bool clear,
                     const std::vector<std::string> &skipped) override {
    native.recordHistory(is_on, gather, most, when, clear, skipped);
    const std::lock_guard lock(mutex);
    history.configure(is_on, gather, most, when, clear, skipped);
  }

  void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override {
    native.attachAllocatorTraceTracker(tracker);
    const std::lock_guard lock(mutex);
    history.attach(std::move(tracker));
  }

  void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override {
    const std::lock_guard lock(mutex);
    observers.push_back(std::move(observer));
  }

  void pushCompileContext(std::string &text) override {
    native.pushCompileContext(text), compile_contexts.push_back(text);
  }
  void popCompileContext() override {
    native.popCompileContext();
    if (!compile_contexts.empty()) compile_contexts.pop_back();
  }
  void setUserMetadata(const std::string &text) override { native.setUserMetadata(text), user_metadata = text; }

  SnapshotInfo snapshot(MempoolId_t pool, bool with_traces) override {
    SnapshotInfo info = native.snapshot(pool, with_traces);
    if (pool != MempoolId_t{}) return info;
    const bool with_segments = !nccl_registers_segments();
    if (!with_segments) {
      TORCH_WARN_ONCE(
          "cudapool: with TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK, snapshots leave out the pool's "
          "segments, which NCCL cannot register. Allocate its buffers in a torch.cuda.MemPool.");
    }
    const std::lock_guard lock(mutex);
    for (DeviceIndex device = 0; device < c10::cuda::device_count(); device++) {
      const bool has_trace = with_traces && size_t(device) < info.device_traces.size();
      const auto trace = has_trace ? history.of(device) : std::vector<TraceEntry>();
      if (with_segments) add_segments(device, blocks, trace, info.segments);
      if (has_trace) history.merge(trace, info.device_traces[device]);
    }
    return info;
  }

#if TORCH_SINCE(12)
  Context getContextForPointer(const void *ptr) override {
    Context context;
    return visit(ptr, [&](Block &block) { context = block.context; }) ? context : native.getContextForPointer(ptr);
  }
#endif
#if TORCH_SINCE(14)
  void annotateMemory(const void *ptr, const std::string &text) override {
    const Context context = history.gather(RecordContext::ALLOC);
    const auto annotate = [&](Block &block) { log(TraceEntry::ANNOTATE, block, context, text); };
    if (!visit(ptr, annotate)) native.annotateMemory(ptr, text);
  }
#endif

 protected:
  void add(const Lease &lease, size_t requested) {
    Block block{lease, requested, history.gather(RecordContext::STATE), {}};
    {
      const std::lock_guard lock(mutex);
      statistics[lease.device].count_allocation(requested);
      log(TraceEntry::ALLOC, block, block.context);
      blocks.emplace(lease.ptr, std::move(block));
    }
    tell_tools(lease, int64_t(rounded(requested)));
  }

  // Nothing if the block is not the pool's.
  std::optional<Block> remove(void *ptr) {
    const Context context = history.gather(RecordContext::ALL);
    std::unique_lock lock(mutex);
    const auto found = blocks.find(ptr);
    if (found == blocks.end()) return std::nullopt;
    Block block = std::move(found->second);
    blocks.erase(found);
    statistics[block.lease.device].count_free(block.requested);
    for (const auto action : {TraceEntry::FREE_REQUESTED, TraceEntry::FREE_COMPLETED})
      log(action, block, context ? context : block.context);
    lock.unlock();
    tell_tools(block.lease, -int64_t(rounded(block.requested)));
    return block;
  }

  // Says whether the block is the pool's.
  template <class Visitor>
  bool visit(const void *ptr, Visitor visitor) {
    const std::lock_guard lock(mutex);
    const auto found = blocks.find(ptr);
    return found != blocks.end() && (visitor(found->second), true);
  }

  template <class Visitor>
  auto with_statistics(DeviceIndex device, Visitor visitor) {
    const std::lock_guard lock(mutex);
    return visitor(statistics[device]);
  }

  void follow_native(DeviceIndex device) {
    const DeviceStats now = native.getDeviceStats(device);
    with_statistics(device, [&](Statistics &it) { it.follow(now); });
  }

  // For a refusal by the pool. The native allocator records its own.
  void log_failure(DeviceIndex device, size_t size, cudaStream_t stream) {
    const Context context = history.gather(RecordContext::STATE);
    const auto free_bytes = reinterpret_cast<void *>(getMemoryInfo(device).first);
    if (c10::memoryProfilingEnabled()) {
      const auto [allocated, reserved] = totals(device);
      c10::reportOutOfMemoryToProfiler(size, allocated, reserved, {c10::kCUDA, device});
    }
    const std::lock_guard lock(mutex);
    log(TraceEntry::OOM, {{free_bytes, stream, 0, device}, size, nullptr, {}}, context);
  }

  void tell_observers(DeviceIndex device, size_t size) {
    const auto [free_bytes, total] = getMemoryInfo(device);
    // An observer may take a snapshot.
    const auto copies = with_statistics(device, [&](Statistics &it) { return it.count_failure(), observers; });
    for (const OutOfMemoryObserver &observer : copies)
      observer(device, rounded(size), total * getMemoryFraction(device), free_bytes);
  }

  static pool_stats_t pool_figures(DeviceIndex device) {
    pool_stats_t figures{};
    // It fails for a device that the pool cannot use, where it has nothing.
    pool_kind_stats(POOL_KIND_DEVICE, device, &figures);
    return figures;
  }

 private:
  void log(TraceEntry::Action action, const Block &block, const Context &context,
           const std::string &metadata = user_metadata) {
    if (!history.is_wanted()) return;
    history.add({action,
                 DeviceIndex(block.lease.device),
                 reinterpret_cast<size_t>(block.lease.ptr),
                 block.requested,
                 block.lease.stream,
                 {},
                 c10::getApproximateTime(),
                 context,
                 compile_contexts.empty() ? "N/A" : compile_contexts.back(),
                 metadata});
  }

  // Allocated and reserved bytes.
  std::pair<size_t, size_t> totals(DeviceIndex device) {
    const size_t held = pool_figures(device).held_bytes;
    return with_statistics(device,
                           [&](Statistics &it) { return std::pair(it.allocated(), held + it.held_beside_pool()); });
  }

  // The profiler, and the sanitizer of `torch.cuda._sanitizer`.
  void tell_tools(const Lease &lease, int64_t change) {
    if (c10::memoryProfilingEnabled()) {
      const auto [allocated, reserved] = totals(lease.device);
      c10::reportMemoryUsageToProfiler(lease.ptr, change, allocated, reserved, {c10::kCUDA, DeviceIndex(lease.device)});
    }
    if (const c10::impl::PyInterpreter *python = c10::impl::GPUTrace::get_trace()) {
      const auto address = reinterpret_cast<uintptr_t>(lease.ptr);
      change > 0 ? (*python)->trace_gpu_memory_allocation(c10::kCUDA, address)
                 : (*python)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }
  }

  static inline thread_local std::vector<std::string> compile_contexts;
  static inline thread_local std::string user_metadata;

  std::mutex mutex;
  Blocks blocks;
  std::array<Statistics, C10_COMPILE_TIME_MAX_GPUS> statistics;
  History history;
  std::vector<OutOfMemoryObserver> observers;
};

}  // namespace cudapool_torch
