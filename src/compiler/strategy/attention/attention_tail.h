#pragma once

#include "compiler/strategy/attention/attention_form.h"
#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy {

/// What follows one pass over the keys, or over one of several chunks of them, as elementwise work on its three sums.
/// With several chunks it stores those, and a second launch merges them in order.
class AttentionTail {
 public:
  AttentionTail(const Region& attention, const AttentionForm& form, int64_t chunks);

  /// `pass`, which counts tensors as `region` does, with the merge behind it.
  Plan completed(Plan pass, const Context& context) const;

  Axis chunk;
  Region region;  // its rows are the chunk, if there are several, and those of the attention
  /// Terms whose values the pass gives. The weights are relative to `top`, or to 0 where that is minus infinity.
  TermId weighted = -1;
  TermId top = -1;
  TermId total = -1;

 private:
  std::optional<Region> merge_;
};

/// The numbers of chunks worth trying, when `blocks` take all the queries and each would walk `tiles` of keys, or
/// if they are `uneven` any part of those.
std::vector<int64_t> chunk_counts(int64_t blocks, int64_t tiles, int64_t wanted_blocks, bool uneven);

}  // namespace warpsmith::strategy
