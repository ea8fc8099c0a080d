// For the passes that rewrite the parts of a finished fusion.
#pragma once

#include "compiler/fuse/fuse.h"

namespace warpsmith {

/// The part's region, with its tensors counted as the fusion's are.
Region renumbered(const Fusion::Part& part);
/// The reverse, for a region that is to take the place of `replaced`.
Fusion::Part part_of(const Region& region, const Fusion& fusion, const Fusion::Part& replaced);

/// `part` with a tensor of its own for each store, as the pieces of an output have, though several are one in the
/// fusion.
Fusion::Part with_stores_apart(Fusion::Part part);

/// The cost model's microseconds for a region's best plan.
using Estimator = std::function<double(const Region&)>;

/// These take one of the fusion's tensors.
bool touches(const Fusion::Part& part, int tensor);
bool writes(const Fusion::Part& part, int tensor);
/// Whether one writes a tensor that the other touches, so that they must keep their order.
bool conflict(const Fusion::Part& a, const Fusion::Part& b);
/// Whether each term needs a reduction's result.
std::vector<bool> after_reductions(const Terms& terms);
/// Whether a region only maps and reduces its columns, into tensors of its own.
bool is_plain(const Region& region);

}  // namespace warpsmith
