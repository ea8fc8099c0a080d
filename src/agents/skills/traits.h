// What can be said of kernels in numbers, so that a skill's preconditions can be checked and two plans compared.
#pragma once

#include <map>
#include <string>

#include "compiler/strategy/plan.h"

namespace warpsmith::skills {

/// By name; see docs/agents/skills.md.
using Facts = std::map<std::string, double>;

/// An InputError if a kernel is illegal.
Facts traits_of(const Schedule& schedule, const Target& target);
/// With the region's own facts too.
Facts traits_of(const Region& region, const Plan& plan, const Target& target);

/// The weightiest difference between two plans.
struct Step {
  std::string trait;  // empty if they are alike in all
  bool rises = false;
  bool structural = false;
  double distance = 0;  // over all traits: 1 for each doubling

  /// Like "threads up".
  std::string name() const { return trait.empty() ? "" : trait + (rises ? " up" : " down"); }
};

Step step_between(const Facts& before, const Facts& after);

}  // namespace warpsmith::skills
