#pragma once

#include <optional>
#include <string>
#include <vector>

#include "verify/judge/comparison.h"
#include "verify/judge/judge.h"
#include "verify/judge/lines.h"
#include "verify/judge/shapes.h"
#include "verify/judge/trial.h"

namespace warpsmith {

/// How one trial went.
struct Observation {
  Diagnosis diagnosis;
  std::string detail;
  /// Why the trial says nothing of the candidate.
  std::optional<std::string> skipped;
  Comparison comparison;
  CallReport report;
  std::string inputs_digest;
  std::vector<uint64_t> output_checksums;
  int calls = 1;  // of a trial's, until the reference refused its state

  bool failed() const { return diagnosis.code != Failure::None; }
  /// Whether it did not compile or launch, or threw an exception, and its process lives.
  bool raised() const {
    return (diagnosis.code == Failure::Compile || diagnosis.code == Failure::Runtime) &&
           !diagnosis.has(Symptom::Crashed);
  }
  /// Only the first fault counts.
  void blame(Diagnosis found, std::string text) {
    if (failed()) return;
    diagnosis = std::move(found);
    detail = std::move(text);
  }
};

/// Ends a gate.
struct GateFailure {
  std::string gate;  // empty for the gate that is running
  std::string detail;
  std::optional<double> error;
  std::string counterexample;
  Diagnosis diagnosis;  // with no code, it gets the gate's
};

/// The sizes of problem that are worth running, in ShapeSpace's costs.
struct Budgets {
  double working;   // for the many trials of one gate
  double extended;  // for a trial that is about size
  double full;      // for the problem's own shapes
  ShapeSpace::Prices prices;
};

/// One candidate before the judge: makes trials, runs them, and turns a failed one into a small counterexample.
class Session {
 public:
  Session(std::shared_ptr<Device> device, const Problem& problem, const Submission& submission,
          const JudgeOptions& options, Verdict& verdict);

  Device& device() const { return *device_; }
  const Problem& problem() const { return problem_; }
  const Submission& submission() const { return submission_; }
  const JudgeOptions& options() const { return options_; }
  Verdict& verdict() const { return verdict_; }
  ShapeSpace& space() { return space_; }
  const Budgets& budgets() const { return budgets_; }
  bool quick() const { return options_.level == Level::Quick; }
  /// Whether the problem draws its own inputs, so that no pattern applies.
  bool is_supplied() { return working_instance().signature.has_supplied(); }
  /// The example, or a smaller point if that is too costly to run many times.
  const ShapeSpace::Point& working() const { return working_; }
  /// The working point with a line's last axis as long as the example's, and longer than a block if it may be.
  ShapeSpace::Point with_long(const Line& line);
  std::vector<Line> lines(bool merged);
  bool fits_own_size();
  /// The backward pass while that is judged, at a point of the domain.
  const Instance& instance_at(const ShapeSpace::Point& point);
  const Instance& working_instance() { return instance_at(working_); }

  uint64_t next_seed() { return derive_seed(verdict_.seed, draws_++); }
  /// A trial with fresh seeds.
  Trial trial(const ShapeSpace::Point& point, Pattern pattern = Pattern::Signed);
  /// Likewise, with the pattern along one line, which is made long.
  Trial trial(Pattern pattern, const Line& line);
  /// A trial that runs a sample of the blocks, if the problem and the candidate allow one.
  std::optional<Trial> sampled_trial(const ShapeSpace::Point& point);

  struct RunOptions {
    bool watch_closely = false;
    bool with_loose = false;
    bool compare_values = true;
    // As in Signature::Whole.
    bool patient = false;
    bool needs_wide_sizes = false;
  };
  Observation run(const Trial& trial, const RunOptions& how);
  /// Runs a trial, and throws a GateFailure if the candidate fails it.
  Observation require(const Trial& trial, const RunOptions& how);
  Observation require(const Trial& trial) { return require(trial, {}); }
  /// Adds a trial that has run to the gate's, and throws a GateFailure if the candidate failed it.
  void count(const Trial& trial, const Observation& observation);
  [[noreturn]] void reject(const Trial& trial, const Observation& observation);
  std::string failure_text(const Trial& trial, const Observation& observation);

  /// The inputs of a trial in an arena with poisoned outputs; nothing outside the domain.
  std::optional<Arena> prepare(const Trial& trial, const RunOptions& how);
  Precision precision(const Instance& instance) const;

  /// "12 trials", with the worst error, since the last call.
  GateResult passed(const std::string& what);
  /// Whether the warning is new.
  bool warn(const std::string& warning) const;

  /// Whether trials are of the backward pass.
  bool backward = false;
  /// What the first call showed.
  CallReport first_report;
  /// Whether results near zero were as precise as any other.
  bool precise_near_zero = true;

 private:
  /// Fills an arena's inputs, again if need be.
  using Refill = std::function<void()>;

  bool admit(Signature& signature, const Trial& trial) const;
  Observation call(const Arena& arena, const Trial& trial, const RunOptions& how, const Refill& refill);
  void inspect(const Arena& arena, const Trial& trial, const RunOptions& how, const std::vector<uint64_t>& before,
               const Refill& refill, Observation& observation);
  std::vector<double> ordinary_sizes(Trial trial);
  CompareOptions compare_options(const Instance& instance, const Trial& trial, const RunOptions& how) const;

  std::shared_ptr<Device> device_;
  const Problem& problem_;
  const Submission& submission_;
  const JudgeOptions& options_;
  Verdict& verdict_;
  Budgets budgets_;
  ShapeSpace space_;
  ShapeSpace::Point working_;
  uint64_t draws_ = 0;
  int trials_ = 0;
  int64_t excused_ = 0;
  std::optional<double> worst_;
};

/// The smallest and plainest trial found that fails as `trial` did, with what it shows.
std::pair<Trial, Observation> minimise(Session& session, Trial trial, Observation observation);

}  // namespace warpsmith
