#include <algorithm>

#include "verify/judge/gates.h"
#include "verify/judge/local_candidate.h"

namespace warpsmith::gates {
namespace {

/// PyTorch's operators whose kernels may add floats in any order, by parts of their names.
constexpr std::array<std::string_view, 14> kUnordered = {
    "index_add", "index_put", "index_reduce", "index_copy", "scatter",     "put_",          "bincount",
    "histc",     "cumsum",    "nll_loss2d",   "_backward",  "convolution", "embedding_bag", "ctc_loss"};

/// What was seen to run that can make two results differ; empty if nothing was.
std::string cause_in(const CallReport& report) {
  if (report.instructions_ran ? has_atomics(report.instructions) : report.uses_atomics) return "it uses atomics";
  for (const CallReport::Kernel& kernel : report.kernels) {
    const auto names = [&](std::string_view part) { return kernel.launched_by.find(part) != std::string::npos; };
    if (std::ranges::any_of(kUnordered, names)) return fmt::format("PyTorch's {} may use atomics", kernel.launched_by);
    if (!kernel.own && kernel.launched_by.empty() && !kernel.name.starts_with("Mem"))
      return fmt::format("the library's kernel {} may use atomics", kernel.name);
  }
  return "";
}

}  // namespace

GateResult determinism(Session& session) {
  constexpr int kRuns = 3;
  ShapeSpace& space = session.space();
  // A race needs many blocks to show on a GPU; the simulator finds it at any size.
  const bool large = !session.device().simulated();
  const Trial trial =
      session.trial(large ? space.within(space.example(), session.budgets().extended) : session.working());
  const Observation first = session.require(trial);
  for (int run = 1; run < kRuns && !first.skipped; ++run) {
    const Observation again = session.require(trial, {.compare_values = false});
    if (again.output_checksums == first.output_checksums) continue;

    const std::string cause = cause_in(session.require(trial, {.watch_closely = true}).report);
    if (cause.empty()) {
      throw GateFailure{
          .detail = fmt::format("two calls with the same {} gave different bytes, and no atomics were seen to run",
                                describe(trial, session.working_instance().signature)),
          .counterexample = to_json_text(trial, first.inputs_digest),
          .diagnosis = {Failure::Hazard}};
    }
    session.warn("its results differ from call to call, within the tolerance");
    return session.passed("waived, since " + cause);
  }
  if (session.device().simulated() && session.first_report.uses_atomics) {
    session.warn("it uses atomics, so on a GPU its results may differ from call to call");
  }
  return session.passed("the same bytes from the same inputs");
}

}  // namespace warpsmith::gates
