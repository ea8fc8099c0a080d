#include <algorithm>

#include "verify/judge/gates.h"

namespace warpsmith::gates {
namespace {

constexpr const char* kOwnDraws = "inputs that the problem drew";
constexpr int kMoreOwnDraws = 3;

/// The first trial of all must say something.
Observation require_to_run(Session& session, const Trial& trial, const Session::RunOptions& how) {
  Observation observation = session.require(trial, how);
  if (observation.skipped) throw Undecided(*observation.skipped);
  if (observation.report.unconfined)
    session.warn("the candidate was not confined, so it could reach your files and the network");
  return observation;
}

/// The judge makes a trial's inputs more than once, and a draw that never changes would let a kernel know the answer.
void check_draws(Session& session) {
  const Trial trial = session.trial(session.working());
  const std::optional<Arena> arena = session.prepare(trial, {});
  if (!arena) return;
  const auto drawn = [&](uint64_t seed) {
    fill_supplied_inputs(*arena, seed);
    std::vector<uint64_t> sums;
    for (size_t i = 0; i < arena->inputs().size(); ++i)
      sums.push_back(checksum(session.device(), arena->inputs()[i], arena->signature().inputs[i]));
    return sums;
  };
  constexpr int kMostSeeds = 8;  // a tiny problem may have few inputs to draw from
  const uint64_t seed = session.next_seed();
  const std::vector<uint64_t> first = drawn(seed);
  if (drawn(seed) != first) throw Undecided("the problem's draw_inputs gives different inputs for one seed");
  for (int n = 0; n < kMostSeeds; ++n) {
    if (drawn(session.next_seed()) != first) return;
  }
  throw Undecided("the problem's draw_inputs gives the same inputs for every seed");
}

/// Outputs that are right for one input should be wrong for another.
void warn_if_degenerate(Session& session) {
  Trial trial = session.trial(session.working(), session.problem().example_pattern);
  const std::optional<Arena> arena = session.prepare(trial, {});
  const Instance& instance = *session.space().instance(trial.shapes);
  const std::vector<InputRule>& rules = instance.signature.rules;
  const auto is_kept = [](const InputRule& rule) { return rule.data != nullptr; };
  if (!rules.empty() && std::ranges::all_of(rules, is_kept)) return;  // there is no other input to try
  try {
    session.submission().code->call(*arena, false);
    trial.seed = session.next_seed();
    fill_inputs(*arena, trial);
    const CompareOptions how = {.precision = instance.precision, .with_loose = true, .only_loose = true};
    if (compare(*arena, instance.reference(arena->signature().inputs), how).loose) {
      session.verdict().degenerate = true;
      session.warn("the problem is degenerate: on inputs like its own, the output hardly depends on the input");
    }
  } catch (const Error&) {
    // The trials that follow meet the same error, and know what to make of it.
  }
}

}  // namespace

GateResult values(Session& session) {
  ShapeSpace& space = session.space();
  const Budgets& budgets = session.budgets();
  if (session.is_supplied() && !session.backward) check_draws(session);
  if (session.quick()) {
    const Trial trial = session.trial(session.fits_own_size() ? space.example() : session.working());
    session.first_report = require_to_run(session, trial, {.watch_closely = true}).report;
    return session.passed(session.is_supplied() ? kOwnDraws : "signed inputs");
  }

  const ShapeSpace::Point largest =
      session.fits_own_size() ? space.example() : space.within(space.example(), budgets.extended);
  const Trial usual = session.trial(largest, session.problem().example_pattern);
  if (session.backward) {
    session.require(usual, {.watch_closely = true});
  } else {
    session.first_report = require_to_run(session, usual, {.watch_closely = true, .with_loose = true}).report;
  }
  // A problem of several GiB gets that one check at its own size.
  constexpr int64_t kRepeatableBytes = int64_t{1} << 30;
  if (largest != session.working() && space.instance(usual.shapes)->work.bytes <= kRepeatableBytes) {
    session.require(session.trial(largest));
  }
  const Observation plain = session.require(session.trial(session.working()));
  // Were the reference to refuse the working shapes, every later gate would pass unseen.
  if (plain.skipped) require_to_run(session, session.trial(session.working(), usual.pattern), {});
  if (plain.comparison.blunt) session.warn("the reference's own error is as large as its output, so values say little");
  if (session.is_supplied()) {
    for (int n = 0; n < kMoreOwnDraws; ++n) require_to_run(session, session.trial(session.working()), {});
    if (!session.backward) warn_if_degenerate(session);
    return session.passed(kOwnDraws);
  }
  for (const Pattern pattern :
       {Pattern::Negative, Pattern::Large, Pattern::Tiny, Pattern::Offset, Pattern::Sparse, Pattern::Tied}) {
    const Observation seen = session.require(session.trial(session.working(), pattern));
    if (pattern == Pattern::Tiny) session.precise_near_zero = !seen.comparison.used_slack;
  }
  if (!session.backward) warn_if_degenerate(session);
  return session.passed("positive, signed, negative, large, tiny, offset, sparse and tied inputs");
}

}  // namespace warpsmith::gates
