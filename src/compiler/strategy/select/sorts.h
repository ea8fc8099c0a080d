// Plans for a region with a Sort. Its keys are made first, then sorted, and the rest of the region reads them by rank.
#pragma once

#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {

/// The work up to a region's sort, as a region whose columns are the keys.
struct Keys {
  explicit Keys(const Region& whole);

  /// The keys at the places that `emitter` has, and the highest key past the end of the row, where `inside` fails.
  std::string emit(Builder& builder, Emitter& emitter, const Index& inside) const;
  std::string padded(Builder& builder, const std::string& keys, const Index& inside) const;

  TermId sort;  // in the whole region
  DType type;
  Region region;
  TermId key = -1;
  std::map<TermId, TermId> statistics;  // the whole region's reductions over the keys, and their copies
};

/// `region` with `replace(terms, sort)` in the place of its sort. That term's index is still good, and its key is not.
Region with_sort_replaced(const Region& region, const std::function<TermId(Terms&, const Term&)>& replace);

/// A block's threads sort a row in their registers with a bitonic network, or keep its running top-k there.
Offer offer_block_sorts;
/// An LSD radix sort through global memory. Keys with few bits take one pass, which is a counting sort.
Offer offer_radix_sorts;

/// Best first. There is always at least one.
Plans sort_plans(const Region& region, const Context& context);

}  // namespace warpsmith::strategy
