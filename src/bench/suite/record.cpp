#include "bench/suite/record.h"

#include <algorithm>
#include <array>

namespace warpsmith {

std::string_view name_of(Record::Outcome outcome) {
  return std::array<std::string_view, 6>{"accepted", "rejected", "undecided", "invalid", "missing", "pending"}.at(
      static_cast<size_t>(outcome));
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
  return record.verdict && record.verdict->outcome() == Verdict::Outcome::Rejected ? record.verdict->deciding_gate()
                                                                                   : nullptr;
}

Failure failure_of(const Record& record) {
  if (record.accepted()) return Failure::None;
  if (record.outcome == Record::Outcome::Invalid) return Failure::Malformed;
  return failed_gate(record) != nullptr ? record.verdict->diagnosis().code : Failure::Unknown;
}

}  // namespace warpsmith
