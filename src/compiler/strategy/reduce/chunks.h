#pragma once

#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy {

/// A long reduction as several regions: one for each chunk of the columns, and the next for the chunks in order.
struct SplitReduction {
  /// In order. The first one's first row axis counts the chunks. Their tensors are the region's and then the scratch.
  std::vector<Region> regions;
  std::vector<SizedTensor> scratch;
};

bool can_split(const Region& region);
SplitReduction split_reduction(const Region& region, int64_t chunk_length);

/// A length of up to `slack` times `wanted` that keeps offsets simple: a divisor of one column axis times the axes
/// inside it. If there is none, it is a multiple of `unit`.
int64_t chunk_length_near(const Axes& columns, int64_t wanted, double slack, int64_t unit);
/// `first` gives the plans for the region that walks the chunks.
void offer_chunks(const Region& region, int64_t length, const std::function<Plans(const Region&)>& first,
                  const Context& context, Plans& plans);

}  // namespace warpsmith::strategy
