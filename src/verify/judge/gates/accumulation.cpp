#include "verify/judge/gates.h"

namespace warpsmith::gates {

/// A narrow accumulator stalls on a long sum of positive terms, and narrow operands show on a long signed one.
GateResult accumulation(Session& session) {
  if (session.is_supplied()) return needs_patterns();
  ShapeSpace& space = session.space();
  const Budgets& budgets = session.budgets();
  const auto length_at = [&](const ShapeSpace::Point& point) {
    return session.instance_at(point).precision.reduction_length;
  };
  const int64_t usual = length_at(session.working());
  int64_t longest = usual;
  if (usual > 1) session.require(session.trial(session.working(), Pattern::Positive));

  for (size_t g = 0; g < space.example().size(); ++g) {
    for (const int64_t size : {32771, 4099}) {
      const auto stretched = space.resized(session.working(), g, size);
      if (!stretched || length_at(*stretched) <= usual) break;
      const ShapeSpace::Point point = space.within(*stretched, 4 * budgets.working, g);
      if (space.cost(point) > budgets.extended) continue;
      for (const Pattern pattern : {Pattern::Positive, Pattern::Signed}) session.require(session.trial(point, pattern));
      longest = std::max(longest, length_at(point));
      break;
    }
  }
  if (longest <= 1) return not_run("the problem has no sum");
  return session.passed(fmt::format("sums of up to {} terms", longest));
}

}  // namespace warpsmith::gates
