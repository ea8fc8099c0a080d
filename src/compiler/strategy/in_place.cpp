#include "compiler/strategy/in_place.h"

#include <algorithm>

#include "compiler/schedule/cost.h"
#include "compiler/schedule/overwriting.h"

namespace warpsmith::strategy {

using namespace schedule;

bool may_overwrite(const Plan& plan, int read, int written) {
  bool overwritten = false;
  for (const Plan::Step& step : plan.steps) {
    const auto place_of = [&](int tensor) { return std::ranges::find(step.tensors, tensor) - step.tensors.begin(); };
    const bool reads = place_of(read) < std::ssize(step.tensors);
    const bool writes = place_of(written) < std::ssize(step.tensors);
    if (reads && overwritten) return false;
    overwritten = overwritten || writes;
    if (!reads || !writes) continue;
    const std::vector<Array> parameters = step.kernel.parameters();
    if (!reads_only_its_own(step.kernel, parameters[place_of(read)].name, parameters[place_of(written)].name))
      return false;
  }
  return true;
}

void save_overwritten(Plan& plan, const Region& region, const Context& context) {
  for (const auto& [read, written] : region.overwrites) {
    if (may_overwrite(plan, read, written)) continue;
    const SizedTensor& old = region.tensors[read];
    const int saved = static_cast<int>(region.tensors.size() + plan.scratch.size());
    plan.scratch.emplace_back(old.name + ".old", old.dtype, old.sized_span());
    for (Plan::Step& step : plan.steps) std::ranges::replace(step.tensors, read, saved);

    Region copy{
        .rows = {Axis::of("r0", old.sized_span())}, .tensors = {old, plan.scratch.back()}, .sizes = region.sizes};
    copy.stores = {{1, copy.rows[0].index(), copy.terms.load(0, old.dtype, copy.rows[0].index())}};
    Plan::Step step = best_step(copy, context);
    step.tensors = {read, saved};
    plan.estimate += estimate(step.kernel, context.target).microseconds;
    plan.steps.insert(plan.steps.begin(), std::move(step));
  }
}

}  // namespace warpsmith::strategy
