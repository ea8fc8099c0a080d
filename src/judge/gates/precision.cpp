#include "judge/gates.h"

namespace warpsmith::gates {
namespace {

constexpr size_t kMostImpulseTrials = 6;

/// Each axis of each float argument, and its last few as one, where a term could be lost among the others.
void try_impulses(Session& session, const ShapeSpace::Point& point, double relative) {
  const Signature& signature = session.instance_at(point).signature;
  std::vector<Line> lines = lines_of(signature, true);
  std::erase_if(lines, [&](const Line& line) {
    return !is_float(signature.inputs[line.input].dtype) || 8 * relative * static_cast<double>(line.length) < 1;
  });
  lines.resize(std::min(lines.size(), kMostImpulseTrials));
  for (const Line& line : lines) session.require(session.trial(point, Pattern::Impulses, line));
}

}  // namespace

/// What an allowance for rounding could hide: an approximation, or a dropped term.
GateResult precision(Session& session) {
  const Instance& instance = session.working_instance();
  std::string tried = "each element within its own terms";
  for (const Pattern pattern : {Pattern::Signed, Pattern::Wide}) {
    Trial trial = session.trial(session.working(), pattern);
    trial.own_terms = true;
    session.require(trial);
  }
  if (instance.precision.exact_products && draws_every_float(instance.signature)) {
    session.require(session.trial(session.working(), Pattern::Short));
    tried += "; float32's tolerance on inputs that TF32 holds exactly";
  }
  double relative = 0;
  for (const TensorSpec& spec : instance.signature.outputs)
    relative =
        std::max(relative, relative_tolerance(is_float(spec.dtype) ? spec.dtype : DType::F32, instance.precision));
  const ShapeSpace::Point point = session.with_long_rows();
  if (8 * relative * static_cast<double>(session.instance_at(point).precision.reduction_length) >= 1) {
    try_impulses(session, point, relative);
    tried += "; impulses at the ends of axes and the edges of tiles";
  }
  return session.passed(tried);
}

}  // namespace warpsmith::gates
