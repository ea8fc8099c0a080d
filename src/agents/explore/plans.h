// The compiler's own plans as a space to search: the built-in proposer, and what a model may advise on.
#pragma once

#include "agents/explore/tree.h"
#include "agents/skills/library.h"
#include "compiler/pipeline.h"

namespace warpsmith::explore {

class PlanSpace {
 public:
  PlanSpace(Planning planning, const Target& target);

  /// The schedule that has these plans, one for each region, by their descriptions. One that is not offered here gives
  /// way to the cost model's first pick.
  Proposal with_plans(const std::vector<std::string>& plans) const;
  /// The most promising plans of each region, with the numbers that `advised` takes.
  std::string menu(const std::vector<std::string>& current, size_t most) const;
  /// `current` changed by lines such as "region 1: plan 7". An InputError if there is no such region or plan.
  Proposal advised(const std::vector<std::string>& current, std::string_view advice) const;

  /// The parent's plans with one changed, to a whole that the tree does not have yet. `library` may be null.
  std::optional<Proposal> propose(const Tree& tree, const Ask& ask, const skills::Library* library) const;

 private:
  using Choice = std::vector<size_t>;  // a plan for each task

  Choice choice_of(const std::vector<std::string>& plans) const;
  Proposal proposal_of(const Choice& choice) const;
  Proposal changed(const Choice& before, size_t task, size_t plan) const;
  /// By how much a choice may beat its estimate, as a logarithm: as those like it did, and more if few are timed.
  double outlook(const Tree& tree, const Choice& choice) const;

  Planning planning_;
  std::vector<std::vector<skills::Facts>> traits_;
};

/// The plans of `node` or of its nearest ancestor that has any.
const std::vector<std::string>& plans_at(const Tree& tree, int node);

/// What to ask the library about a node: the problem's words, and with `with_profile` those of its findings.
skills::Query query_about(const Tree& tree, int node, bool with_profile);

}  // namespace warpsmith::explore
