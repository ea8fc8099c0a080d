// Chooses which operand gives a GEMM's rows, how its operands reach TMA, and which tilings to offer.
#include <algorithm>

#include "compiler/fuse/digits.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/conv/convolutions.h"
#include "compiler/strategy/conv/subpixels.h"
#include "compiler/strategy/gemm/block_scales.h"
#include "compiler/strategy/gemm/tf32_split.h"
#include "compiler/strategy/gemm/wgmma_pipeline.h"
#include "compiler/strategy/reduce/chunks.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kMostChannelsForWindows = 64;
// Of those in ping-pong and of the others, so that a race has room for other kinds.
constexpr int64_t kPatchedPlansKept = 4;
constexpr int64_t kLongRunPlansKept = 3;
constexpr int64_t kRaggedPlansKept = 5;
constexpr int64_t kLongestDepthForLongRuns = 1024;  // past which the stores hide under the MMAs
constexpr int64_t kNarrowTile = 32;                 // columns, which leave registers for twice the rows
constexpr int64_t kColumnUnit = 16;                 // two fragments, and in 16 bits the narrowest swizzle

constexpr WgmmaTiling kTilings[] = {
    {.consumers = 2, .row_tiles = 1, .columns = 256},
    {.consumers = 2, .row_tiles = 2, .columns = 128},
    {.consumers = 2, .row_tiles = 2, .columns = 128, .ping_pong = true},
    // Widths between the powers of two fill the last wave of more shapes.
    {.consumers = 2, .row_tiles = 1, .columns = 224},
    {.consumers = 2, .row_tiles = 1, .columns = 192},
    {.consumers = 2, .row_tiles = 1, .columns = 160},
    {.consumers = 2, .row_tiles = 1, .columns = 128},
    {.consumers = 2, .row_tiles = 2, .columns = 64},
    {.consumers = 2, .row_tiles = 2, .columns = 64, .ping_pong = true},
    {.consumers = 2, .row_tiles = 1, .columns = 256, .ping_pong = true},
    {.consumers = 2, .row_tiles = 1, .columns = 64},
    {.consumers = 1, .row_tiles = 1, .columns = 256},
    {.consumers = 1, .row_tiles = 1, .columns = 128},
    {.consumers = 1, .row_tiles = 1, .columns = 64},
    {.consumers = 1, .row_tiles = 1, .columns = 32},
};

bool suits_tensor_cores(const Gemm& gemm) {
  return is_narrow_float(gemm.type) || gemm.type == DType::F32 || gemm.type == DType::I8 || gemm.type == DType::U8;
}

/// The longest depth axis that both operands run along, outside any window.
std::optional<Axis> choose_depth(const Region& region, const Gemm& gemm, const Target& target) {
  std::optional<Axis> best;
  for (const Axis& axis : gemm.depth) {
    const auto blocks = [&](TermId right) { return slides(region, right, gemm.right_only, axis, target); };
    if (slides(region, gemm.left, gemm.left_only, axis, target) || std::ranges::any_of(gemm.rights, blocks)) continue;
    if (keeps_scales_along(region, gemm, axis, target) && (!best || axis.extent >= best->extent)) best = axis;
  }
  return best;
}

/// Each operand's parts, for operands that lie side by side. They are read in place only if all can be, in one way.
std::vector<std::vector<TmaOperand>> make_ready(TmaOperands& operands, const std::vector<TermId>& terms,
                                                const Reading& reading, bool tf32, bool gathers) {
  std::vector<TmaOperand> in_place;
  for (const TermId term : terms) {
    const std::optional<TmaOperand> operand =
        reading.type == DType::F32 ? std::nullopt : operands.in_place(term, reading);
    if (operand && (in_place.empty() || operand->dense_along(reading.along) == in_place[0].dense_along(reading.along)))
      in_place.push_back(*operand);
  }
  if (in_place.size() == terms.size()) return {in_place};
  if (gathers && terms.size() == 1) {
    if (const std::optional<TmaOperand> operand = operands.gathered(terms[0], reading)) return {{*operand}};
  }
  std::vector<std::vector<TmaOperand>> parts;
  for (const TermId term : terms) {
    const std::vector<TmaOperand> own = operands.packed(term, reading, tf32);
    if (own.empty()) return {};
    parts.resize(own.size());
    for (size_t n = 0; n < own.size(); ++n) parts[n].push_back(own[n]);
  }
  return parts;
}

/// What becomes of an operand that can't go from memory to the tensor cores by TMA.
enum class Detour : uint8_t {
  kPacked,
  kSplitInRegisters,  // the left one of a strict GEMM, which is read in place
  kGathered,
};
constexpr Detour kDetours[] = {Detour::kPacked, Detour::kSplitInRegisters, Detour::kGathered};

bool is_nested(const Region& region, const Gemm& gemm) { return !region.terms[gemm.sums[0]].own.empty(); }

std::optional<TmaGemm> make_ready(const Region& region, Gemm gemm, TmaOperands& operands, Detour detour,
                                  const Target& target) {
  const bool splits_left = detour == Detour::kSplitInRegisters;
  const bool gathers = detour == Detour::kGathered;
  if (gathers && (is_nested(region, gemm) || !region.has(Term::Kind::Lookup))) return std::nullopt;
  const std::optional<Axis> along = choose_depth(region, gemm, target);
  if (!along || (splits_left && !gemm.is_strict())) return std::nullopt;
  const std::vector<Access> accesses = accesses_of(region);
  gemm.left_only = by_stride(gemm.left_only, accesses);
  gemm.right_only = by_stride(gemm.right_only, accesses);
  const auto reading = [&](const Axes& free, bool any_layout) {
    return Reading{.free = free,
                   .along = *along,
                   .depth = gemm.depth,
                   .type = gemm.type,
                   .may_transpose = any_layout && free.back().extent >= kColumnUnit,
                   .low_scale = splits_left ? kCutLowPartScale : kLowPartScale,
                   .may_look_up = !is_nested(region, gemm),
                   .must_transpose = gemm.span.has_value()};
  };
  TmaGemm ready{gemm, *along};
  if (!splits_left) {
    ready.left = make_ready(operands, {gemm.left}, reading(gemm.left_only, is_half(gemm.type)), gemm.tf32, gathers);
  } else if (const std::optional<TmaOperand> whole = operands.in_place(gemm.left, reading(gemm.left_only, true))) {
    ready.left = {{*whole}};
  }
  if (!ready.left.empty())
    ready.right = make_ready(operands, gemm.rights, reading(gemm.right_only, is_half(gemm.type)), gemm.tf32, gathers);
  // One of them must come by TMA, whose bytes the stage's barrier counts.
  if (ready.right.empty() || gathers != ((ready.left[0][0].gathered >= 0) != (ready.right[0][0].gathered >= 0)))
    return std::nullopt;
  return ready;
}

std::vector<WgmmaTiling> tilings_for(const Region& region, const Gemm& gemm, const Target& target) {
  const int64_t rows = volume(gemm.left_only);
  const int64_t columns = volume(gemm.right_only);
  const int64_t sums = std::ssize(gemm.sums);
  // In a thread's pair of rows. Summing in steps takes a second accumulator for fp8, and a third for strict f32.
  const int64_t most_sums = gemm.is_strict() ? 128 : 256;
  // A tile of few rows for each looked-up matrix waits for memory, and one warpgroup keeps up with that.
  const bool streams = rows <= target.tensor_units().wgmma_rows() && region.has(Term::Kind::Lookup);
  const int64_t units = ceil_div(columns, kColumnUnit);
  const int64_t widest = kColumnUnit * (gemm.right_only.size() == 1 ? units : next_power_of_two(units));
  std::vector<WgmmaTiling> tilings;
  for (WgmmaTiling tiling : kTilings) {
    tiling.columns = std::min(tiling.columns / sums, widest);
    const int64_t tile_rows = tiling.rows(target);
    const int64_t tiles = volume(gemm.batch) * ceil_div(rows, tile_rows) * ceil_div(columns, tiling.columns);
    const bool half_empty = tile_rows > target.tensor_units().wgmma_rows() && tile_rows >= 2 * rows;
    if (tiling.row_tiles * tiling.columns * sums > most_sums || half_empty) continue;
    if (gemm.promotes() && tiling.columns * sums > kMostColumnsInOneStep) continue;
    // While one warpgroup scales a step's sum, the other must have the tensor cores.
    const bool takes_turns = gemm.promotes() && tiling.row_tiles * tiling.columns * sums > kMostColumnsInOneStep;
    if (tiling.ping_pong && (takes_turns || !gemm.right_scales.empty())) continue;
    // Ping-pong needs a tile for each warpgroup, and one warpgroup only serves to spread a few tiles out.
    if (tiling.ping_pong && tiles < 2 * target.multiprocessors) continue;
    if (tiling.consumers == 1 && tiles > 4 * target.multiprocessors && !streams) continue;
    tilings.push_back(tiling);
    tiling.cluster = 2;
    if (rows > tile_rows && 2 * tiles > target.multiprocessors) tilings.push_back(tiling);
  }
  return tilings;
}

/// Stream-K fills the last wave with the largest tile, which reads the least for its work.
std::vector<WgmmaTiling> with_stream_k(std::vector<WgmmaTiling> tilings) {
  const auto size = [](const WgmmaTiling& tiling) {
    return tiling.ping_pong ? 0 : tiling.consumers * tiling.row_tiles * tiling.columns;
  };
  if (tilings.empty()) return tilings;
  const WgmmaTiling largest = std::ranges::max(tilings, {}, size);
  for (size_t n = 0, count = tilings.size(); n < count; ++n) {
    if (size(tilings[n]) == size(largest) && size(largest) > 0 && tilings[n].columns == largest.columns)
      tilings.emplace_back(tilings[n]).stream_k = true;
  }
  return tilings;
}

/// Stream-K's workers are at different depths, so operands that L2 can't hold come from memory for each shared tile.
/// The cost model, which sees one block, takes them to be read once.
double with_unshared_reads(double estimate, const Gemm& gemm, const WgmmaTiling& tiling, const Target& target) {
  const int64_t rows = volume(gemm.left_only);
  const int64_t columns = volume(gemm.right_only);
  const int64_t line_bytes = volume(gemm.depth) * size_of(gemm.type);
  if (gemm.depth.size() > 1 || (rows + columns) * line_bytes <= target.l2_bytes) return estimate;
  const int64_t height = tiling.rows(target) * tiling.cluster;
  const int64_t units = volume(gemm.batch) * ceil_div(rows, height) * ceil_div(columns, tiling.columns);
  const int64_t shared = units % (target.multiprocessors / tiling.cluster);
  const auto bytes = static_cast<double>(shared * (height + tiling.columns * std::ssize(gemm.sums)) * line_bytes);
  const double others = estimate * static_cast<double>(units - shared) / static_cast<double>(units);
  return std::max(estimate, others + 1e6 * bytes / target.bytes_per_second);
}

/// Short spans waste less of their last step if the steps are short too.
std::vector<WgmmaTiling> with_half_steps(std::vector<WgmmaTiling> tilings) {
  for (size_t n = 0, count = tilings.size(); n < count; ++n) tilings.emplace_back(tilings[n]).half_steps = true;
  return tilings;
}

/// Inside another reduction, a tile's worth of the columns is one chunk of that, so the GEMM never reaches memory.
std::optional<Plan> plan_of(const Region& region, const TmaGemm& ready, const WgmmaTiling& tiling,
                            const Context& context) {
  if (!is_nested(region, ready.gemm)) return wgmma_gemm(region, ready.gemm.sums, ready, tiling, context);
  const SplitReduction split = split_reduction(region, tiling.columns);
  const std::vector<TermId> sums = nested_gemms(split.regions[0]);
  if (!nested_gemms(split.regions[1]).empty() || sums.size() != ready.gemm.sums.size()) return std::nullopt;
  std::optional<Plan> plan = wgmma_gemm(split.regions[0], sums, ready, tiling, context);
  if (!plan) return std::nullopt;
  plan->scratch = split.scratch;
  plan->steps.push_back(best_step(split.regions[1], context));
  return plan;
}

void offer_tilings(const Region& region, const Gemm& gemm, bool is_merged, const Context& context, Plans& plans,
                   const Subpixels& subpixels, Detour detour) {
  TmaOperands operands(region, context);
  std::optional<TmaGemm> ready = make_ready(region, gemm, operands, detour, context.target);
  if (!ready || subpixels.taps.contains(ready->along.name)) return;
  ready->subpixels = subpixels;
  const bool is_narrow = std::min(volume(gemm.left_only), volume(gemm.right_only)) <= kMostChannelsForWindows;
  const std::optional<TmaGemm> windowed =
      is_narrow && !gemm.span && !is_nested(region, gemm) && detour != Detour::kGathered && gemm.right_scales.empty()
          ? with_shared_window(*ready)
          : std::nullopt;
  const std::vector<WgmmaTiling> tilings = tilings_for(region, gemm, context.target);
  for (const WgmmaTiling& tiling : gemm.span ? with_half_steps(tilings) : with_stream_k(tilings)) {
    const auto offer_from = [&](const TmaGemm& source) {
      std::optional<Plan> plan = plan_of(operands.with_scratch, source, tiling, context);
      if (!plan) return;
      if (is_merged) plan->parameters.flag("merged_axes", "; axes are merged");
      const size_t known = plans.size();
      offer(operands.ahead_of(std::move(*plan)), context, plans);
      if (tiling.stream_k && plans.size() > known)
        plans.back().estimate = with_unshared_reads(plans.back().estimate, gemm, tiling, context.target);
    };
    offer_from(*ready);
    if (windowed && (windowed->window.on_left || tiling.cluster == 1)) offer_from(*windowed);
  }
}

void offer_patched(const Region& region, const Gemm& gemm, const Subpixels& subpixels, const Context& context,
                   Plans& plans) {
  std::array<Plans, 4> found;
  for (const PatchedGemm& way : patched_gemms(region, gemm, subpixels, context)) {
    std::vector<WgmmaTiling> tilings = tilings_for(region, way.ready.gemm, context.target);
    std::erase_if(tilings, [](const WgmmaTiling& tiling) { return tiling.consumers == 1; });
    for (size_t n = tilings.size(); n-- > 0;) {
      if (tilings[n].row_tiles == 2 && tilings[n].columns <= kNarrowTile)
        tilings.emplace_back(tilings[n]).row_tiles = 4;
    }
    if (!is_nested(region, gemm) && volume(gemm.depth) <= kLongestDepthForLongRuns * volume(subpixels.axes)) {
      for (size_t n = tilings.size(); n-- > 0;) {
        if (tilings[n].row_tiles > 1) tilings.emplace_back(tilings[n]).long_runs = true;
      }
    }
    for (const WgmmaTiling& tiling : tilings) {
      std::optional<Plan> plan = plan_of(way.with_scratch, way.ready, tiling, context);
      if (!plan) continue;
      plan->steps.insert(plan->steps.begin(), way.packing.steps[0]);
      plan->scratch.insert(plan->scratch.begin(), way.packing.scratch[0]);
      offer(std::move(*plan), context, found[(tiling.long_runs ? 2 : 0) + (tiling.ping_pong ? 1 : 0)]);
    }
  }
  for (size_t sort = 0; sort < found.size(); ++sort) {
    Plans& some = found[sort];
    rank(some);
    const int64_t kept = std::min(std::ssize(some), sort < 2 ? kPatchedPlansKept : kLongRunPlansKept);
    std::move(some.begin(), some.begin() + kept, std::back_inserter(plans));
  }
}

/// With short spans the epilogue is much of a tile's time, so ping-pong must get its place in the race.
void offer_ragged(const Region& region, const Gemm& gemm, bool is_merged, const Context& context, Plans& plans) {
  // A span may start at any line, and a box only on 16 bytes, so the depth can't be dense. wgmma takes that in 16 bits.
  if (gemm.sums.size() > 1 || gemm.depth.size() > 1 || !is_half(gemm.type)) return;
  Plans found;
  for (const Gemm& either : {gemm, gemm.swapped()})
    offer_tilings(region, either, is_merged, context, found, {}, Detour::kPacked);
  rank(found);
  std::array<int64_t, 2> kept = {};
  for (Plan& plan : found) {
    if (++kept[plan.parameters.has("ping_pong") ? 1 : 0] <= kRaggedPlansKept) plans.push_back(std::move(plan));
  }
}

/// With merged axes there is no window left to read in patches.
void offer_both_ways(const Region& region, bool is_merged, const Context& context, Plans& plans,
                     const Subpixels& subpixels = {}) {
  std::optional<Gemm> gemm = find_gemm(region, column_gemms(region), context.approximate);
  if (!gemm || !suits_tensor_cores(*gemm)) return;
  for (Axes* axes : {&gemm->batch, &gemm->left_only, &gemm->right_only})
    std::erase_if(*axes, [&](const Axis& axis) { return find_axis(subpixels.axes, axis.name) != nullptr; });
  if (gemm->left_only.empty() || gemm->right_only.empty()) return;

  if (gemm->span) return offer_ragged(region, *gemm, is_merged, context, plans);
  std::vector<Gemm> forms = {*gemm};
  if (const std::optional<Gemm> scaled = with_block_scales(region, *gemm, context);
      scaled && subpixels.axes.empty() && !is_merged)
    forms.push_back(*scaled);
  if (const std::optional<Gemm> narrow = with_narrow_operands(region, *gemm); narrow && subpixels.axes.empty())
    forms.push_back(*narrow);
  for (const Gemm& form : forms) {
    for (const Detour detour : kDetours) {
      offer_tilings(region, form, is_merged, context, plans, subpixels, detour);
      if (form.sums.size() == 1) offer_tilings(region, form.swapped(), is_merged, context, plans, subpixels, detour);
    }
  }
  if (is_merged) return;
  for (const Gemm& either : {*gemm, gemm->swapped()}) offer_patched(region, either, subpixels, context, plans);
}

/// `region` with each kind of axis merged into one, which any operand can be packed along, windows unrolled and all.
Region merged_axes(const Region& region, const Gemm& gemm) {
  const std::vector<Access> accesses = accesses_of(region);
  Axes rows;
  Bindings values;
  for (const auto& [name, axes] :
       {std::pair{"batch", gemm.batch}, {"left", gemm.left_only}, {"right", gemm.right_only}}) {
    if (!axes.empty())
      values.merge(point_at(by_stride(axes, accesses), rows.emplace_back(Axis::of(name, length_of(axes))).index()));
  }
  const Axis depth = Axis::of("depth", length_of(gemm.depth));
  values.merge(point_at(by_stride(gemm.depth, accesses), depth.index()));
  return rebound(region, rows, {depth}, values);
}

/// A reduction over short runs of the result, as of a top-k's groups: a tile holds several, and finishes each.
void offer_runs(const Region& region, const Gemm& gemm, const Context& context, Plans& plans) {
  const Axis& within = region.columns[0];
  if (gemm.right_only.size() != 2 || within.sized || within.extent % kColumnUnit != 0) return;
  const Axis run = gemm.right_only[0];
  Axes others = region.rows;
  std::erase(others, run);
  const Axis whole = Axis::of("column", run.length() * within.extent);
  const Region flat = rebound(region, others, {whole}, point_at({run, within}, whole.index()));
  std::optional<Gemm> merged = find_gemm(flat, nested_gemms(flat), context.approximate);
  if (merged && merged->sums.size() == 1 && merged->left_only == flat.columns) merged = merged->swapped();
  if (!merged || merged->right_only != flat.columns) return;
  for (const Detour detour : kDetours) {
    TmaOperands operands(flat, context);
    const std::optional<TmaGemm> ready = make_ready(flat, *merged, operands, detour, context.target);
    if (!ready || !merged->right_scales.empty()) continue;
    Region runs = region;
    runs.rows = Axes{run} + others;
    runs.tensors = operands.with_scratch.tensors;
    for (const WgmmaTiling& tiling : tilings_for(flat, *merged, context.target)) {
      if (tiling.columns % within.extent != 0 || tiling.columns == within.extent) continue;
      std::optional<Plan> plan = wgmma_gemm(runs, gemm.sums, *ready, tiling, context);
      if (!plan) continue;
      plan->parameters.add("runs", tiling.columns / within.extent, "; a tile finishes {0} runs of the reduction");
      offer(operands.ahead_of(std::move(*plan)), context, plans);
    }
  }
}

void offer_scaled_blocks(const Region& nested, const Context& context, Plans& plans) {
  const std::optional<Region> region = with_blocks_as_steps(nested, context.target);
  std::optional<Gemm> gemm = region ? find_gemm(*region, column_gemms(*region), context.approximate) : std::nullopt;
  if (gemm) gemm = with_block_scales(*region, *gemm, context);
  if (!gemm || choose_depth(*region, *gemm, context.target) != region->columns.back()) return;
  for (const Gemm& either : {*gemm, gemm->swapped()})
    offer_tilings(*region, either, /*is_merged=*/false, context, plans, {}, Detour::kPacked);
}

void offer_nested(const Region& region, const Context& context, Plans& plans) {
  std::optional<Gemm> gemm = find_gemm(region, nested_gemms(region), context.approximate);
  if (!gemm || !suits_tensor_cores(*gemm) || region.columns.size() != 1 || region.has(Term::Kind::Scan) ||
      std::ranges::max(reduction_levels(region)) != 1 || stores_columns(region)) {
    return;
  }
  // It would be computed again for each point of an axis that neither operand has.
  if (axes_used(region, gemm->left, gemm->batch) != gemm->batch) return;
  if (gemm->left_only.back() == region.columns[0] && gemm->sums.size() == 1) gemm = gemm->swapped();
  if (gemm->right_only.back() != region.columns[0]) return;
  offer_runs(region, *gemm, context, plans);
  gemm->batch = gemm->batch + Axes(gemm->right_only.begin(), gemm->right_only.end() - 1);
  gemm->right_only = region.columns;

  for (const Detour detour : kDetours) offer_tilings(region, *gemm, /*is_merged=*/false, context, plans, {}, detour);
  offer_patched(region, *gemm, {}, context, plans);
}

}  // namespace

void offer_wgmma_gemms(const Region& original, const Context& context, Plans& plans) {
  if (!context.target.features().wgmma) return;
  if (!nested_gemms(original).empty()) {
    offer_nested(original, context, plans);
    offer_scaled_blocks(original, context, plans);
    if (const std::optional<Region> windowed = with_digit_depth(original)) offer_nested(*windowed, context, plans);
    return;
  }
  if (column_gemms(original).empty()) return;
  const Region region = with_whole_subpixels(original);
  if (const auto decomposed = by_subpixels(region))
    offer_both_ways(decomposed->first, /*is_merged=*/false, context, plans, decomposed->second);
  offer_both_ways(region, /*is_merged=*/false, context, plans);
  const std::optional<Gemm> gemm = find_gemm(region, column_gemms(region), context.approximate);
  if (gemm && gemm->left_only.size() + gemm->right_only.size() + gemm->depth.size() > 3) {
    offer_both_ways(merged_axes(region, *gemm), /*is_merged=*/true, context, plans);
  }
}

}  // namespace warpsmith::strategy
