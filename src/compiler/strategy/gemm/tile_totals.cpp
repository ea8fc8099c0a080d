#include "compiler/strategy/gemm/tile_totals.h"

#include <algorithm>

#include "compiler/fuse/totals.h"
#include "compiler/strategy/conv/subpixels.h"
#include "compiler/strategy/gemm/gemm.h"
#include "compiler/strategy/in_turn.h"

namespace warpsmith::strategy {
namespace {

constexpr double kLeastLaunchesSaved = 1.5;  // by not reading the result again
constexpr size_t kPlansKeptApart = 8;

}  // namespace

bool suits_tile_totals(const Region& region, const Context& context) {
  const std::optional<Gemm> gemm = find_gemm(region, column_gemms(region), context.approximate);
  // Both operands of a transposed convolution move with its subpixels, which are no batch to the epilogue.
  const auto is_batched = [&] { return !gemm->batch.empty() && !by_subpixels(with_whole_subpixels(region)); };
  const Axes kept = total_axes(region);
  if (!context.target.features().wgmma || !gemm || is_batched() ||
      (kept != gemm->left_only && kept != gemm->right_only))
    return false;
  const Region::Store& result = region.stores[0];
  const auto is_dense = [&](const Axis& axis) { return result.offset.factor_of(axis.name) == 1; };
  const double microseconds =
      1e6 * static_cast<double>(region.tensors[result.tensor].bytes()) / context.target.bytes_per_second;
  return std::ranges::any_of(kept, is_dense) &&
         microseconds >= kLeastLaunchesSaved * context.target.costs().launch_microseconds;
}

Plans plans_with_tile_totals(const Region& region, const Context& context) {
  Plans plans;
  offer_wgmma_gemms(region, context, plans);
  const auto [gemm, reduction] = apart_from_totals(region);
  const Plans firsts = plans_within(gemm, context);
  const Plan second = plans_within(reduction, context)[0];
  for (const Plan& first : std::span(firsts).first(std::min(firsts.size(), kPlansKeptApart)))
    plans.push_back(in_turn(first, second, region));
  rank(plans);
  // Even the smallest race has both cuts.
  const auto other = std::ranges::find_if(plans, [&](const Plan& plan) { return plan.strategy != plans[0].strategy; });
  if (other != plans.end()) std::rotate(plans.begin() + 1, other, other + 1);
  return plans;
}

TileTotals::TileTotals(const Region& region, Fragments& fragments, Side columns, Axis chunk, int64_t groups,
                       std::vector<SizedTensor>& tensors)
    : f_(fragments),
      columns_(std::move(columns)),
      chunk_(std::move(chunk)),
      partials_(region, columns_.axes, groups * f_.warp.extent, tensors),
      terms_(region.terms) {}

int64_t TileTotals::words() const { return partials_.words() * columns_.size() / f_.quad.extent; }

void TileTotals::start() {
  states_.assign(columns_.size() / volume({chunk_, f_.quad, f_.pair}), {});
  schedule::Names axes = {chunk_.name, f_.pair.name};
  std::erase(axes, "");
  for (schedule::Names& states : states_) {
    for (const Partials::Reduction& each : partials_.reductions())
      states.push_back(f_.builder.state("total", each.reducer, terms_[each.value].dtype, axes));
  }
}

void TileTotals::take(Emitter& emitter, int64_t number) {
  auto state = states_[number].begin();
  for (const Partials::Reduction& each : partials_.reductions()) {
    // A column that is out of range is never stored, so it may gather anything.
    Index guard = emitter(each.guard);
    for (const Placement::Guard& own : emitter.placement.guards) {
      if (find_axis(columns_.axes, own.axes[0].name) == nullptr) guard = both(guard, own.holds);
    }
    f_.builder.add(schedule::Accumulate{*state++, {emitter(each.value)}, {f_.half.name}, 0, guard});
  }
}

void TileTotals::store(const Index& group, const Index& column_tile) {
  for (int64_t number = 0; number < std::ssize(states_); ++number) {
    Placement at;
    columns_.place(at, column_tile, number * volume({chunk_, f_.quad, f_.pair}) + f_.column(chunk_));
    auto state = states_[number].begin();
    for (const Partials::Reduction& each : partials_.reductions()) {
      f_.builder.add(schedule::Combine{*state, f_.octet.name});
      partials_.store(f_.builder, each, *state++, group * f_.warp.extent + f_.warp.index(),
                      position_in(columns_.axes).substitute(at.values),
                      both(at.all_guards(), less(f_.octet.index(), 1)));
    }
  }
}

}  // namespace warpsmith::strategy
