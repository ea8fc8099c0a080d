#include "ir/support/text.h"
#include "verify/judge/gates.h"

namespace warpsmith::gates {

/// The gates that compare values run again, on the backward pass.
GateResult gradients(Session& session) {
  if (!session.first_report.has_backward) return not_run("the candidate has no backward pass of its own");
  ShapeSpace& space = session.space();
  if (!space.instance(space.shapes(session.working()), true)) return not_run("the reference has no backward pass");

  using Gate = std::pair<std::string_view, GateResult (*)(Session&)>;
  GateResult result = passed("");
  std::vector<std::string_view> names;
  session.backward = true;
  for (const auto& [name, run] :
       {Gate{"values", values}, Gate{"shapes", shapes}, Gate{"layouts", layouts}, Gate{"accumulation", accumulation},
        Gate{"specials", specials}, Gate{"structure", structure}, Gate{"precision", precision},
        Gate{"determinism", determinism}, Gate{"cliffs", cliffs}}) {
    const GateResult part = run(session);
    if (part.status == GateResult::Status::Passed) names.push_back(name);
    result.error = std::max(result.error, part.error);
  }
  session.backward = false;
  result.detail = fmt::format("of every float input and weight: {}", join(names));
  return result;
}

}  // namespace warpsmith::gates
