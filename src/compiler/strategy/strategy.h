// A strategy offers plans for the regions whose structure suits it. To add one, write its file and list it in plan.cpp.
#pragma once

#include "compiler/strategy/plan.h"

namespace warpsmith::strategy {

struct Context {
  const Target& target;
  bool approximate = false;  // every result has 16 bits
};

using Plans = std::vector<Plan>;

/// Elementwise work, in vectors, with tiles where operands are transposed or broadcast.
void offer_maps(const Region& region, const Context& context, Plans& plans);
/// Reductions and scans in which neighbouring threads take neighbouring columns.
void offer_row_folds(const Region& region, const Context& context, Plans& plans);
/// Reductions and scans in which neighbouring threads take neighbouring rows.
void offer_column_folds(const Region& region, const Context& context, Plans& plans);
/// Folds with too few rows to fill the GPU, cut into chunks.
void offer_splits(const Region& region, const Context& context, Plans& plans);

/// Reductions over a short window that slides along the densest axis.
void offer_windows(const Region& region, const Context& context, Plans& plans);
/// Scatters that fold into few elements.
void offer_private_bins(const Region& region, const Context& context, Plans& plans);
/// Folds over all pairs of two tensors' rows, off the tensor cores.
void offer_pair_folds(const Region& region, const Context& context, Plans& plans);
/// Products on warpgroup MMAs and tensor copies, with any work after them, folds over a row included.
void offer_products(const Region& region, const Context& context, Plans& plans);
/// Products on warp MMAs, with any work before them too.
void offer_register_products(const Region& region, const Context& context, Plans& plans);
/// A product, a softmax and a product, in one pass.
void offer_attention(const Region& region, const Context& context, Plans& plans);
/// The same on warp MMAs.
void offer_warp_attention(const Region& region, const Context& context, Plans& plans);
/// Products, elementwise work, and products of that, in one pass.
void offer_chains(const Region& region, const Context& context, Plans& plans);

/// Sorts by estimate.
void rank(Plans& plans);
/// Estimates a plan and adds it, unless it needs more than the target has.
void offer(Plan plan, const Context& context, Plans& plans);
/// The plans of one launch, best first, for a region that is a step of a larger plan.
Plans single_launch_plans(const Region& region, const Context& context);

}  // namespace warpsmith::strategy
