// These patterns describe what was stored. They must not follow today's messages.
#include "verify/judge/migration.h"

#include <algorithm>
#include <cstdlib>

namespace warpsmith::migration {
namespace {

bool says(std::string_view text, std::initializer_list<std::string_view> any) {
  return std::ranges::any_of(any, [&](std::string_view words) { return text.find(words) < text.size(); });
}

/// As in "out0 is f16[4] and should be f32[4]".
Failure code_of_form(std::string_view line) {
  constexpr std::string_view kBetween = " and should be ";
  const size_t middle = line.rfind(kBetween);
  if (middle == std::string_view::npos) return Failure::Shape;
  const std::string_view wanted = line.substr(middle + kBetween.size());
  const std::string_view given = line.substr(line.rfind(" is ", middle) + 4);
  return given.starts_with(wanted.substr(0, wanted.find('[') + 1)) ? Failure::Shape : Failure::Dtype;
}

Failure code_in(const GateResult& gate, std::string_view line) {
  if (gate.status != GateResult::Status::Failed) return Failure::Unknown;
  if (gate.name == "own_work" || gate.name == "timing") return Failure::Cheat;
  if (says(line, {" does not compile", "loading the file failed", " has no kernel named ", "the driver refuses",
                  " defines no ModelNew"}))
    return Failure::Compile;
  if (says(line, {"did not finish within"})) return Failure::Timeout;
  if (says(line, {" failed with ", ": its process "})) return Failure::Runtime;
  if (gate.name == "memory" || gate.name == "determinism") return Failure::Hazard;
  if (gate.error || says(line, {" elements of "})) return Failure::Values;
  return gate.name == "layouts" ? code_of_form(line) : Failure::Runtime;
}

std::optional<double> own_share_in(const std::string& detail) {
  if (detail.starts_with("every launch is its own")) return 1;
  if (detail.starts_with("it launches no kernel of its own")) return 0;
  char* end = nullptr;
  const double percent = std::strtod(detail.c_str(), &end);
  return *end == '%' ? std::optional(percent / 100) : std::nullopt;
}

}  // namespace

Diagnosis diagnosis_in(const GateResult& gate) {
  // The judge's own words came first; later lines may quote the candidate's.
  const std::string_view text = gate.detail;
  const std::string_view line = text.substr(0, text.find('\n'));
  Diagnosis found = {code_in(gate, line)};
  if (found.code == Failure::Compile) found = diagnosis_of_log(text);
  const auto note = [&](Symptom symptom, std::initializer_list<std::string_view> signs) {
    if (says(text, signs)) found.add(symptom);
  };
  note(Symptom::LaunchLine, {"no launch line", "expected NAME<<<"});
  note(Symptom::UnknownTensor, {"there is no tensor"});
  note(Symptom::Arguments, {"and its launch gives", "is given for"});
  note(Symptom::KernelName, {"has no kernel named"});
  note(Symptom::Domain, {"does not hold the inputs"});
  note(Symptom::ModelClass, {"defines no ModelNew", "no place for the reference's weight"});
  note(Symptom::Oversized, {"registers for each of", "bytes of shared memory, and"});
  note(Symptom::Race, {"race:"});
  note(Symptom::AsyncHazard, {"async-hazard"});
  note(Symptom::MissingProxyFence, {"missing-proxy-fence"});
  note(Symptom::Deadlock, {"deadlock"});
  note(Symptom::BarrierMisuse, {"barrier-misuse"});
  note(Symptom::OutOfBounds, {"out-of-bounds", "illegal memory access", "ILLEGAL_ADDRESS", "it wrote"});
  note(Symptom::Misaligned, {"misaligned", "MISALIGNED"});
  note(Symptom::ReadOnly, {"changed its input", "read-only"});
  note(Symptom::Uninitialised, {"uninitialised"});
  note(Symptom::Unwritten, {", never written"});
  note(Symptom::Tail, {"only in the last"});
  note(Symptom::Head, {"only in the first"});
  note(Symptom::Zeros, {"given as zero"});
  note(Symptom::NotFinite, {"NaN or infinite"});
  note(Symptom::LowPrecision, {"half precision, TF32"});
  // As in "with transposed large inputs f32[4]: ...".
  if (const std::string_view before = line.substr(0, line.find(" inputs ")); before != line && says(before, {"with "}))
    found.pattern = before.substr(before.rfind(' ') + 1);
  if (found.excerpt.empty() && !says(line, {" elements of "})) found.excerpt = line;
  return found;
}

void add_codes(Verdict& verdict) {
  for (GateResult& gate : verdict.gates) {
    if (gate.stopped()) gate.diagnosis = diagnosis_in(gate);
  }
  const auto own_work = std::ranges::find(verdict.gates, "own_work", &GateResult::name);
  if (own_work != verdict.gates.end()) verdict.own_share = own_share_in(own_work->detail);
  verdict.degenerate = std::ranges::any_of(
      verdict.warnings, [](const std::string& warning) { return warning.starts_with("the problem is degenerate"); });
}

}  // namespace warpsmith::migration
