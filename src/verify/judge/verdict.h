#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device/diagnosis.h"

namespace warpsmith {

enum class Level : uint8_t {
  Quick,  // for tuning: values on signed inputs, memory and resources
  Full,   // for export: every gate
};

struct GateResult {
  enum class Status : uint8_t {
    Passed,
    Failed,
    NotRun,     // it does not apply here, or an earlier gate failed
    Undecided,  // it applies, and a limit or a missing tool stopped it
  };

  std::string name;
  Status status = Status::NotRun;
  std::string detail;  // what was tried, how it failed, or why it did not run
  /// The worst error as a share of its tolerance, for gates that compare values.
  std::optional<double> error;
  /// JSON that makes the failing input again.
  std::string counterexample;
  Diagnosis diagnosis;  // if it stopped the judge

  bool stopped() const { return status == Status::Failed || status == Status::Undecided; }
};

/// What the judge found. Its JSON form is in docs/judge/verdicts.md.
struct Verdict {
  static constexpr int kVersion = 1;
  enum class Outcome : uint8_t { Accepted, Rejected, Undecided };

  std::string problem;
  std::string candidate;
  std::string level;      // "quick" or "full"
  std::string device;     // like "cuda:0 (NVIDIA H100 80GB HBM3)" or "sim"
  std::string domain;     // the inputs for which it holds
  std::string simulated;  // what ran on the simulator, and at what size; empty on a GPU
  uint64_t seed = 0;
  double tolerance_scale = 1;
  std::vector<GateResult> gates;
  std::vector<std::string> warnings;
  std::optional<bool> loose;  // KernelBench's own test
  std::string timing;         // JSON; empty if nothing was timed
  /// The share of its GPU time in its own kernels, where the judge got far enough to know.
  std::optional<double> own_share;
  bool degenerate = false;  // the output hardly depends on the input

  /// Rejected if a gate failed. Accepted if none is undecided and the values gate passed.
  Outcome outcome() const;
  bool accepted() const { return outcome() == Outcome::Accepted; }
  /// The first failed gate, or else the first undecided one, or null.
  const GateResult* deciding_gate() const;
  /// That gate's name and detail; empty if accepted.
  std::string reason() const;
  /// That gate's. It has a code unless the candidate is accepted.
  Diagnosis diagnosis() const;
};

/// A gate that stopped the judge and gave no code has the one from the list of gates.
Diagnosis diagnosis_of(const GateResult& gate);

std::string_view name_of(Verdict::Outcome outcome);
std::string_view name_of(GateResult::Status status);

/// An Error, or Undecided, which says that the kernels can't be `use` ("run", "exported") unless they were accepted.
void require_accepted(const Verdict& verdict, std::string_view use);

std::string to_json_text(const Verdict& verdict);
/// An InputError if the text is no verdict, or one of a later version.
Verdict parse_verdict(std::string_view json);

}  // namespace warpsmith
