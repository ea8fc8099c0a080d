#include "verify/judge/gates.h"

namespace warpsmith::gates {
namespace {

using Layout = Trial::Layout;

/// Whether the trial ran.
bool try_layout(Session& session, Layout of_inputs, Layout of_gradients) {
  Trial trial = session.trial(session.working());
  trial.layout = of_inputs;
  trial.gradient_layout = of_gradients;
  const Observation seen = session.run(trial, {});
  // An error misleads nobody; a wrong answer does.
  if (seen.raised() && session.submission().domain.python) {
    const std::string refused = of_inputs != Layout::Contiguous ? fmt::format("{} inputs", name_of(of_inputs))
                                                                : fmt::format("{} gradients", name_of(of_gradients));
    if (session.warn(fmt::format("it raises an error for {}, which are left out of its domain", refused)))
      session.verdict().domain += ", not " + refused;
    return false;
  }
  if (seen.failed()) session.reject(trial, seen);
  return !seen.skipped;
}

}  // namespace

GateResult layouts(Session& session) {
  bool strided = false;
  for (const Layout layout : {Layout::Transposed, Layout::Padded})
    strided |= try_layout(session, layout, Layout::Contiguous);
  for (const Layout layout : {Layout::Transposed, Layout::Padded, Layout::Broadcast}) {
    if (session.backward) try_layout(session, Layout::Contiguous, layout);
  }
  if (strided) return passed("transposed and padded inputs, and each output's shape, dtype and device");
  if (session.submission().domain.python) return passed("each output's shape, dtype and device");
  return not_run("the domain has one layout");
}

}  // namespace warpsmith::gates
