// Which tilings of a GEMM chain are offered, and the launches around it.
#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/attention/gemm_chains.h"
#include "compiler/strategy/attention/visible_tiles.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kLongestNarrowStream = 1024;
constexpr int64_t kShortestStep = 32;
constexpr int64_t kChainScalarRegisters = 16;  // that a consumer takes beside its tiles
constexpr int64_t kStagedRegisters = 16;       // for what it reads from a stage
constexpr int kTightMargin = 16;               // registers that are left free where three consumers share them

/// The ways to share out a step of the crossed GEMM, or an empty one if there is no such GEMM.
std::vector<CrossedGemm::Tiling> crossed_tilings(const ChainForm& form, int consumers, int64_t step,
                                                 const Target& target) {
  if (!form.crossed) return {{}};
  const TensorUnits& units = target.tensor_units();
  const int64_t features = padded(form.features, target);
  const int64_t panel = dividing_vector(features, units.tma.widest_swizzle / size_of(form.type));
  std::vector<CrossedGemm::Tiling> tilings;
  for (int64_t width = features; width > 0 && step % units.wgmma_rows() == 0; width -= panel) {
    if (features % width != 0) continue;
    if (step / units.wgmma_rows() * (features / width) == consumers) tilings.push_back({width});
    if (consumers > 1 && (width == features || width == panel)) tilings.push_back({width, /*in_producer=*/true});
  }
  return tilings;
}

bool fits_in_registers(const ChainForm& form, const ChainTiling& tiling, const Target& target) {
  const int64_t inners = std::ssize(form.inner);
  const int64_t outers = std::ssize(form.outer);
  // A thread holds both kinds of sums for two rows, and with overlap the last weights too.
  const int64_t weights = outers * tiling.step / 2;
  const int64_t crossing =
      tiling.crossed.columns == 0 || tiling.crossed.in_producer ? 0 : weights + tiling.crossed.columns;
  const int64_t columns = outers * padded(form.features, target) +
                          std::max(inners * tiling.step + (tiling.overlaps ? weights : 0), crossing);
  const int margin = tiling.consumers == 3 ? kTightMargin : 0;
  const int64_t waiting = form.crossed ? kStagedRegisters : tiling.step / 4 + margin;  // for what the weights load
  return columns / 2 + kChainScalarRegisters + waiting <=
         tiling.registers(std::max(tiling.consumers, 2), target).consumer;
}

std::vector<ChainTiling> chain_tilings(const ChainForm& form, const Target& target) {
  const TensorUnits& units = target.tensor_units();
  std::vector<ChainTiling> tilings;
  for (const int consumers : {2, 3, 1}) {
    if (units.wgmma_rows() * (consumers - 1) >= volume(form.rows)) continue;  // the last would have no rows
    for (const int64_t step : {128, 64, 32}) {
      const int64_t shortest = form.crossed ? units.wgmma_rows() : kShortestStep;  // a step is the crossed GEMM's rows
      if (step > shortest && step >= 2 * form.streamed.extent) continue;
      for (const bool overlaps : {true, false}) {
        for (const CrossedGemm::Tiling& crossed : crossed_tilings(form, consumers, step, target)) {
          const ChainTiling tiling = {consumers, step, overlaps, crossed, /*early=*/form.inner.size() > 1};
          // Overlap holds a stage longer, and a producer that multiplies is late with its loads already.
          if (!fits_in_registers(form, tiling, target) || (overlaps && crossed.in_producer)) continue;
          tilings.push_back(tiling);
          // Early work takes registers, which consumers that share a crossed GEMM may have to spill.
          if (tiling.early && form.crossed && consumers > 1 && !crossed.in_producer)
            tilings.emplace_back(tiling).early = false;
        }
      }
    }
  }
  return tilings;
}

}  // namespace

void offer_gemm_chains(const Region& region, const Context& context, Plans& plans) {
  std::optional<ChainForm> form =
      context.target.features().wgmma ? find_chain(region, context.approximate) : std::nullopt;
  if (!form || form->features.extent > context.target.tensor_units().wgmma.most_columns) return;
  // A long stream through a few blocks is slower than storing the weights.
  const TensorUnits& units = context.target.tensor_units();
  const int64_t blocks = volume(form->batch) * ceil_div(volume(form->rows), units.wgmma_rows());
  if (2 * blocks < context.target.multiprocessors && volume(region.columns) > kLongestNarrowStream) return;
  form->rows = by_stride(form->rows, accesses_of(region));
  TmaOperands operands(region, context);
  ChainOperands all;
  const auto add = [&](std::vector<TmaOperand>& list, TermId term, const Reading& reading) {
    const std::optional<TmaOperand> operand = operands.either(term, reading);
    if (operand) list.push_back(*operand);
    return operand.has_value();
  };
  for (const Gemm& inner : form->inner) {
    if (!add(all.lefts, inner.left, {form->rows, inner.depth[0], inner.depth, form->type}) ||
        !add(all.rights, inner.rights[0],
             {{form->streamed}, inner.depth[0], inner.depth, form->type, /*may_transpose=*/true}))
      return;
  }
  for (const ChainForm::Outer& outer : form->outer) {
    if (!add(all.values, outer.values,
             {{form->features}, form->streamed, {form->streamed}, form->type, /*may_transpose=*/true}))
      return;
  }
  if (form->crossed) {
    all.crossed_values =
        operands.either(form->crossed->values, {form->rows, form->features, {form->features}, form->type});
    if (!all.crossed_values) return;
    all.total.emplace(operands, *form, context);
  }
  if (!form->shown.empty()) all.masked_rows.emplace(operands, *form, context);
  for (const ChainTiling& tiling : chain_tilings(*form, context.target)) {
    std::optional<Plan> plan = gemm_chain(operands.with_scratch, *form, all, tiling, context);
    if (!plan) continue;
    if (all.total) plan = all.total->around(std::move(*plan));
    if (all.masked_rows) plan = all.masked_rows->ahead_of(std::move(*plan));
    offer(operands.ahead_of(std::move(*plan)), context, plans);
  }
}

}  // namespace warpsmith::strategy
