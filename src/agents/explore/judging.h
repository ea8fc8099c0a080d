// The evaluator that every real search uses: the judge, then the profiler.
#pragma once

#include "agents/explore/loop.h"
#include "verify/judge/isolation.h"

namespace warpsmith::explore {

/// Where, and against what, candidates are judged.
struct Bench {
  std::shared_ptr<Device> device;
  Problem problem;
  /// For Python candidates: the command that serves one, and its CandidateFile::setup.
  std::vector<std::string> python_server;
  std::string python_setup;
  /// What candidates race in place of the root: Triton's own build. May be null.
  std::shared_ptr<Candidate> rival;
  /// A Python candidate's Triton kernels as PTX with launch lines, for the profiler; empty if it does other work.
  std::function<std::string(const std::string&)> ptx_of_python;
};

/// Fills in what the judge knows of a problem. `graph` is empty for a Triton kernel.
Brief brief_of(const Problem& problem, std::string name, std::string source, std::string graph,
               std::string ported = "");

/// A `.cu` or `.ptx` file, or else a schedule, bound to the problem's own tensors. An InputError if it does not fit.
Executable executable_of(const CandidateFile& file, const Problem& problem, const Target& target);

class JudgingEvaluator final : public Evaluator {
 public:
  explicit JudgingEvaluator(Bench bench) : bench_(std::move(bench)), example_(example_of(bench_.problem)) {}

  std::string card() const override { return bench_.device->simulated() ? kSimulator : bench_.device->target().name; }
  Result evaluate(const Tree& tree, int node, bool final) override;

  /// Makes `root` the run's root, unless it has this one already, or one from a GPU while this is the simulator.
  void plant(Run& run, const Proposal& root) const;

 private:
  void race_with_root(const Tree& tree, const Executable& executable, Result& result) const;
  void judge_in_full(const Tree& tree, int node, const std::optional<Executable>& executable, Result& result);
  void weigh_energy(const Tree& tree, int node, Result& result);
  std::string profile_of(const Tree& tree, int node, std::optional<Executable> executable, const Result& result) const;
  void look_for_hazards(const Executable& executable, Result& result) const;
  CandidateFile judged_file(const Tree& tree, int node) const;

  Bench bench_;
  Instance example_;
  std::shared_ptr<Candidate> root_;
  std::optional<double> root_joules_;
};

}  // namespace warpsmith::explore
