#include <algorithm>

#include "verify/judge/gates.h"

namespace warpsmith::gates {
namespace {

constexpr size_t kMostOtherLines = 3;

/// A mask that is drawn evenly leaves no row or tile empty, and none full.
void try_masks(Session& session) {
  constexpr size_t kMostLines = 3;
  const Signature& signature = session.working_instance().signature;
  size_t tried = 0;
  for (const Line& line : session.lines(false)) {
    const DType dtype = signature.inputs[line.input].dtype;
    const InputRule& rule = signature.rules[line.input];
    const bool has_two_values = rule.range && rule.range->low == 0 && rule.range->high == 1;
    if (dtype != DType::Bool && (is_float(dtype) || !has_two_values)) continue;
    for (const Pattern pattern : {Pattern::Rectified, Pattern::Falling}) session.require(session.trial(pattern, line));
    if (++tried == kMostLines) break;
  }
}

/// A weight keeps its magnitude in other trials, and never reaches a bound such as that of a learned temperature.
void try_bounded_weights(Session& session) {
  constexpr size_t kMostWeights = 3;
  constexpr int64_t kFewestValues = 12;
  const Signature& signature = session.working_instance().signature;
  size_t tried = 0;
  for (size_t i = 0; i < signature.inputs.size() && tried < kMostWeights; ++i) {
    const InputRule& rule = signature.rules[i];
    if (!rule.weight || rule.constants.empty() || !takes_patterns(signature, i)) continue;
    ++tried;
    const int64_t draws = ceil_div(kFewestValues, std::max<int64_t>(signature.inputs[i].numel(), 1));
    for (int64_t n = 0; n <= draws; ++n) {
      Trial trial = session.trial(session.working(), n == 0 ? Pattern::Constants : Pattern::Large);
      trial.focus = static_cast<int>(i);
      session.require(trial);
    }
  }
}

void try_orders(Session& session) {
  const Signature& signature = session.working_instance().signature;
  std::vector<Line> lines = session.lines(false);
  const auto is_row = [&](const Line& line) {
    return line.axes == LineAxes{} && is_float(signature.inputs[line.input].dtype);
  };
  if (const auto row = std::ranges::find_if(lines, is_row); row != lines.end()) {
    for (const Pattern pattern : {Pattern::Rising, Pattern::Falling, Pattern::Clustered, Pattern::Rectified})
      session.require(session.trial(pattern, *row));
    lines.erase(row);
  }
  size_t others = 0;
  for (const Line& line : lines) {
    if (!is_float(signature.inputs[line.input].dtype)) {
      if (line.axes != LineAxes{}) continue;
      session.require(session.trial(Pattern::Clustered, line));
    } else if (++others > kMostOtherLines) {
      continue;
    }
    session.require(session.trial(Pattern::Rising, line));
  }
}

/// In a long row, the other elements hide what happens to one value.
void try_short_rows(Session& session) {
  constexpr int64_t kRows = 257;
  ShapeSpace& space = session.space();
  const Shapes& example = session.problem().example;
  if (example.empty() || example[0].size() < 2) return;
  const std::optional<size_t> rows = space.group_of(0, 0);
  const std::optional<size_t> columns = space.group_of(0, example[0].size() - 1);
  if (!rows || !columns || rows == columns) return;
  std::optional<ShapeSpace::Point> point = space.resized(space.within(session.working(), 0), *columns, 2);
  if (point) point = space.resized(*point, *rows, kRows);
  if (point && space.cost(*point) <= session.budgets().working)
    session.require(session.trial(*point, Pattern::Constants));
}

}  // namespace

/// Real data is no even noise: it is sorted, skewed and clustered, and it lands on thresholds.
GateResult structure(Session& session) {
  if (session.is_supplied()) return needs_patterns();
  try_orders(session);
  try_masks(session);
  try_bounded_weights(session);
  const Instance& instance = session.working_instance();
  const std::vector<InputRule>& rules = instance.signature.rules;
  const auto has_constants = [](const InputRule& rule) {
    return !rule.weight && (rule.range || !rule.constants.empty());
  };
  if (std::ranges::any_of(rules, has_constants)) session.require(session.trial(session.working(), Pattern::Constants));
  try_short_rows(session);
  if (instance.precision.exact_jumps) session.require(session.trial(session.working(), Pattern::Halves));
  return session.passed(
      "sorted, clustered and rectified rows, late maxima and skewed indices; the reference's constants and exact "
      "halves");
}

}  // namespace warpsmith::gates
