#include "verify/judge/gates.h"

namespace warpsmith::gates {
namespace {

constexpr int kMostInputsMarked = 3;

/// Flushing to zero is a failure, except for a kernel that has no digits to lose there, or whose atomics, compiler
/// or device flush.
void try_subnormals(Session& session, int input) {
  Trial trial = session.trial(session.working(), Pattern::Subnormal);
  trial.focus = input;
  const Observation seen = session.run(trial, {});
  if (!seen.failed()) return;
  const CallReport& report = session.first_report;
  const bool must_flush = report.built_to_flush || !session.device().target().features().keeps_subnormals;
  const bool tolerated = !session.precise_near_zero || report.uses_atomics
                             ? seen.comparison.only_underflow
                             : must_flush && seen.comparison.only_float32_underflow;
  if (!tolerated || seen.diagnosis.code != Failure::Values) session.reject(trial, seen);
  session.warn("it loses subnormal results");
}

/// Tiles that are wholly masked come before the first that counts.
void try_left_masks(Session& session) {
  constexpr size_t kMostLines = 2;
  const Signature& signature = session.working_instance().signature;
  std::vector<Line> lines = session.lines(false);
  std::erase_if(lines, [&](const Line& line) { return !takes_patterns(signature, line.input); });
  lines.resize(std::min(lines.size(), kMostLines));
  for (const Line& line : lines) session.require(session.trial(Pattern::Leading, line));
}

}  // namespace

GateResult specials(Session& session) {
  if (session.is_supplied()) return needs_patterns();
  const Signature& signature = session.working_instance().signature;
  const size_t gradient = session.problem().example.size();
  int marked = 0;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    if (!takes_patterns(signature, i) || signature.rules[i].weight || (marked >= kMostInputsMarked && i != gradient))
      continue;
    for (const Pattern pattern : {Pattern::Nan, Pattern::Infinite, Pattern::Masked}) {
      if (pattern == Pattern::Masked && marked > 0) continue;
      Trial trial = session.trial(session.working(), pattern);
      trial.focus = static_cast<int>(i);
      session.require(trial);
    }
    if (marked++ == 0 && !session.backward) try_subnormals(session, static_cast<int>(i));
  }
  if (marked == 0) return not_run("no input can hold NaN or infinity");
  try_left_masks(session);
  return session.passed("NaN, infinities, masked rows and leading masked tiles; subnormals");
}

}  // namespace warpsmith::gates
