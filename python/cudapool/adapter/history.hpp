// The pool's part of `torch.cuda.memory._record_memory_history`.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>

#include "forwarder.hpp"

namespace cudapool_torch {

// Its owner's lock guards all but `gather` and `is_wanted`.
class History {
 public:
  void configure(bool on, CreateContextFn new_gatherer, size_t most, RecordContext when, bool clear,
                 const std::vector<std::string> &skipped_names) {
    skipped.clear();
    for (const std::string &name : skipped_names)
      skipped.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
    if (!clock) clock.emplace();
    if (!on || clear) entries = {};
    is_on = on, most_entries = std::max<size_t>(most, 1), gatherer = new_gatherer;
    level = on ? when : RecordContext::NEVER;
  }

  void attach(AllocatorTraceTracker tracker) { trackers.push_back(std::move(tracker)), has_trackers = true; }
  bool is_wanted() const { return is_on || has_trackers; }

  // It may need Python's lock, so no other may be held.
  Context gather(RecordContext needed) const {
    const CreateContextFn create = level.load() >= needed ? gatherer.load() : nullptr;
    return create ? create() : nullptr;
  }

  void add(TraceEntry entry) {
    if (level.load() < RecordContext::ALLOC) entry.context_ = nullptr;
    for (const AllocatorTraceTracker &tracker : trackers) tracker(entry);
    if (!is_on || std::count(skipped.begin(), skipped.end(), entry.action_)) return;
    std::deque<TraceEntry> &queue = entries[entry.device_];
    queue.push_back(std::move(entry));
    while (queue.size() > most_entries) queue.pop_front();
  }

  // With times in microseconds, as in a snapshot.
  std::vector<TraceEntry> of(DeviceIndex device) {
    std::vector<TraceEntry> trace(entries[device].begin(), entries[device].end());
    if (trace.empty()) return trace;
    const auto nanoseconds = clock->makeConverter();
    for (TraceEntry &entry : trace) entry.time_.t_ = nanoseconds(entry.time_.approx_t_) / 1000;
    return trace;
  }

  // Puts `own` among the native allocator's entries.
  void merge(const std::vector<TraceEntry> &own, std::vector<TraceEntry> &trace) const {
    if (own.empty()) return;
    trace.insert(trace.begin(), own.begin(), own.end());
    std::inplace_merge(trace.begin(), trace.begin() + own.size(), trace.end(),
                       [](const auto &one, const auto &other) { return one.time_.t_ < other.time_.t_; });
    trace.erase(trace.begin(), trace.end() - std::min(trace.size(), most_entries));
  }

 private:
  std::atomic<bool> is_on = false, has_trackers = false;
  std::atomic<CreateContextFn> gatherer = nullptr;
  std::atomic<RecordContext> level = RecordContext::NEVER;
  size_t most_entries = 1;
  std::vector<TraceEntry::Action> skipped;
  std::vector<AllocatorTraceTracker> trackers;
  std::array<std::deque<TraceEntry>, C10_COMPILE_TIME_MAX_GPUS> entries;
  std::optional<c10::ApproximateClockToUnixTimeConverter> clock;
};

}  // namespace cudapool_torch
