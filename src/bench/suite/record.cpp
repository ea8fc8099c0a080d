#include "bench/suite/record.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace warpsmith {
namespace {

/// As in "out0 is f16[4] and should be f32[4]".
Failure failure_of_form(std::string_view detail) {
  constexpr std::string_view kBetween = " and should be ";
  const size_t middle = detail.rfind(kBetween);
  if (middle == std::string_view::npos) return Failure::Shape;
  const std::string_view wanted = detail.substr(middle + kBetween.size());
  const std::string_view given = detail.substr(detail.rfind(" is ", middle) + 4);
  return given.starts_with(wanted.substr(0, wanted.find('[') + 1)) ? Failure::Shape : Failure::Dtype;
}

}  // namespace

std::string_view name_of(Record::Outcome outcome) {
  return std::array<std::string_view, 6>{"accepted", "rejected", "undecided", "invalid", "missing", "pending"}.at(
      static_cast<size_t>(outcome));
}

bool Record::degenerate() const {
  return verdict && std::ranges::any_of(verdict->warnings, [](const std::string& warning) {
           return warning.starts_with("the problem is degenerate");
         });
}

std::optional<double> Record::own_share() const {
  if (!verdict) return std::nullopt;
  const auto gate = std::ranges::find(verdict->gates, "own_work", &GateResult::name);
  if (gate == verdict->gates.end()) return std::nullopt;
  if (gate->detail.starts_with("every launch is its own")) return 1;
  if (gate->detail.starts_with("it launches no kernel of its own")) return 0;
  char* end = nullptr;
  const double percent = std::strtod(gate->detail.c_str(), &end);
  return *end == '%' ? std::optional(percent / 100) : std::nullopt;
}

const Record::Speedup* Record::speedup_over(std::string_view baseline) const {
  if (baseline == "fastest") {
    const Speedup* eager = speedup_over("eager");
    const Speedup* compiled = speedup_over("compile");
    if (eager == nullptr || compiled == nullptr) return nullptr;
    return eager->ratio < compiled->ratio ? eager : compiled;
  }
  const auto found = std::ranges::find(speedups, baseline, &Speedup::baseline);
  return found == speedups.end() ? nullptr : &*found;
}

const GateResult* failed_gate(const Record& record) {
  if (!record.verdict) return nullptr;
  const auto gate = std::ranges::find(record.verdict->gates, GateResult::Status::Failed, &GateResult::status);
  return gate == record.verdict->gates.end() ? nullptr : &*gate;
}

std::string_view name_of(Failure failure) {
  constexpr std::array<std::string_view, 11> kNames = {"none",  "unknown", "malformed", "compile", "timeout", "runtime",
                                                       "shape", "dtype",   "hazard",    "values",  "cheat"};
  return kNames.at(static_cast<size_t>(failure));
}

Failure failure_of(const Record& record) {
  if (record.accepted()) return Failure::None;
  if (record.outcome == Record::Outcome::Invalid) return Failure::Malformed;
  const GateResult* gate = failed_gate(record);
  if (gate == nullptr) return Failure::Unknown;
  if (gate->name == "own_work" || gate->name == "timing") return Failure::Cheat;
  // The judge's own words come first; later lines may quote the candidate's.
  const std::string_view detail = std::string_view(gate->detail).substr(0, gate->detail.find('\n'));
  const auto says = [&](std::string_view words) { return detail.find(words) != std::string_view::npos; };
  if (says(" does not compile") || says("loading the file failed") || says(" has no kernel named ") ||
      says("the driver refuses") || says(" defines no ModelNew")) {
    return Failure::Compile;
  }
  if (says("did not finish within")) return Failure::Timeout;
  if (says(" failed with ") || says(": its process ")) return Failure::Runtime;
  if (gate->name == "memory" || gate->name == "determinism") return Failure::Hazard;
  if (gate->error || says(" elements of ")) return Failure::Values;
  return gate->name == "layouts" ? failure_of_form(detail) : Failure::Runtime;
}

}  // namespace warpsmith
