// A strategy offers plans for the regions whose structure suits it. To add one, write its file and list it here.
#pragma once

#include <bit>
#include <map>
#include <memory>

#include "compiler/strategy/plan.h"
#include "ir/support/target_model.h"

namespace warpsmith::strategy {

struct Context {
  const Target& target;
  bool approximate = false;  // every result has 16 bits
  /// What `best_step` has found. Many plans of one region pack the same operand or merge the same sums.
  std::shared_ptr<std::map<std::string, Plan::Step>> best_steps = std::make_shared<std::map<std::string, Plan::Step>>();

  /// For a step whose results are not the region's.
  Context approximating(bool may) const { return {target, may, best_steps}; }
};

using Plans = std::vector<Plan>;
using Offer = void(const Region& region, const Context& context, Plans& plans);

struct Listed {
  enum Kind : uint8_t {
    kOneLaunch,  // its plans may be steps of larger ones. It gets the region with its digits as axes
    kWhole,
    kNesting,  // it can take a GEMM inside another reduction
  };

  Offer* offer;
  Kind kind;
};

Offer offer_maps, offer_stencil_strips, offer_row_reductions, offer_column_reductions, offer_sliding_windows,
    offer_channel_windows, offer_packed_operands, offer_split_k, offer_split_reductions, offer_private_bins,
    offer_sorted_segments, offer_pairwise, offer_wgmma_gemms, offer_warp_gemms, offer_grouped_gemms,
    offer_wgmma_attention, offer_wide_attention, offer_warp_attention, offer_gemm_chains;

/// Of plans with equal estimates, the earlier strategy's comes first.
inline constexpr Listed kStrategies[] = {
    {offer_maps, Listed::kOneLaunch},               // in vectors, with tiles for transposed or broadcast operands
    {offer_row_reductions, Listed::kOneLaunch},     // neighbouring threads take neighbouring columns
    {offer_column_reductions, Listed::kOneLaunch},  // neighbouring threads take neighbouring rows
    {offer_sliding_windows, Listed::kOneLaunch},    // pooling and depthwise convolution
    {offer_channel_windows, Listed::kOneLaunch},    // the same with channels last
    {offer_packed_operands, Listed::kWhole},        // any of those, after a copy of small operands into a better order
    {offer_stencil_strips, Listed::kWhole},         // maps whose lines share their neighbours' loads
    {offer_split_k, Listed::kWhole},                // GEMMs with too few tiles to fill the GPU
    {offer_split_reductions, Listed::kWhole},       // other reductions with too few rows
    {offer_private_bins, Listed::kWhole},           // scatters that reduce into few elements
    {offer_sorted_segments, Listed::kWhole},        // scatters that reduce many rows into each of a few
    {offer_pairwise, Listed::kWhole},               // over all pairs of two tensors' rows, off the tensor cores
    {offer_wgmma_gemms, Listed::kNesting},          // GEMMs and convolutions on wgmma and TMA, with any epilogue
    {offer_warp_gemms, Listed::kWhole},             // on a warp's MMA, with any prologue too
    {offer_grouped_gemms, Listed::kWhole},          // either of those, where each row looks up its weights
    {offer_wgmma_attention, Listed::kNesting},      // a GEMM, a softmax and a GEMM, in one pass
    {offer_wide_attention, Listed::kNesting},       // the same for a head that takes two warpgroups
    {offer_warp_attention, Listed::kNesting},       // the same on a warp's MMA
    {offer_gemm_chains, Listed::kNesting},          // GEMMs, elementwise work, and GEMMs of that, in one pass
};

/// Sorts by estimate.
void rank(Plans& plans);
/// Estimates a plan and adds it, unless it is there already or needs more than the target has.
void offer(Plan plan, const Context& context, Plans& plans);
/// All the plans of a region that does a part of the work of the one that `whole` is for.
Plans plans_within(const Region& region, const Context& whole);
/// The plans of one launch, best first, for a region that is a step of a larger plan.
Plans single_launch_plans(const Region& region, const Context& context);
Plan::Step best_step(const Region& region, const Context& context);

inline int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }
inline int64_t next_power_of_two(int64_t value) { return static_cast<int64_t>(std::bit_ceil(uint64_t(value))); }

}  // namespace warpsmith::strategy
