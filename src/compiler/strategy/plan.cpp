#include "compiler/strategy/plan.h"

#include <algorithm>

#include "compiler/fuse/crossing.h"
#include "compiler/fuse/digits.h"
#include "compiler/fuse/ragged.h"
#include "compiler/fuse/unrolling.h"
#include "compiler/schedule/cost.h"
#include "compiler/strategy/attention/crossed_plans.h"
#include "compiler/strategy/gemm/tile_totals.h"
#include "compiler/strategy/gemm/wgmma_loop.h"
#include "compiler/strategy/in_place.h"
#include "compiler/strategy/ragged/ragged.h"
#include "compiler/strategy/reduce/column_sums.h"
#include "compiler/strategy/select/sorts.h"
#include "compiler/strategy/strategy.h"
#include "compiler/strategy/tiling.h"
#include "compiler/strategy/unrolled_loop.h"

namespace warpsmith {
namespace strategy {
namespace {

// A nested GEMM also saves its result's memory.
constexpr double kNestingBonus = 1.15;
constexpr double kNestingBonusMicroseconds = 5;

Context context_of(const Region& region, const Target& target) {
  const bool is_gemm = has_gemm(region);
  const auto is_costly = [&](TermId id) {
    return region.terms[id].kind == Term::Kind::Apply && info(region.terms[id].op).cost > 1;
  };
  const auto is_16_bits = [&](const Region::Store& store) { return is_half(region.tensors[store.tensor].dtype); };
  // A wider result may come with them if nothing in it would be approximated. A GEMM's totals are of what it stores.
  const auto allows = [&](const Region::Store& store) {
    return is_16_bits(store) || (is_gemm ? store.total.has_value()
                                         : std::ranges::none_of(region.terms.needed_by(store.sources()), is_costly));
  };
  return {target, std::ranges::any_of(region.stores, is_16_bits) && std::ranges::all_of(region.stores, allows)};
}

Plan plain(const Region& region, const Context& context) {
  Tiling tiling = in_memory_order(region);
  tiling.row_threads = kSmallBlock;
  Plan plan = tiled_plan(region, tiling, context);
  plan.estimate = schedule::estimate(plan.steps[0].kernel, context.target).microseconds;
  return plan;
}

void offer_all(bool (*wanted)(Listed::Kind), const Region& region, const Context& context, Plans& plans) {
  for (const Listed& each : kStrategies) {
    if (wanted(each.kind)) each.offer(region, context, plans);
  }
  rank(plans);
}

Plans all_plans(const Region& region, const Context& context) {
  Plans plans = single_launch_plans(region, context);
  offer_all([](auto kind) { return kind != Listed::kOneLaunch; }, region, context, plans);
  return plans;
}

Plans dense_plans(const Region& region, const Context& context) {
  Plans plans = all_plans(region, context);
  const std::optional<Region> unrolled = with_subpixels_unrolled(region);
  if (!unrolled) return plans;
  for (Plan& plan : all_plans(*unrolled, context)) {
    plan.subject = summary(region);
    plan.parameters.flag("subpixels_unrolled", "; a stride's subpixels are unrolled");
    plans.push_back(std::move(plan));
  }
  rank(plans);
  return plans;
}

/// Only these strategies keep to a row's span. Any other would walk the entries of all rows for each.
Plans ragged_plans(const Region& region, const Context& context) {
  Plans plans = ragged::plans_in_place(region, context);
  if (plans.empty()) plans = {plain(region, context)};
  offer_wgmma_gemms(region, context, plans);
  offer_warp_gemms(region, context, plans);
  rank(plans);
  return plans;
}

}  // namespace

void rank(Plans& plans) { std::ranges::stable_sort(plans, {}, &Plan::estimate); }

void offer(Plan plan, const Context& context, Plans& plans) {
  const auto is_same = [&](const Plan& other) {
    return other.strategy == plan.strategy && other.parameters == plan.parameters;
  };
  if (std::ranges::any_of(plans, is_same)) return;
  plan.estimate = 0;
  try {
    for (const Plan::Step& step : plan.steps)
      plan.estimate += schedule::estimate(step.kernel, context.target).microseconds;
  } catch (const schedule::OverLimit&) {
    return;
  }
  plans.push_back(std::move(plan));
}

Plans single_launch_plans(const Region& region, const Context& context) {
  const Region digits = with_digit_axes(region);
  Plans plans = {plain(digits, context)};
  offer_all([](auto kind) { return kind == Listed::kOneLaunch; }, digits, context, plans);
  return plans;
}

Plan::Step best_step(const Region& region, const Context& context) {
  // A kernel's parameters take their tensors' names.
  std::string key = signature(region) + (context.approximate ? "approximate" : "exact");
  for (const SizedTensor& tensor : region.tensors) key += " " + tensor.name;
  auto known = context.best_steps->find(key);
  if (known == context.best_steps->end())
    known = context.best_steps->emplace(std::move(key), single_launch_plans(region, context)[0].steps[0]).first;
  return known->second;
}

Plans plans_within(const Region& region, const Context& whole) {
  const Context context = whole.approximating(context_of(region, whole.target).approximate);
  if (region.steps) return (region.steps->has_gemms() ? wgmma_loop_plans : unrolled_loop_plans)(region, context);
  if (crossed_sum(region)) return crossed_plans(region, context);
  if (region.has_totals()) return (has_gemm(region) ? plans_with_tile_totals : plans_with_column_sums)(region, context);
  Plans plans = sort_in(region)       ? sort_plans(region, context)
                : ragged_span(region) ? ragged_plans(region, context)
                                      : Plans();
  if (plans.empty()) plans = dense_plans(region, context);
  for (Plan& plan : plans) save_overwritten(plan, region, context);
  if (!region.overwrites.empty()) rank(plans);
  return plans;
}

}  // namespace strategy

std::vector<Plan> plans_for(const Region& region, const Target& target) {
  return strategy::plans_within(region, {target});
}

bool pays_to_nest(const Region& region, const std::vector<Region>& apart, const Target& target) {
  const strategy::Context context = strategy::context_of(region, target);
  strategy::Plans plans;
  strategy::offer_all([](auto kind) { return kind == strategy::Listed::kNesting; }, region, context, plans);
  if (plans.empty() || apart.empty()) return !plans.empty();
  double separately = strategy::kNestingBonusMicroseconds;
  for (const Region& each : apart) separately += plans_for(each, target)[0].estimate;
  return plans[0].estimate <= strategy::kNestingBonus * separately;
}

bool pays_to_cross(const Region& region, const Target& target) {
  return strategy::pays_to_cross(region, strategy::context_of(region, target));
}

bool suits_tile_totals(const Region& region, const Target& target) {
  return strategy::suits_tile_totals(region, strategy::context_of(region, target));
}

Plan plain_plan(const Region& region, const Target& target) {
  const strategy::Context context = strategy::context_of(region, target);
  if (sort_in(region) || region.has_totals() || crossed_sum(region) || region.steps)
    return plans_for(region, target)[0];
  const std::optional<Plan> ragged = strategy::ragged::plain_in_place(region, context);
  Plan plan = ragged ? *ragged : strategy::plain(region, context);
  strategy::save_overwritten(plan, region, context);
  return plan;
}

}  // namespace warpsmith
