#include "verify/judge/gates.h"

namespace warpsmith::gates {
namespace {

constexpr size_t kMostImpulseTrials = 6;

/// Each axis of each float argument, and its last few as one, where a term could be lost among the others. Whether
/// there is any.
bool try_impulses(Session& session) {
  size_t tried = 0;
  for (const Line& line : session.lines(true)) {
    const Instance& instance = session.instance_at(session.with_long(line));
    const TensorSpec& input = instance.signature.inputs[line.input];
    double relative = 0;
    for (const TensorSpec& spec : instance.signature.outputs)
      relative =
          std::max(relative, relative_tolerance(is_float(spec.dtype) ? spec.dtype : DType::F32, instance.precision));
    const int64_t length = product({input.shape.end() + line.axes.first, input.shape.end() + line.axes.last + 1});
    const int64_t terms = std::min(length, instance.precision.reduction_length);
    if (!is_float(input.dtype) || 8 * relative * static_cast<double>(terms) < 1) continue;
    session.require(session.trial(Pattern::Impulses, line));
    if (++tried == kMostImpulseTrials) break;
  }
  return tried > 0;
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
  if (instance.precision.exact_gemms && draws_every_float(instance.signature)) {
    session.require(session.trial(session.working(), Pattern::Short));
    tried += "; float32's tolerance on inputs that TF32 holds exactly";
  }
  if (try_impulses(session)) tried += "; impulses at the ends of axes and the edges of tiles";
  return session.passed(tried);
}

}  // namespace warpsmith::gates
