#include "apps/solve/levenberg_marquardt.h"

#include <cmath>

#include "apps/solve/conjugate_gradients.h"
#include "apps/solve/normal_equations.h"

namespace warpsmith::solve {
namespace {

constexpr double kLeastQuality = 1e-3;  // the share of the predicted fall that a step must bring
constexpr double kProbingRelief = 30;
constexpr double kHeavyDamping = 1e3;
constexpr double kMostDamping = 1e16;
constexpr double kRoundingUlps = 8;

/// The first reason that holds.
Value first_of(Sketch& s, const std::vector<std::pair<Value, Stop>>& reasons) {
  Value stop = s.number(static_cast<double>(Stop::Running));
  for (auto each = reasons.rbegin(); each != reasons.rend(); ++each)
    stop = where(each->first, static_cast<double>(each->second), stop);
  return stop;
}

void set_stop(Sketch& s, const Value& stop, const Value& iteration) {
  s.update(s.state(State::Stop), stop);
  s.write("running", equals(stop, static_cast<double>(Stop::Running)) & (iteration < s.state(State::Until)));
}

void begin(Sketch& s) {
  const Value cost = s.scalar("trial_cost");
  const Value iteration = s.state(State::Iteration);
  s.update(s.state(State::Cost), cost);
  s.update(s.state(State::InitialCost), where(equals(iteration, 0.0), cost, s.state(State::InitialCost)));
  set_stop(s, first_of(s, {{map(Op::Not, is_finite(cost)), Stop::NotFinite}, {equals(cost, 0.0), Stop::ZeroCost}}),
           iteration);
}

/// Nielsen's rule for the damping. A small gain ends the solve only if less damping can't gain more, since damping
/// hides every direction whose curvature is far below it.
void decide(Sketch& s) {
  const double rounding = kRoundingUlps * epsilon_of(s.dtype);  // which is the least damping too
  const Value cost = s.state(State::Cost), damping = s.state(State::Damping), growth = s.state(State::Growth);
  const Value held_back = damping * s.scalar("damped_square") * 0.5;
  const Value predicted = (s.scalar("gain") + s.scalar("eliminated_gain")) * 0.5 + held_back;
  const Value fall = cost - s.scalar("trial_cost");
  const Value accepted = (0.0 < predicted) & (predicted * kLeastQuality < fall);
  const Value next_cost = where(accepted, s.scalar("trial_cost"), cost);
  const Value iteration = s.state(State::Iteration) + 1.0;

  const Value negligible = s.state(State::Tolerance) * cost;
  const Value by_gradient = predicted * (damping + 1.0);
  const Value is_small = by_gradient <= negligible;
  const Value hides_nothing = predicted + held_back * (damping / rounding - 1.0) <= negligible;
  const Value has_failed = s.state(State::HasFailed);  // a step that promised more, since the last real gain
  const Value quality = fall / predicted * 2.0 - 1.0;
  const Value relief = map(Op::Maximum, 1.0 - quality * quality * quality, 1.0 / s.state(State::MostRelief));
  const Value change = where(is_small, 1 / kProbingRelief, where(accepted, relief, growth));
  s.write("accepted", accepted);
  s.update(cost, next_cost);
  s.update(damping, map(Op::Maximum, damping * change, rounding));
  s.update(growth, where(accepted | is_small, 2.0, growth * 2.0));
  s.update(has_failed, where(is_small, has_failed, map(Op::Not, accepted).to(DType::F64)));
  s.update(s.state(State::Iteration), iteration);
  s.update(s.state(State::LinearSteps), s.state(State::LinearSteps) + s.scalar("steps"));

  const Value is_rounding = by_gradient <= (s.scalar("value_square") * rounding + cost) * rounding;
  const Value least_cost = map(Op::Minimum, s.state(State::InitialCost) * (rounding * rounding), 1.0);
  const Value stop = first_of(s, {{map(Op::Not, is_finite(predicted)), Stop::NotFinite},
                                  {next_cost <= least_cost * (rounding * rounding), Stop::ZeroCost},
                                  {is_small & (hides_nothing | (0.0 < has_failed)), Stop::SmallGain},
                                  {map(Op::Not, accepted) & (kHeavyDamping < damping) & is_rounding, Stop::Rounding},
                                  {kMostDamping < damping, Stop::Stalled}});
  set_stop(s, stop, iteration);
}

void accept(Sketch& s, const Model& model) {
  for (int set = 0; set < std::ssize(model.sets); ++set) {
    const Shape shape = {model.sets[set].count, model.sets[set].storage};
    const Value values = s.read(named("values", set), shape);
    s.update(values, where(s.read("accepted", DType::Bool, {}), s.read(named("trial", set), shape), values));
  }
  const Shape iterations = {Index::variable("iterations", {1, kMostIterations})};
  const Value history = s.read("history", DType::F64, iterations);
  const Value number(s.graph, s.graph.iota(DType::F64, iterations, coordinates(iterations)[0] + 1));
  s.update(history, where(equals(number, s.state(State::Iteration)), s.state(State::Cost), history));
}

}  // namespace

void levenberg_marquardt(Sequence& sequence, const Model& model, const SparseCholesky* factor) {
  evaluate_cost(sequence, model, "values");
  sequence.call("begin", begin);
  sequence.repeat("running", [&] {
    linearize(sequence, model);
    if (factor != nullptr) factor->factorize(sequence);
    start_conjugate_gradients(sequence, model);
    sequence.repeat("unsolved", [&] { conjugate_gradient_step(sequence, model, factor); });
    take_step(sequence, model);
    evaluate_cost(sequence, model, "trial");
    sequence.call("decide", decide);
    sequence.call("accept", [&](Sketch& s) { accept(s, model); });
  });
}

}  // namespace warpsmith::solve
