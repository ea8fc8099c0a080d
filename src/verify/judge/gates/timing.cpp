#include "runtime/device/subprocess.h"
#include "verify/judge/gates.h"

namespace warpsmith::gates {

GateResult timing(Session& session) {
  if (!session.device().is_timed()) return not_run("times come only from a GPU");
  if (!session.options().timed) return not_run("no time was asked for");
  const Trial trial = session.trial(session.space().example());
  const std::optional<Arena> arena = session.prepare(trial, {});
  Instance instance = *session.space().instance(trial.shapes);
  instance.precision = session.precision(instance);
  instance.reads_everything = instance.reads_everything && !session.verdict().degenerate;

  Timing result;
  try {
    result = time_candidate(*arena, instance, *session.submission().code, session.options().baselines,
                            session.next_seed(), session.options().sustained_seconds);
  } catch (const ProcessFailure& failure) {
    result.refusal = fmt::format("while it was timed, its process {}", failure.what());
  } catch (const KernelFault& fault) {
    result.refusal = fmt::format("while it was timed, {}", fault.what());
  } catch (const InputError& error) {
    throw GateFailure{.detail = fmt::format("while it was timed, {}", error.what()),
                      .diagnosis = {.symptoms = diagnosis_of(error).symptoms}};
  }
  if (!result.refusal.empty()) throw GateFailure{.detail = result.refusal};
  for (const std::string& note : result.notes) session.warn(note);
  session.verdict().timing = to_json_text(result);
  return passed(fmt::format("{} samples on fresh inputs, with timed outputs checked", result.samples));
}

}  // namespace warpsmith::gates
