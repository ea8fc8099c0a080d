#include "verify/judge/verdict.h"

#include <algorithm>
#include <array>

#include "verify/judge/gates.h"

namespace warpsmith {
namespace {

constexpr std::array<std::string_view, 4> kStatusNames = {"passed", "failed", "not run", "undecided"};
constexpr std::array<std::string_view, 3> kOutcomeNames = {"accepted", "rejected", "undecided"};

const GateResult* first_with(const std::vector<GateResult>& gates, GateResult::Status status) {
  const auto found = std::ranges::find(gates, status, &GateResult::status);
  return found == gates.end() ? nullptr : &*found;
}

}  // namespace

std::string_view name_of(Verdict::Outcome outcome) { return kOutcomeNames.at(static_cast<size_t>(outcome)); }
std::string_view name_of(GateResult::Status status) { return kStatusNames.at(static_cast<size_t>(status)); }

Verdict::Outcome Verdict::outcome() const {
  if (first_with(gates, GateResult::Status::Failed) != nullptr) return Outcome::Rejected;
  const bool values_passed = std::ranges::any_of(
      gates, [](const GateResult& gate) { return gate.name == "values" && gate.status == GateResult::Status::Passed; });
  return values_passed && first_with(gates, GateResult::Status::Undecided) == nullptr ? Outcome::Accepted
                                                                                      : Outcome::Undecided;
}

const GateResult* Verdict::deciding_gate() const {
  const GateResult* failed = first_with(gates, GateResult::Status::Failed);
  return failed != nullptr ? failed : first_with(gates, GateResult::Status::Undecided);
}

std::string Verdict::reason() const {
  if (const GateResult* gate = deciding_gate()) return fmt::format("{}: {}", gate->name, gate->detail);
  return accepted() ? "" : "no values were checked";
}

Diagnosis Verdict::diagnosis() const {
  if (const GateResult* gate = deciding_gate()) return diagnosis_of(*gate);
  return {accepted() ? Failure::None : Failure::Unknown};
}

Diagnosis diagnosis_of(const GateResult& gate) {
  Diagnosis diagnosis = gate.diagnosis;
  if (gate.status == GateResult::Status::Undecided) diagnosis.code = Failure::Unknown;
  if (gate.status == GateResult::Status::Failed && diagnosis.code == Failure::None) {
    const gates::Gate* listed = gates::find(gate.name);
    diagnosis.code = listed != nullptr ? listed->failure : Failure::Runtime;
  }
  return diagnosis;
}

void require_accepted(const Verdict& verdict, std::string_view use) {
  if (verdict.accepted()) return;
  const std::string message =
      fmt::format("the kernels can't be {}, as the judge did not accept them: {}", use, verdict.reason());
  if (verdict.outcome() == Verdict::Outcome::Undecided) throw Undecided(message);
  throw Error(message);
}

}  // namespace warpsmith
