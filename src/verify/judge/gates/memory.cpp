#include "verify/judge/gates.h"

namespace warpsmith::gates {
namespace {

/// A GPU shows a race only by luck, so one call, as small as the domain allows, runs on the simulator too. Whether it
/// did.
bool simulate_beside_gpu(Session& session) {
  constexpr double kSmallCost = 0x1p14;
  constexpr int64_t kMostBytes = 512 << 20;
  ShapeSpace& space = session.space();
  const ShapeSpace::Point small = space.within(session.working(), kSmallCost);
  if (!session.submission().domain.interpreted || Arena::bytes_for(session.instance_at(small).signature) > kMostBytes)
    return false;
  Candidate& candidate = *session.submission().code;
  candidate.simulate_too(true);
  const bool ran = session.require(session.trial(small)).report.instructions_ran;
  candidate.simulate_too(false);
  return ran;
}

}  // namespace

/// Every trial of every gate checks guard zones, inputs, aliases and hazards. What is left is an element that is not
/// written where the usual poison, NaN or -1, happens to be right, and a stray write of that poison.
GateResult memory(Session& session) {
  const bool simulated = session.device().simulated();
  std::string checked = "outputs written, inputs unchanged, guard zones intact";
  if (simulated && (!session.submission().domain.python || session.first_report.instructions_ran))
    checked += ", no hazards";
  if (session.quick()) return passed(checked);

  for (const Pattern pattern : {Pattern::Signed, Pattern::Nan}) {
    Trial trial = session.trial(session.working(), pattern);
    trial.poison = 0x5a;
    session.require(trial, {.watch_closely = pattern == Pattern::Signed});
  }
  if (!simulated) {
    checked += simulate_beside_gpu(session) ? ", no hazards on the simulator in a small call or a few blocks"
                                            : "; it could not be simulated, so hazards were not looked for";
  }
  return session.passed(checked);
}

}  // namespace warpsmith::gates
