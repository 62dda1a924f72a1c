// The pool's part of a snapshot. PyTorch's viewer wants a segment around every block that it draws, now or earlier in
// the trace. The pool has no such thing, so each run of addresses that these blocks cover is given as one.
#pragma once

#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "blocks.hpp"

namespace cudapool_torch {

// Whether NCCL registers each segment of a snapshot as if it were one allocation. This reads the setting as c10d does.
inline bool nccl_registers_segments() {
  const char *value = std::getenv("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK");
  if (!value) value = std::getenv("NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK");
  const auto spellings = {"1", "y", "yes", "t", "true"};
  return value && std::ranges::any_of(spellings, [&](const char *yes) { return strcasecmp(value, yes) == 0; });
}

// Each is a start and an end. They are in order, and none touches the next.
inline std::vector<std::pair<size_t, size_t>> join(std::vector<std::pair<size_t, size_t>> ranges) {
  std::sort(ranges.begin(), ranges.end());
  std::vector<std::pair<size_t, size_t>> runs;
  for (const auto &[start, end] : ranges) {
    if (runs.empty() || start > runs.back().second) runs.emplace_back(start, end);
    runs.back().second = std::max(runs.back().second, end);
  }
  return runs;
}

inline void add_gap(SegmentInfo &segment, size_t end) {
  const size_t gap = end - segment.address - segment.total_size;
  if (gap != 0) segment.blocks.emplace_back().size = gap;
  segment.total_size += gap;
}

inline void add_block(SegmentInfo &segment, const Block &block) {
  BlockInfo &info = segment.blocks.emplace_back();
  info.size = rounded(block.requested), info.requested_size = block.requested;
  info.allocated = info.active = true;
  info.context_when_allocated = block.context;
  segment.total_size += info.size, segment.requested_size += block.requested;
  segment.active_size = segment.allocated_size += info.size;
  segment.stream = block.lease.stream;
}

inline void add_segments(DeviceIndex device, const Blocks &blocks, const std::vector<TraceEntry> &trace,
                         std::vector<SegmentInfo> &segments) {
  std::map<size_t, const Block *> live;
  std::vector<std::pair<size_t, size_t>> ranges;
  for (const auto &[ptr, block] : blocks) {
    if (block.lease.device != device) continue;
    const auto start = reinterpret_cast<size_t>(ptr);
    live[start] = &block;
    ranges.emplace_back(start, start + rounded(block.requested));
  }
  for (const TraceEntry &entry : trace) {
    if (entry.action_ != TraceEntry::OOM) ranges.emplace_back(entry.addr_, entry.addr_ + rounded(entry.size_));
  }
  auto next = live.begin();
  for (const auto &[start, end] : join(std::move(ranges))) {
    SegmentInfo &segment = segments.emplace_back();
    segment.device = device, segment.address = start, segment.is_large = !is_small(end - start);
    for (; next != live.end() && next->first < end; ++next)
      add_gap(segment, next->first), add_block(segment, *next->second);
    add_gap(segment, end);
  }
}

}  // namespace cudapool_torch
