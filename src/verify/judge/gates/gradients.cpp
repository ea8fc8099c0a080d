#include "ir/support/text.h"
#include "verify/judge/gates.h"

namespace warpsmith::gates {

/// The gates that compare values run again, on the backward pass.
GateResult gradients(Session& session) {
  if (!session.first_report.has_backward) return not_run("the candidate has no backward pass of its own");
  ShapeSpace& space = session.space();
  if (!space.instance(space.shapes(session.working()), true))
    return not_run("the reference has no backward pass, or has unordered outputs");

  GateResult result = passed("");
  std::vector<std::string_view> names;
  session.backward = true;
  for (const Gate& gate : all()) {
    if (gate.passes != Gate::AlsoBackward) continue;
    const GateResult part = gate.run(session);
    if (part.status == GateResult::Status::Passed) names.push_back(gate.name);
    result.error = std::max(result.error, part.error);
  }
  session.backward = false;
  result.detail = fmt::format("of every float input and weight: {}", join(names));
  return result;
}

}  // namespace warpsmith::gates
