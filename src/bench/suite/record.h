#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "verify/judge/roofline.h"
#include "verify/judge/statistics.h"
#include "verify/judge/verdict.h"
#include "warpsmith/error.h"

namespace warpsmith {

/// One candidate's result on one problem: a line of a results file, whose fields are in docs/agents/bench.md.
struct Record {
  static constexpr int kVersion = 1;

  enum class Outcome : uint8_t {
    Accepted,
    Rejected,
    Undecided,
    Invalid,  // the problem or the candidate is bad input, or the compiler can't take it
    Missing,  // the problem has no solution
    Pending,  // it has not been run yet
  };

  struct Speedup {
    std::string baseline;  // "eager" or "compile"
    double microseconds = 0;
    double ratio = 0;
    Standing standing = Standing::Tie;
  };

  /// A plan that the tuner timed for one region.
  struct Raced {
    std::string plan;
    std::optional<double> microseconds;
    std::optional<double> estimate;
    std::string failure;
  };

  std::string problem;
  std::string candidate;
  std::string key;    // a digest of all that the result depends on
  std::string group;  // a level, an operator or a folder
  double weight = 1;  // the problem's importance
  Outcome outcome = Outcome::Pending;
  std::string reason;                  // why it was not accepted
  std::string device;                  // a card's name, or "sim"
  std::vector<std::string> baselines;  // that were asked for
  std::optional<int64_t> tokens;       // that writing the candidate took
  std::string finished;                // UTC, ISO 8601
  std::string problem_text;
  std::string form;  // "schedule", "cuda", "ptx", "glsl" or "python"
  std::string text;
  std::optional<Verdict> verdict;
  std::optional<bool> loose;
  std::optional<Roofline> roofline;
  std::vector<Raced> raced;

  // For the nodes of a search.
  std::string parent;  // its candidate's name
  std::string action;
  std::string proposer;
  std::string note;

  // From the verdict's timing.
  std::optional<double> microseconds;
  Estimate interval;
  double roofline_share = 0;
  std::vector<Speedup> speedups;

  std::string json;    // the line itself
  std::string source;  // the name of the file that holds it

  bool accepted() const { return outcome == Outcome::Accepted; }
  bool degenerate() const { return verdict && verdict->degenerate; }
  std::optional<double> own_share() const { return verdict ? verdict->own_share : std::nullopt; }
  /// Over "eager", "compile", or "fastest" for the faster of the two; null unless all that it takes were timed.
  const Speedup* speedup_over(std::string_view baseline) const;
};

std::string_view name_of(Record::Outcome outcome);

Failure failure_of(const Record& record);
/// The gate that rejected it, or null.
const GateResult* failed_gate(const Record& record);

/// A line that a later warpsmith wrote.
class NewerRecord : public InputError {
 public:
  using InputError::InputError;
};

/// An InputError if the line is no record.
Record parse_record(std::string_view line);
/// Gives a record a verdict, with the outcome, reason and times that it holds.
void set_verdict(Record& record, std::string_view verdict_json);

/// The candidates that the newest `runs` of a store judged or searched, the oldest run first. Each search is a problem
/// of its own, and other runs on one problem and device are its samples.
std::vector<Record> stored_records(const std::string& path, int runs);

}  // namespace warpsmith
