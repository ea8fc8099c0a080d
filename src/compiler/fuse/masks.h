// What the fuser and attention's strategies agree on about masks.
#pragma once

#include <algorithm>
#include <cmath>

#include "compiler/fuse/region.h"

namespace warpsmith {

/// With fewer keys than this, skipping tiles can't repay the launch that finds them.
constexpr int64_t kFewestSkippedKeys = 256;

/// A number of this size, float16's largest, is taken for a mask's.
constexpr double kMaskingSize = 65504;

/// A key to whose score the masks add this much less than to another's is taken to have no weight.
constexpr double kMaskGap = 6e4;

inline bool has_masking_number(const Terms& terms, TermId root) {
  return std::ranges::any_of(terms.needed_by({root}), [&](TermId id) {
    return terms[id].kind == Term::Kind::Constant && std::abs(terms[id].value.real) >= kMaskingSize;
  });
}

/// `attention`, in either pass, with the `tensor` that the map `producer` stores computed where it is read, if that
/// lets it read only what is live. That is so for a mask that is made from less than itself, and for keys and values
/// that are gathered, as through a page table, unless they are `stored_anyway`. Both regions are as `nest` takes them.
std::optional<Region> with_mask_or_pages(const Region& attention, const Region& producer, int tensor,
                                         const std::vector<SizedTensor>& tensors, bool stored_anyway);

}  // namespace warpsmith
