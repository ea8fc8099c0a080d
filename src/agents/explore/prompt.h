#pragma once

#include <map>

#include "agents/explore/plans.h"

namespace warpsmith::explore {

struct Prompt {
  std::string system;  // the same for every ask of a run
  std::string user;

  /// Erring on the high side.
  int64_t estimated_tokens() const { return static_cast<int64_t>(system.size() + user.size()) / 3 + 16; }
};

/// Each step of brevity leaves out more, for a model with a short context: the manuals, then history and skills, and
/// then long code.
constexpr int kBriefest = 3;

/// Fills in the files of prompts/ for the ask of `node`. `plans` may be null.
Prompt prompt_for(const Tree& tree, int node, const PlanSpace* plans, const skills::Library& library, int brevity = 0);

/// Replaces each {{name}}, and keeps what lies between {{#name}} and {{/name}} only if the value is not empty. Values
/// are not searched for names.
std::string filled(std::string_view form, const std::map<std::string, std::string>& values);

}  // namespace warpsmith::explore
