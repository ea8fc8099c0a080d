#include "compiler/strategy/attention/crossed_plans.h"

#include <algorithm>

#include "compiler/fuse/crossing.h"

namespace warpsmith::strategy {
namespace {

constexpr Strategy kUncrossed = {"uncrossed", "in two passes"};
constexpr size_t kUncrossedRanks = 2;  // the places of two plans that are paired add up to less

/// Both count the same `tensors`.
Plan in_turn(const Plan& first, const Plan& second, const Region& region) {
  Plan plan{kUncrossed, {}, summary(region)};
  for (const Plan* each : {&first, &second}) {
    std::string key = each->key();
    std::ranges::replace(key, ' ', ',');
    plan.parameters.add(each == &first ? "first" : "second", key, (each == &first ? ": " : "; then ") + each->method());
    for (Plan::Step step : each->steps) {
      for (int& tensor : step.tensors)
        tensor += tensor < std::ssize(region.tensors) ? 0 : static_cast<int>(plan.scratch.size());
      plan.steps.push_back(std::move(step));
    }
    plan.scratch.insert(plan.scratch.end(), each->scratch.begin(), each->scratch.end());
    plan.estimate += each->estimate;
  }
  return plan;
}

}  // namespace

Plans crossed_plans(const Region& region, const Context& context) {
  Plans plans;
  offer_gemm_chains(region, context, plans);
  const auto [host, guest] = uncrossed(region);
  const Plans firsts = plans_for(host, context.target);
  const Plans seconds = plans_for(guest, context.target);
  for (size_t a = 0; a < firsts.size(); ++a) {
    for (size_t b = 0; b < seconds.size() && a + b < kUncrossedRanks; ++b)
      plans.push_back(in_turn(firsts[a], seconds[b], region));
  }
  rank(plans);
  return plans;
}

// The cost model leaves out the waits for atomics and for other warpgroups' weights, so one pass gets no bonus.
bool pays_to_cross(const Region& region, const Context& context) {
  return crossed_plans(region, context)[0].strategy != kUncrossed;
}

}  // namespace warpsmith::strategy
