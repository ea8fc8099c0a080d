// Chooses which factor gives a product's rows, how its factors reach the copy engine, and which tilings to offer.
#include <algorithm>
#include <bit>

#include "compiler/fuse/digits.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/conv/patch_steps.h"
#include "compiler/strategy/conv/shared_window.h"
#include "compiler/strategy/conv/subpixels.h"
#include "compiler/strategy/gemm/tf32_split.h"
#include "compiler/strategy/gemm/wgmma_pipeline.h"
#include "compiler/strategy/reduce/chunks.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kMostChannelsForWindows = 64;
// Of those that take turns and of those that don't, so that a race has room for other kinds.
constexpr int64_t kPatchedPlansKept = 4;
constexpr int64_t kLongRunPlansKept = 3;
constexpr int64_t kLongestDepthForLongRuns = 1024;  // past which the stores hide under the products

bool suits_tensor_cores(const Product& product) {
  return is_narrow_float(product.type) || product.type == DType::F32 || product.type == DType::I8 ||
         product.type == DType::U8;
}

/// The longest depth axis that both factors run along, outside any window.
std::optional<Axis> choose_depth(const Region& region, const Product& product) {
  std::optional<Axis> best;
  for (const Axis& axis : product.depth) {
    const auto blocks = [&](TermId right) { return slides(region, right, product.right_only, axis); };
    if (slides(region, product.left, product.left_only, axis) || std::ranges::any_of(product.rights, blocks)) continue;
    if (!best || axis.extent >= best->extent) best = axis;
  }
  return best;
}

/// Each factor's parts, for factors that lie side by side. They are read in place only if all can be, in one way.
std::vector<std::vector<Operand>> make_ready(Operands& operands, const std::vector<TermId>& factors,
                                             const Reading& reading, bool tf32) {
  std::vector<Operand> in_place;
  for (const TermId factor : factors) {
    const std::optional<Operand> operand =
        reading.type == DType::F32 ? std::nullopt : operands.in_place(factor, reading);
    if (operand && (in_place.empty() || operand->dense_along(reading.along) == in_place[0].dense_along(reading.along)))
      in_place.push_back(*operand);
  }
  if (in_place.size() == factors.size()) return {in_place};
  std::vector<std::vector<Operand>> parts;
  for (const TermId factor : factors) {
    const std::vector<Operand> own = operands.packed(factor, reading, tf32);
    if (own.empty()) return {};
    parts.resize(own.size());
    for (size_t n = 0; n < own.size(); ++n) parts[n].push_back(own[n]);
  }
  return parts;
}

/// With `splits_left`, for a strict product whose left factor can be read in place.
std::optional<ReadyProduct> make_ready(const Region& region, Product product, Operands& operands, bool splits_left) {
  const std::optional<Axis> along = choose_depth(region, product);
  if (!along || (splits_left && !product.is_strict())) return std::nullopt;
  const std::vector<Access> accesses = accesses_of(region);
  product.left_only = by_stride(product.left_only, accesses);
  product.right_only = by_stride(product.right_only, accesses);
  const auto reading = [&](const Axes& free, bool any_layout) {
    return Reading{free,
                   *along,
                   product.depth,
                   product.type,
                   any_layout && free.back().extent >= 16,
                   false,
                   splits_left ? kCutLowPartScale : kLowPartScale};
  };
  ReadyProduct ready{product, *along};
  if (!splits_left) {
    ready.left = make_ready(operands, {product.left}, reading(product.left_only, is_half(product.type)), product.tf32);
  } else if (const std::optional<Operand> whole = operands.in_place(product.left, reading(product.left_only, true))) {
    ready.left = {{*whole}};
  }
  if (!ready.left.empty())
    ready.right =
        make_ready(operands, product.rights, reading(product.right_only, is_half(product.type)), product.tf32);
  return ready.right.empty() ? std::nullopt : std::optional(ready);
}

std::vector<ProductTiling> tilings_for(const Product& product, const Target& target) {
  const int64_t rows = volume(product.left_only);
  const int64_t columns = volume(product.right_only);
  const int64_t sums = std::ssize(product.sums);
  const int64_t most_sums =
      product.sums_in_steps() ? (is_fp8(product.type) ? 192 : 128) : 256;  // in a thread's pair of rows
  const int64_t widest = product.right_only.size() == 1
                             ? ceil_div(columns, 16) * 16
                             : static_cast<int64_t>(std::bit_ceil(uint64_t(columns + 15) / 16) * 16);
  const ProductTiling shapes[] = {
      {2, 1, 256}, {2, 2, 128}, {2, 2, 128, 1, true}, {2, 1, 224},         {2, 1, 192},
      {2, 1, 160}, {2, 1, 128}, {2, 2, 64},           {2, 2, 64, 1, true}, {2, 1, 256, 1, true},
      {2, 1, 64},  {1, 1, 256}, {1, 1, 128},          {1, 1, 64},          {1, 1, 32}};
  std::vector<ProductTiling> tilings;
  for (ProductTiling tiling : shapes) {
    tiling.columns = std::min(tiling.columns / sums, widest);
    const int64_t tile_rows = 64 * tiling.row_tiles * (tiling.take_turns ? 1 : tiling.consumers);
    const int64_t tiles = volume(product.batch) * ceil_div(rows, tile_rows) * ceil_div(columns, tiling.columns);
    if (tiling.row_tiles * tiling.columns * sums > most_sums || (tile_rows > 64 && tile_rows >= 2 * rows)) continue;
    if (tiling.take_turns && tiles < 2 * target.multiprocessors) continue;
    if (tiling.consumers == 1 && tiles > 4 * target.multiprocessors) continue;
    tilings.push_back(tiling);
    tiling.cluster = 2;
    if (rows > tile_rows && 2 * tiles > target.multiprocessors) tilings.push_back(tiling);
  }
  return tilings;
}

std::optional<Plan> whole_plan(const Region& region, const ReadyProduct& ready, const ProductTiling& tiling,
                               const Context& context) {
  return pipelined_product(region, ready.product.sums, ready, tiling, context);
}

void offer_tilings(const Region& region, const Product& product, bool is_merged, const Context& context, Plans& plans,
                   const Phases& phases, bool splits_left) {
  Operands operands(region, context);
  std::optional<ReadyProduct> ready = make_ready(region, product, operands, splits_left);
  if (!ready || phases.taps.contains(ready->along.name)) return;
  ready->phases = phases;
  const Region with_scratch = with_tensors(region, operands.tensors);
  const bool is_narrow = std::min(volume(product.left_only), volume(product.right_only)) <= kMostChannelsForWindows;
  const std::optional<ReadyProduct> windowed = is_narrow ? with_shared_window(*ready) : std::nullopt;
  for (const ProductTiling& tiling : tilings_for(product, context.target)) {
    const auto offer_from = [&](const ReadyProduct& factors) {
      std::optional<Plan> plan = whole_plan(with_scratch, factors, tiling, context);
      if (!plan) return;
      if (is_merged) plan->parameters.flag("merged_axes", "; axes are merged");
      offer(operands.ahead_of(std::move(*plan)), context, plans);
    };
    offer_from(*ready);
    if (windowed && (windowed->window.on_left || tiling.cluster == 1)) offer_from(*windowed);
  }
}

/// `whole_plan` or `folded_plan`.
using Build = decltype(&whole_plan);

void offer_patched(const Region& region, const Product& product, const Phases& phases, Build build,
                   const Context& context, Plans& plans) {
  std::array<Plans, 4> found;
  for (const PatchedProduct& way : patched_products(region, product, phases, context)) {
    std::vector<ProductTiling> tilings = tilings_for(way.ready.product, context.target);
    std::erase_if(tilings, [](const ProductTiling& tiling) { return tiling.consumers == 1; });
    for (size_t n = tilings.size(); n-- > 0;) {
      if (tilings[n].row_tiles == 2 && tilings[n].columns <= 32) tilings.emplace_back(tilings[n]).row_tiles = 4;
    }
    if (build == whole_plan && volume(product.depth) <= kLongestDepthForLongRuns * volume(phases.axes)) {
      for (size_t n = tilings.size(); n-- > 0;) {
        if (tilings[n].row_tiles > 1) tilings.emplace_back(tilings[n]).long_runs = true;
      }
    }
    const Region with_scratch = with_tensors(region, way.tensors);
    for (const ProductTiling& tiling : tilings) {
      std::optional<Plan> plan = build(with_scratch, way.ready, tiling, context);
      if (!plan) continue;
      plan->steps.insert(plan->steps.begin(), way.packing.steps[0]);
      plan->scratch.insert(plan->scratch.begin(), way.packing.scratch[0]);
      offer(std::move(*plan), context, found[(tiling.long_runs ? 2 : 0) + (tiling.take_turns ? 1 : 0)]);
    }
  }
  for (size_t sort = 0; sort < found.size(); ++sort) {
    Plans& some = found[sort];
    rank(some);
    const int64_t kept = std::min(std::ssize(some), sort < 2 ? kPatchedPlansKept : kLongRunPlansKept);
    std::move(some.begin(), some.begin() + kept, std::back_inserter(plans));
  }
}

/// With merged axes there is no window left to read in patches.
void offer_both_ways(const Region& region, bool is_merged, const Context& context, Plans& plans,
                     const Phases& phases = {}) {
  std::optional<Product> product = find_product(region, column_contractions(region), context.approximate);
  if (!product || !suits_tensor_cores(*product)) return;
  for (Axes* axes : {&product->batch, &product->left_only, &product->right_only})
    std::erase_if(*axes, [&](const Axis& axis) { return find_axis(phases.axes, axis.name) != nullptr; });
  if (product->left_only.empty() || product->right_only.empty()) return;

  for (const bool splits_left : {false, true}) {
    offer_tilings(region, *product, is_merged, context, plans, phases, splits_left);
    if (product->sums.size() == 1)
      offer_tilings(region, product->swapped(), is_merged, context, plans, phases, splits_left);
  }
  if (is_merged) return;
  for (const Product& either : {*product, product->swapped()})
    offer_patched(region, either, phases, whole_plan, context, plans);
}

/// `region` with each kind of axis merged into one, which any factor can be packed along, windows unrolled and all.
Region merged_axes(const Region& region, const Product& product) {
  const std::vector<Access> accesses = accesses_of(region);
  Axes rows;
  Bindings values;
  for (const auto& [name, axes] :
       {std::pair{"batch", product.batch}, {"left", product.left_only}, {"right", product.right_only}}) {
    if (!axes.empty())
      values.merge(point_at(by_stride(axes, accesses), rows.emplace_back(Axis::of(name, length_of(axes))).index()));
  }
  const Axis depth = Axis::of("depth", length_of(product.depth));
  values.merge(point_at(by_stride(product.depth, accesses), depth.index()));
  return rebound(region, rows, {depth}, values);
}

/// A tile's worth of the columns is one chunk of a split fold, so the product itself never reaches memory.
std::optional<Plan> folded_plan(const Region& region, const ReadyProduct& ready, const ProductTiling& tiling,
                                const Context& context) {
  const SplitFold split = split_fold(region, tiling.columns);
  const std::vector<TermId> sums = nested_contractions(split.regions[0]);
  if (!nested_contractions(split.regions[1]).empty() || sums.size() != ready.product.sums.size()) return std::nullopt;
  std::optional<Plan> plan = pipelined_product(split.regions[0], sums, ready, tiling, context);
  if (!plan) return std::nullopt;
  plan->scratch = split.scratch;
  plan->steps.push_back(single_launch_plans(split.regions[1], context)[0].steps[0]);
  return plan;
}

void offer_folded(const Region& region, const Context& context, Plans& plans) {
  std::optional<Product> product = find_product(region, nested_contractions(region), context.approximate);
  if (!product || !suits_tensor_cores(*product) || region.columns.size() != 1 || region.has(Term::Kind::Scan) ||
      std::ranges::max(fold_levels(region)) != 1 || std::ranges::count(column_stores(region), true) > 0) {
    return;
  }
  // It would be computed again for each point of an axis that neither factor has.
  if (axes_used(region, product->left, product->batch) != product->batch) return;
  if (product->left_only.back() == region.columns[0] && product->sums.size() == 1) product = product->swapped();
  if (product->right_only.back() != region.columns[0]) return;
  product->batch = product->batch + Axes(product->right_only.begin(), product->right_only.end() - 1);
  product->right_only = region.columns;

  for (const bool splits_left : {false, true}) {
    Operands operands(region, context);
    const std::optional<ReadyProduct> ready = make_ready(region, *product, operands, splits_left);
    if (!ready) continue;
    const Region with_scratch = with_tensors(region, operands.tensors);
    for (const ProductTiling& tiling : tilings_for(*product, context.target)) {
      if (std::optional<Plan> plan = folded_plan(with_scratch, *ready, tiling, context))
        offer(operands.ahead_of(std::move(*plan)), context, plans);
    }
  }
  offer_patched(region, *product, {}, folded_plan, context, plans);
}

}  // namespace

void offer_products(const Region& original, const Context& context, Plans& plans) {
  if (!context.target.features().wgmma) return;
  if (!nested_contractions(original).empty()) {
    offer_folded(original, context, plans);
    if (const std::optional<Region> windowed = with_digit_depth(original)) offer_folded(*windowed, context, plans);
    return;
  }
  if (column_contractions(original).empty()) return;
  const Region region = with_whole_phases(original);
  if (const auto phased = by_phases(region)) offer_both_ways(phased->first, false, context, plans, phased->second);
  offer_both_ways(region, false, context, plans);
  const std::optional<Product> product = find_product(region, column_contractions(region), context.approximate);
  if (product && product->left_only.size() + product->right_only.size() + product->depth.size() > 3) {
    offer_both_ways(merged_axes(region, *product), true, context, plans);
  }
}

}  // namespace warpsmith::strategy
