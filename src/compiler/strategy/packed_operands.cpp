// A small operand that neighbouring threads would each read many lines of, as they would a depthwise convolution's
// weights beside channels-last data, is first copied into the order in which they walk it.
#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

constexpr double kMostPackedShare = 0.25;  // of the largest access
constexpr int64_t kFewestPackedLines = 4;
constexpr size_t kPackedPlansKept = 12;

}  // namespace

void offer_packed_operands(const Region& region, const Context& context, Plans& plans) {
  if (region.rows.size() < 2 || has_gemm(region) || !region.overwrites.empty()) return;
  const Tiling order = in_memory_order(region);
  const Axis& dense = order.rows.back();
  const Access largest = accesses_of(region)[0];
  if (largest.stride(dense) != 1) return;

  Region packed = region;
  packed.terms = {};
  std::vector<Region> packings;
  int64_t lines = 0;
  TermCopier copy(region.terms, packed.terms, {}, [&](TermId id, Term& term) {
    if (!is_direct_load(region.terms, id) || !term.guard.is(1) || Access{0, term.index}.stride(dense) <= 1)
      return std::nullopt;
    Axes axes = order.columns + order.rows;
    std::erase_if(axes, [&](const Axis& axis) { return !term.index.uses(axis.name); });
    const bool is_small = static_cast<double>(volume(axes) * size_of(term.dtype)) <= kMostPackedShare * largest.bytes;
    if (!is_small || std::ranges::any_of(axes, [](const Axis& axis) { return axis.sized.has_value(); }))
      return std::nullopt;
    lines += volume(axes) / dense.extent;
    auto packing = std::ranges::find(packings, axes, &Region::rows);
    if (packing == packings.end()) packing = packings.insert(packing, Region{.rows = axes, .sizes = region.sizes});
    const auto tensor = static_cast<int>(packed.tensors.size());
    packing->stores.push_back({tensor, position_in(axes), packing->terms.add(term)});
    packed.tensors.emplace_back("packed", term.dtype, length_of(axes));
    term.tensor = tensor;
    term.index = position_in(axes);
    return std::nullopt;
  });
  for (Region::Store& store : packed.stores) store = copy(store);
  if (lines < kFewestPackedLines) return;

  std::vector<Plan::Step> steps;
  for (Region& packing : packings) {
    packing.tensors = packed.tensors;
    steps.push_back(best_step(packing, context));
  }
  Plans found = single_launch_plans(packed, context);
  found.resize(std::min(found.size(), kPackedPlansKept));
  for (Plan& plan : found) {
    plan.steps.insert(plan.steps.begin(), steps.begin(), steps.end());
    plan.scratch.assign(packed.tensors.begin() + std::ssize(region.tensors), packed.tensors.end());
    plan.parameters.flag("packed", "; small operands are packed first");
    offer(std::move(plan), context, plans);
  }
}

}  // namespace warpsmith::strategy
