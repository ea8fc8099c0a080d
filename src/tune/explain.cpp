#include "tune/explain.h"

#include <algorithm>

#include "compiler/fuse/ragged.h"
#include "compiler/pipeline.h"
#include "compiler/schedule/text.h"
#include "ir/support/ranges.h"
#include "ir/support/reversed.h"

namespace warpsmith {
namespace {

void add_gemms(const Region& region, Work& work) {
  for (size_t n = 0; region.steps && n < region.steps->held.size(); ++n) {
    const TileSteps::Held& held = region.steps->held[n];
    const auto depth = sum_over(held.products, [](const TileSteps::Product& each) { return each.depth.extent; });
    if (depth == 0) continue;
    work.gemm_flops += 2 * static_cast<double>(volume(region.rows)) * static_cast<double>(held.column.extent * depth);
    work.gemm_type = DType::F32;
    work.tf32 = true;
  }
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (!is_gemm(region, id)) continue;
    const Term& sum = region.terms[id];
    auto terms = static_cast<double>(volume(sum.own));
    if (sum.own.empty()) terms *= static_cast<double>(volume(region.columns));
    for (const Axis& axis : sum.own.empty() ? region.rows : region.rows + region.columns) {
      // The rows of a ragged GEMM share its depth out among them.
      const TermId counted = ragged_span(region) ? sum.operands[0] : id;
      if (region.terms.varying({axis}, region.columns)[counted]) terms *= static_cast<double>(axis.extent);
    }
    work.gemm_flops += 2 * terms;
    work.gemm_type = sum.dtype;
    work.tf32 = sum.tf32;
  }
}

int64_t bytes_touched(const TensorSpec& spec) { return std::min(spec.numel(), spec.span()) * size_of(spec.dtype); }

}  // namespace

Explanation explain(const Graph& graph, const Target& target) {
  const Planning planning = plan_graph(graph, target);
  Explanation explanation{{}, work_of(graph), to_text(planning.schedule())};
  for (size_t n = 0; n < planning.fusion.parts.size(); ++n) {
    const Fusion::Part& part = planning.fusion.parts[n];
    const std::vector<Plan>& plans = planning.tasks[planning.task_of_part[n]].plans;
    ExplainedRegion region{
        summary(part.region), {}, {}, part.refusals, plans[0].description(), static_cast<int>(plans.size()),
        plans[0].estimate};
    for (const Fusion::Loop& loop : reversed(planning.fusion.loops)) {
      if (!loop.has(n)) continue;
      region.summary += loop.form == Fusion::Loop::Form::RareBranch
                            ? ", in a rare branch"
                            : fmt::format(", in each of {}{} steps", loop.condition < 0 ? "" : "up to ", loop.count);
      if (loop.form == Fusion::Loop::Form::InRegisters)
        region.plan = "a thread takes a row through all the steps, with its state in registers";
      if (loop.form == Fusion::Loop::Form::InClusters)
        region.plan = "blocks keep the weights in registers, and meet between steps";
    }
    for (int tensor = 0; tensor < std::ssize(part.tensors); ++tensor) {
      const TensorSpec& spec = part.region.tensors[tensor];
      (part.region.writes(tensor) ? region.writes : region.reads).push_back(spec.name);
      const bool is_update = part.region.writes(tensor) && part.tensors[tensor] < planning.fusion.inputs;
      const int64_t points = volume(part.region.rows + part.region.columns);
      region.work.bytes += std::min(bytes_touched(spec), is_update ? points * size_of(spec.dtype) : INT64_MAX);
    }
    add_gemms(part.region, region.work);
    explanation.regions.push_back(std::move(region));
  }
  return explanation;
}

}  // namespace warpsmith
