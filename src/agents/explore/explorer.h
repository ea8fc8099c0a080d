// Ask and tell. A proposer, be it built in, a model or an outside agent, sees a run only through these.
#pragma once

#include "agents/explore/prompt.h"
#include "agents/explore/run.h"

namespace warpsmith::explore {

struct Answer {
  std::string text;  // a candidate's file, or a reply that holds one
  std::string proposer;
  /// With neither, it answers the oldest open ask, or else the next that the policy makes.
  std::optional<int> ask;
  std::optional<int> parent;
  std::string form;  // of a file whose name tells it; then the text is taken as it is
  std::string note;
  std::string skill;
  int64_t tokens = 0;
  double seconds = 0;
};

class Explorer {
 public:
  /// Without `plans`, they are made from the run's graph when they are first needed.
  Explorer(Run& run, std::shared_ptr<const skills::Library> library, std::shared_ptr<const PlanSpace> plans = nullptr)
      : run_(run), library_(std::move(library)), plans_(std::move(plans)) {}

  Run& run() const { return run_; }
  const Tree& tree() const { return run_.tree(); }

  /// So many open asks: those that there are, and then new ones.
  std::vector<int> ask(int count, bool with_probes = true);
  /// A new ask, with the skills that fit it.
  int add_ask(Ask ask);
  Prompt prompt(int node, int brevity = 0);

  /// Gives the node. An answer that holds no candidate is a node too, unless `strict`, which makes it an InputError.
  int tell(const Answer& answer, bool strict);
  /// One ask, answered by the built-in proposer. Nothing if that has no plan left.
  std::optional<int> propose();

  /// Null if the problem has no graph.
  const PlanSpace* plans();

 private:
  Proposal proposal_from(const Answer& answer, int parent);
  skills::Facts facts_at(int node) const;

  Run& run_;
  std::shared_ptr<const skills::Library> library_;
  std::shared_ptr<const PlanSpace> plans_;
};

/// Copies the tree to the store, and what it has shown of skills. Undecided if the store can't be written.
void record(const Tree& tree);

}  // namespace warpsmith::explore
