#include "compiler/strategy/in_turn.h"

#include <algorithm>

namespace warpsmith::strategy {

Plan in_turn(const Plan& first, const Plan& second, const Region& region) {
  Plan plan{kInTurn, {}, summary(region)};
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

}  // namespace warpsmith::strategy
