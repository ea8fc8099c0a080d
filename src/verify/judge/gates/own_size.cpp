#include "ir/support/error.h"
#include "verify/judge/gates.h"

namespace warpsmith::gates {

/// Without a GPU, the values gate may have had to make the problem smaller.
GateResult own_size(Session& session) {
  ShapeSpace& space = session.space();
  if (session.fits_own_size()) return not_run("the values gate ran the problem's own shapes");
  if (session.options().reduced_shapes) {
    session.warn("the problem's own shapes are too large to run without a GPU, and were not checked");
    session.verdict().domain += ", at shapes smaller than the problem's";
    return not_run("a verdict on reduced shapes was asked for");
  }
  std::string obstacle = session.submission().domain.python ? "only the blocks of a .cu or .ptx file can be sampled"
                                                            : "its outputs can't be computed a few rows at a time";
  if (const std::optional<Trial> trial = session.sampled_trial(space.example())) {
    const Observation seen = session.require(*trial, {.patient = true});
    if (!seen.skipped) {
      const std::string ran =
          fmt::format("{} of its {} blocks", seen.report.sample->blocks_run, seen.report.sample->blocks);
      session.verdict().simulated += fmt::format("; at its own shapes, {}", ran);
      return session.passed(fmt::format("launch limits, and {}, with the first and the last outputs", ran));
    }
    obstacle = *seen.skipped;
  }
  fail<Undecided>(
      "no fault was found at smaller shapes, but the problem's own are too large to run without a GPU, and {}. Use a "
      "GPU, or `--shapes reduced` for a verdict on the smaller shapes",
      obstacle);
}

}  // namespace warpsmith::gates
