// The compiler's own plans as a space to search: the built-in proposer, and what a model may advise on.
#pragma once

#include <mutex>

#include "agents/explore/tree.h"
#include "agents/skills/library.h"
#include "compiler/pipeline.h"

namespace warpsmith::explore {

class PlanSpace {
 public:
  using Choice = std::vector<size_t>;  // a plan for each task

  PlanSpace(Planning planning, const Target& target);

  /// The plans whose kernels a proposal launches. From a region whose kernels no plan has, they are the first picks.
  Choice choice_of(const Proposal& proposal) const;
  /// The schedule of the cost model's first picks.
  Proposal first_picks() const { return proposal_of(Choice(planning_.tasks.size())); }
  /// The most promising plans of each region, with the numbers that `advised` takes.
  std::string menu(const Proposal& current, size_t most) const;
  /// `current` changed by lines such as "region 1: plan 7". An InputError if there is no such region or plan.
  Proposal advised(const Proposal& current, std::string_view advice) const;

  /// The parent's plans with one changed, to a whole that the tree does not have yet. `library` may be null.
  std::optional<Proposal> propose(const Tree& tree, const Ask& ask, const skills::Library* library) const;

 private:
  using Kernels = std::vector<uint64_t>;  // a hash for each launch

  Proposal proposal_of(const Choice& choice) const;
  Proposal changed(const Choice& before, size_t task, size_t plan) const;
  /// By how much a choice may beat its estimate, as a logarithm: as those like it did, and more if few are timed.
  double outlook(const Tree& tree, const Choice& choice) const;

  Planning planning_;
  std::vector<std::vector<skills::Facts>> traits_;
  std::vector<std::vector<Kernels>> kernels_;
  mutable std::mutex mutex_;
  mutable std::map<uint64_t, Choice> choices_;  // by a hash of the schedule
};

/// The proposal of `node`, or of its nearest ancestor, that is made of plans.
const Proposal& plans_at(const Tree& tree, int node);

/// What to ask the library about a node: the problem's words, and with `with_profile` those of its findings.
skills::Query query_about(const Tree& tree, int node, bool with_profile);

}  // namespace warpsmith::explore
