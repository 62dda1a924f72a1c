// An allocator that passes every call on to PyTorch's own. Subclasses override what they serve.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

#define TORCH_SINCE(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace cudapool_torch {

using namespace c10::cuda::CUDACachingAllocator;
using c10::DataPtr;
using c10::DeviceIndex;
using c10::MempoolId_t;
using Context = std::shared_ptr<c10::GatheredContext>;

class Forwarder : public CUDAAllocator {
 public:
  explicit Forwarder(CUDAAllocator &native) : native(native) {}

  DataPtr allocate(size_t size) override { return native.allocate(size); }
  c10::DeleterFnPtr raw_deleter() const override { return native.raw_deleter(); }
  void *raw_alloc(size_t size) override { return native.raw_alloc(size); }
  void *raw_alloc_with_stream(size_t size, cudaStream_t on) override { return native.raw_alloc_with_stream(size, on); }
  void raw_delete(void *ptr) override { native.raw_delete(ptr); }
  using CUDAAllocator::recordStream;
  void recordStream(const DataPtr &ptr, c10::cuda::CUDAStream stream) override { native.recordStream(ptr, stream); }
  void *getBaseAllocation(void *ptr, size_t *size) override { return native.getBaseAllocation(ptr, size); }

  std::string name() override { return native.name(); }
  void init(int device_count) override { native.init(device_count); }
  bool initialized() override { return native.initialized(); }
  void enable(bool value) override { native.enable(value); }
  bool isEnabled() const override { return native.isEnabled(); }
  void emptyCache(MempoolId_t pool) override { native.emptyCache(pool); }
  void cacheInfo(DeviceIndex device, size_t *largest) override { native.cacheInfo(device, largest); }
  double getMemoryFraction(DeviceIndex device) override { return native.getMemoryFraction(device); }
  void setMemoryFraction(double fraction, DeviceIndex device) override { native.setMemoryFraction(fraction, device); }
  std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
    return native.getExpandableSegmentSizes(device);
  }

  void copy_data(void *to, const void *from, size_t size) const override { native.copy_data(to, from, size); }
  void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override { native.enablePeerAccess(device, owner); }
  cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device, size_t size, cudaStream_t stream,
                          bool are_peers) override {
    return native.memcpyAsync(to, to_device, from, from_device, size, stream, are_peers);
  }
  ShareableHandle shareIpcHandle(void *ptr) override { return native.shareIpcHandle(ptr); }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override { return native.getIpcDevPtr(std::move(handle)); }

  DeviceStats getDeviceStats(DeviceIndex device) override { return native.getDeviceStats(device); }
  void resetAccumulatedStats(DeviceIndex device) override { native.resetAccumulatedStats(device); }
  void resetPeakStats(DeviceIndex device) override { native.resetPeakStats(device); }
  SnapshotInfo snapshot(MempoolId_t pool, bool with_traces) override { return native.snapshot(pool, with_traces); }
  bool isHistoryEnabled() override { return native.isHistoryEnabled(); }
  void recordHistory(bool is_on, CreateContextFn gather, size_t most, RecordContext when, bool clear,
                     const std::vector<std::string> &skipped) override {
    native.recordHistory(is_on, gather, most, when, clear, skipped);
  }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &pairs) override {
    native.recordAnnotation(pairs);
  }
  void pushCompileContext(std::string &text) override { native.pushCompileContext(text); }
  void popCompileContext() override { native.popCompileContext(); }
  void setUserMetadata(const std::string &text) override { native.setUserMetadata(text); }
  std::string getUserMetadata() override { return native.getUserMetadata(); }
  void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override {
    native.attachOutOfMemoryObserver(std::move(observer));
  }
  void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override {
    native.attachAllocatorTraceTracker(std::move(tracker));
  }

  void beginAllocateToPool(DeviceIndex device, MempoolId_t pool, std::function<bool(cudaStream_t)> filter) override {
    native.beginAllocateToPool(device, pool, std::move(filter));
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override { native.endAllocateToPool(device, pool); }
  void releasePool(DeviceIndex device, MempoolId_t pool) override { native.releasePool(device, pool); }
  int getPoolUseCount(DeviceIndex device, MempoolId_t pool) override { return native.getPoolUseCount(device, pool); }
  void createOrIncrefPool(DeviceIndex device, MempoolId_t pool, std::shared_ptr<CUDAAllocator> source) override {
    native.createOrIncrefPool(device, pool, std::move(source));
  }
  void setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool is_on) override {
    native.setUseOnOOM(device, pool, is_on);
  }
  void setNoSplit(DeviceIndex device, MempoolId_t pool) override { native.setNoSplit(device, pool); }
  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool, const std::unordered_set<void *> &live) override {
    return native.checkPoolLiveAllocations(device, pool, live);
  }
  std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device, MempoolId_t pool) override {
    return native.getCheckpointState(device, pool);
  }
  CheckpointDelta setCheckpointPoolState(DeviceIndex device, std::shared_ptr<AllocatorState> state) override {
    return native.setCheckpointPoolState(device, std::move(state));
  }

#if TORCH_SINCE(12)
  Context getContextForPointer(const void *ptr) override { return native.getContextForPointer(ptr); }
  void attachOomRejectionObserver(OomRejectionObserver observer) override {
    native.attachOomRejectionObserver(std::move(observer));
  }
#endif
#if TORCH_SINCE(13)
  void markCaptureBegin(DeviceIndex device) override { native.markCaptureBegin(device); }
  void markCaptureEnd(DeviceIndex device) override { native.markCaptureEnd(device); }
  DataPtr allocateWithAddress(size_t size, void *address) override { return native.allocateWithAddress(size, address); }
#endif
#if TORCH_SINCE(14)
  bool supportsUserMetadata() override { return native.supportsUserMetadata(); }
  void annotateMemory(const void *ptr, const std::string &text) override { native.annotateMemory(ptr, text); }
#endif
#if TORCH_SINCE(16)
  bool isCaptureContext(DeviceIndex device) override { return native.isCaptureContext(device); }
  void restoreExpandableSegment(DeviceIndex device, cudaStream_t stream, MempoolId_t pool, bool is_small,
                                size_t address, size_t reserved, size_t segment, Expandable_Segments_Handle_Type type,
                                const std::vector<std::pair<size_t, size_t>> &mapped) override {
    native.restoreExpandableSegment(device, stream, pool, is_small, address, reserved, segment, type, mapped);
  }
#endif

 protected:
  CUDAAllocator &native;
};

}  // namespace cudapool_torch
