// Minimising a counterexample.
#include "verify/judge/session.h"

namespace warpsmith {
namespace {

constexpr int kMostAttemptsToMinimise = 24;

class Minimiser {
 public:
  Minimiser(Session& session, Trial trial, Observation observation)
      : session_(session), trial_(std::move(trial)), observation_(std::move(observation)) {}

  std::pair<Trial, Observation> run() {
    ShapeSpace& space = session_.space();
    const size_t groups = space.example().size();
    if (groups > 0 && space.cost(space.point(trial_.shapes)) > session_.budgets().extended) {
      try_point(space.within(space.point(trial_.shapes), session_.budgets().working));
    }
    for (size_t g = 0; g < groups; ++g) {
      if (!try_size(g, 1)) try_size(g, 2);
    }
    for (size_t g = 0; g < groups; ++g) {
      while (try_size(g, space.point(trial_.shapes)[g] / 2)) {
      }
    }
    // What is left of the pattern and the layout is needed for the failure.
    std::string only;
    Trial plain = trial_;
    plain.pattern = Pattern::Signed;
    plain.focus = -1;
    attempts_ = 0;
    if (trial_.pattern != Pattern::Signed && !try_trial(plain)) only = ". Signed inputs of this shape pass";
    plain = trial_;
    plain.layout = Trial::Layout::Contiguous;
    if (trial_.layout != Trial::Layout::Contiguous && !try_trial(plain))
      only = ". Contiguous inputs of this shape pass";
    plain = trial_;
    plain.calls = 1;
    if (trial_.calls > 1 && !try_trial(plain)) only = ". The first call passes";
    if (last_passed_) observation_.detail += only;
    return {trial_, observation_};
  }

 private:
  bool try_trial(const Trial& other) {
    last_passed_ = false;
    if (++attempts_ > kMostAttemptsToMinimise) return false;
    try {
      Observation seen = session_.run(other, {});
      last_passed_ = !seen.failed() && !seen.skipped;
      if (seen.diagnosis.code != observation_.diagnosis.code) return false;
      trial_ = other;
      observation_ = std::move(seen);
      return true;
    } catch (const Undecided&) {
      attempts_ = kMostAttemptsToMinimise;
      return false;
    }
  }

  bool try_point(const ShapeSpace::Point& point) {
    Trial other = trial_;
    other.shapes = session_.space().shapes(point);
    return other.shapes != trial_.shapes && try_trial(other);
  }

  bool try_size(size_t group, int64_t size) {
    const ShapeSpace::Point now = session_.space().point(trial_.shapes);
    if (size < 1 || size >= now[group] || attempts_ >= kMostAttemptsToMinimise) return false;
    const auto point = session_.space().resized(now, group, size);
    return point && (*point)[group] < now[group] && try_point(*point);
  }

  Session& session_;
  Trial trial_;
  Observation observation_;
  int attempts_ = 0;
  bool last_passed_ = false;
};

}  // namespace

std::pair<Trial, Observation> minimise(Session& session, Trial trial, Observation observation) {
  // On a GPU an illegal access ends the candidate's process as a crash does, and each new one costs a second.
  const bool survived = session.device().simulated() || !observation.output_checksums.empty();
  const bool repeatable =
      observation.diagnosis.code == Failure::Values || observation.diagnosis.code == Failure::Hazard;
  if (session.quick() || !trial.whole.empty() || !survived || !repeatable)
    return {std::move(trial), std::move(observation)};
  return Minimiser(session, std::move(trial), std::move(observation)).run();
}

}  // namespace warpsmith
