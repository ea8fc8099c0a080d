#pragma once

#include <map>

#include "compiler/fuse/region.h"

namespace warpsmith::strategy {

/// In a transposed convolution, the weights depend on a position's remainder and the input on its quotient. Those can
/// be two axes only if the divisor divides the extent, so this rounds such row axes up, and stores nothing for the
/// extra rows.
Region with_whole_subpixels(const Region& region);

/// The remainders of a transposed convolution's positions (as in sub-pixel convolution), and the taps that count for
/// each.
struct Subpixels {
  Axes axes;
  std::map<std::string, std::vector<Range>> taps;  // for a depth axis, at each point of `axes`

  /// Of a depth axis in a subpixel: the first step, and their number.
  Index first(const Axis& depth, const Index& subpixel) const;
  Index count(const Axis& depth, const Index& subpixel) const;
};

/// A transposed convolution with whole subpixels, as an ordinary one for each, in which the input does not depend on
/// the subpixel. The region is right only if its sum is taken over each subpixel's own taps.
std::optional<std::pair<Region, Subpixels>> by_subpixels(const Region& region);

/// The entry of a short table at a place.
Index entry_at(const std::vector<int64_t>& table, const Index& place);

}  // namespace warpsmith::strategy
