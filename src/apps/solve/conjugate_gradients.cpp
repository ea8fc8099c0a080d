#include "apps/solve/conjugate_gradients.h"

#include "apps/solve/normal_equations.h"

namespace warpsmith::solve {
namespace {

Shape vector_shape(const Model& model, int set) { return {model.sets[set].count, model.sets[set].freedom}; }

Value vector_of(Sketch& s, const Model& model, const std::string& stem, int set) {
  return s.read(named(stem, set), vector_shape(model, set));
}

Value by_block_jacobi(Sketch& s, const Model& model, int set) {
  const int freedom = model.sets[set].freedom;
  const Shape shape = vector_shape(model, set);
  const std::vector<Index> at = coordinates(shape);
  const Value inverse = s.read(named("inverse", set), {shape[0], freedom, freedom});
  Value sum;
  for (int k = 0; k < freedom; ++k)
    sum = sum + inverse.view(shape, {at[0], k, at[1]}) * vector_of(s, model, "residual", set).view(shape, {at[0], k});
  return sum;
}

/// "energy" is the product of the residual and its preconditioned form.
void choose_direction(Sketch& s, const Model& model) {
  std::map<int, Value> preconditioned;
  Value energy;
  for (const int set : model.reduced) {
    preconditioned[set] =
        model.factorizes ? vector_of(s, model, "preconditioned", set) : by_block_jacobi(s, model, set);
    energy = energy + total(preconditioned[set] * vector_of(s, model, "residual", set));
  }
  const Value kept = (energy / s.scalar("last_energy")).to(s.dtype);
  for (const int set : model.reduced) {
    const Value direction = vector_of(s, model, "direction", set);
    s.update(direction, preconditioned[set] + kept * direction);
  }
  s.write("energy", energy);
}

void find_curvature(Sketch& s, const Model& model) {
  Value curvature;
  for (const int set : model.reduced) {
    const Value direction = vector_of(s, model, "direction", set);
    const Value product = sum_of_segments(s, model, set, "parts", model.sets[set].freedom) +
                          s.state(State::Damping).to(s.dtype) * vector_of(s, model, "scale", set) * direction;
    s.write(named("product", set), product);
    curvature = curvature + total(product * direction);
  }
  s.write("curvature", curvature);
}

void advance(Sketch& s, const Model& model) {
  const Value curvature = s.scalar("curvature");
  // With no curvature, the residual is 0 or lost in rounding. NaN goes on, so that the solve ends with its cause.
  const Value length = where(curvature <= 0.0, 0.0, s.scalar("energy") / curvature);
  for (const int set : model.reduced) {
    const Value step = vector_of(s, model, "step", set);
    const Value residual = vector_of(s, model, "residual", set);
    s.update(step, step + length.to(s.dtype) * vector_of(s, model, "direction", set));
    s.update(residual, residual - length.to(s.dtype) * vector_of(s, model, "product", set));
  }
  const Value gained = length * s.scalar("energy");
  const Value gain = s.scalar("gain") + gained;
  const Value steps = s.scalar("steps") + 1.0;
  s.update(s.scalar("gain"), gain);
  s.update(s.scalar("steps"), steps);
  s.write("last_energy", s.scalar("energy"));
  s.write("unsolved", (s.state(State::Forcing) * gain < steps * gained) & (steps < s.state(State::MostLinearSteps)));
}

}  // namespace

void start_conjugate_gradients(Sequence& sequence, const Model& model) {
  sequence.call("start_linear_solve", [&](Sketch& s) {
    for (const int set : model.reduced) {
      for (const char* stem : {"step", "direction"}) s.write(named(stem, set), {}, vector_shape(model, set));
    }
    s.write("last_energy", s.number(1));
    s.write("gain", s.number(0));
    s.write("steps", s.number(0));
    s.write("unsolved", 0.0 < s.state(State::MostLinearSteps));
  });
}

void conjugate_gradient_step(Sequence& sequence, const Model& model, const SparseCholesky* factor) {
  if (factor != nullptr) factor->apply(sequence);
  sequence.call("choose_direction", [&](Sketch& s) { choose_direction(s, model); });
  multiply(sequence, model);
  sequence.call("find_curvature", [&](Sketch& s) { find_curvature(s, model); });
  sequence.call("advance", [&](Sketch& s) { advance(s, model); });
}

}  // namespace warpsmith::solve
