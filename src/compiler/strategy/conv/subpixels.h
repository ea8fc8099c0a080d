#pragma once

#include <map>

#include "compiler/fuse/region.h"

namespace warpsmith::strategy {

/// In a transposed convolution, the weights depend on a position's remainder and the input on its quotient. Those can
/// be two axes only if the divisor divides the extent, so this rounds such row axes up, and stores nothing for the
/// extra rows.
Region with_whole_phases(const Region& region);

/// The remainders of a transposed convolution's positions, and the taps that count for each.
struct Phases {
  Axes axes;
  std::map<std::string, std::vector<Range>> taps;  // for a depth axis, at each point of `axes`

  /// Of a depth axis in a phase: the first step, and their number.
  Index first(const Axis& depth, const Index& phase) const;
  Index count(const Axis& depth, const Index& phase) const;
};

/// A transposed convolution with whole phases, as an ordinary one for each, in which the input does not depend on the
/// phase. The region is right only if its sum is taken over each phase's own taps.
std::optional<std::pair<Region, Phases>> by_phases(const Region& region);

/// The entry of a short table at a place.
Index entry_at(const std::vector<int64_t>& table, const Index& place);

}  // namespace warpsmith::strategy
