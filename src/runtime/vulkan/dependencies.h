#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace warpsmith::vulkan {

/// Device addresses that a command may touch.
struct Touch {
  uint64_t start = 0;
  uint64_t end = 0;
  bool writes = false;
};

/// Follows commands in their order, to put barriers only between those that depend on each other.
class Dependencies {
 public:
  /// Whether the next command, which touches these, must wait for those since the last barrier.
  bool needs_barrier(std::span<const Touch> touches) {
    const bool waits = since_barrier_.size() > kMostTouches || std::ranges::any_of(touches, [&](const Touch& own) {
                         return std::ranges::any_of(since_barrier_, [&](const Touch& earlier) {
                           return (own.writes || earlier.writes) && own.start < earlier.end && earlier.start < own.end;
                         });
                       });
    if (waits) since_barrier_.clear();
    since_barrier_.insert(since_barrier_.end(), touches.begin(), touches.end());
    return waits;
  }

 private:
  static constexpr size_t kMostTouches = 256;  // which keeps the time linear
  std::vector<Touch> since_barrier_;
};

}  // namespace warpsmith::vulkan
