#include "apps/solve/normal_equations.h"

#include <cmath>

#include "apps/solve/manifolds.h"

namespace warpsmith::solve {
namespace {

SmallMatrix squares_of(const SmallMatrix& matrix) {
  return matrix.each([](const Value& each) { return each * each; });
}

/// The size of a set's values along each direction of a step, squared.
SmallMatrix square_sizes(Sketch& s, const Model& model, int set) {
  const auto& [manifold, storage, freedom, count] = model.sets[set];
  return squares_of(magnitudes(manifold, s.rows(named("values", set), count, storage)));
}

/// Marquardt's scaling. A direction on which the residuals hardly depend gets a floor, unless that is only because its
/// values are large.
SmallMatrix damping_scale(Sketch& s, const Model& model, int set, const SmallMatrix& diagonal) {
  const SmallMatrix sizes = square_sizes(s, model, set);
  const double least = smallest_normal(s.dtype) / epsilon_of(s.dtype);
  Value trace = s.number(0, s.dtype);
  for (const Value& element : diagonal.elements) trace = trace + element;
  const Value relative = dot(diagonal, sizes) + s.number(0, s.dtype);
  return {diagonal.rows, 1, [&](int i, int) {
            return diagonal(i) + where(relative < trace * sizes(i), relative / sizes(i), trace) * 1e-14 + least;
          }};
}

Value damping_of(Sketch& s) { return s.state(State::Damping).to(s.dtype); }

std::string in_mode(const Model& model, const std::string& stage) {
  return model.stores_jacobians ? stage : stage + "_recomputing";
}

/// An eliminated variable's damped block is the inverse of "root"' "root". Its "shift" is that inverse times its
/// gradient.
void linearize_eliminated(Sketch& s, const Model& model) {
  const int set = model.eliminated;
  const auto& [manifold, storage, freedom, count] = model.sets[set];
  SmallMatrix block, gradient;
  for (const Model::View& view : model.views) {
    if (view.set != set) continue;
    const ViewSketch factors(s, model, view);
    const Linearized own = factors.linearized();
    const SmallMatrix& jacobian = own.jacobians[view.slot];
    factors.store_jacobian(own);
    block = block + factors.rows().sum((jacobian.transposed() * jacobian).packed());
    gradient = gradient + factors.rows().sum(jacobian.transposed() * own.residual);
  }
  block = block.unpacked(0, freedom);
  const SmallMatrix scale = damping_scale(s, model, set, block.diagonal());
  const SmallMatrix damped = block.plus_diagonal(damping_of(s) * scale);
  const SmallMatrix root = unless_fixed(s, model, set, inverse_cholesky(damped, damped.diagonal()));
  const SmallMatrix whitened = root * gradient;
  s.write_rows(named("root", set), root.packed(), count);
  s.write_rows(named("shift", set), root.transposed() * whitened, count);
  s.write_rows(named("scale", set), scale, count);
  s.write("gains", dot(whitened, whitened), {count});
}

/// A segment's "sums" are its parts of the gradient, of the diagonal of J'J, and of the Schur complement's block.
void linearize_reduced(Sketch& s, const Model& model) {
  for (const Model::View& view : model.views) {
    if (view.set == model.eliminated) continue;
    const Model::Kind& kind = model.kinds[view.kind];
    const ViewSketch factors(s, model, view);
    const Linearized own = factors.linearized();
    const SmallMatrix& jacobian = own.jacobians[view.slot];
    factors.store_jacobian(own);
    SmallMatrix residual = own.residual;
    SmallMatrix projected = jacobian;
    if (model.eliminates_in(kind)) {
      const int freedom = model.sets[model.eliminated].freedom;
      const SmallMatrix& other = own.jacobians[kind.base];
      const SmallMatrix basis =
          other * factors.of_slot(kind.base, "root", triangle(freedom)).unpacked(0, freedom).transposed();
      residual = residual - other * factors.of_slot(kind.base, "shift", freedom);
      projected = jacobian - basis * basis.transposed() * jacobian;
    }
    const SmallMatrix turned = jacobian.transposed();
    const SmallMatrix terms =
        stacked({turned * residual, (turned * jacobian).diagonal(), (turned * projected).packed()});
    s.write_rows(view.name("sums"), factors.rows().sum(terms), view.rows);
  }
}

void damp_reduced(Sketch& s, const Model& model) {
  for (const int set : model.reduced) {
    const auto& [manifold, storage, freedom, count] = model.sets[set];
    const SmallMatrix sums = components_of(sum_of_segments(s, model, set, "sums", 2 * freedom + triangle(freedom)));
    const SmallMatrix scale = damping_scale(s, model, set, sums.part(freedom, freedom));
    const SmallMatrix block = sums.unpacked(2 * freedom, freedom).plus_diagonal(damping_of(s) * scale);
    s.write_rows(named("scale", set), scale, count);
    s.write_rows(named("residual", set), s.number(-1, s.dtype) * unless_fixed(s, model, set, sums.part(0, freedom)),
                 count);
    if (model.factorizes) {
      s.write_rows(named("block", set), block.packed(), count);
    } else {
      const SmallMatrix root = inverse_cholesky(block, scale);
      s.write_rows(named("inverse", set), unless_fixed(s, model, set, (root.transposed() * root).mirrored()), count);
    }
  }
}

bool has_other_slots(const Model& model) { return model.views.size() > model.kinds.size(); }

/// Each slot's part of J times the direction is made in that slot's order, so that only its few numbers are gathered.
void multiply_slots(Sketch& s, const Model& model) {
  for (const Model::View& view : model.views) {
    if (model.is_base(view)) continue;
    const ViewSketch factors(s, model, view);
    const SmallMatrix direction = factors.of_slot(view.slot, "direction", model.sets[view.set].freedom);
    s.write_rows(view.name("change"), factors.jacobian() * direction, model.kinds[view.kind].count);
  }
}

/// The sum of those parts, less what the eliminated variables' "response" cancels, is each kind's "change".
void join_slots(Sketch& s, const Model& model) {
  std::map<int, SmallMatrix> changes;
  SmallMatrix pull;
  for (const Model::View& view : model.views) {
    const Model::Kind& kind = model.kinds[view.kind];
    if (!model.is_base(view) || (view.set == model.eliminated && kind.sets.size() == 1)) continue;
    const ViewSketch factors(s, model, view);
    SmallMatrix change;
    for (int slot = 0; slot < std::ssize(kind.sets); ++slot) {
      if (slot != view.slot)
        change = change + factors.of_view(slot, named("change", view.kind, slot), kind.factor.residuals());
    }
    if (view.set != model.eliminated)
      change = change + factors.jacobian() * factors.of_slot(view.slot, "direction", model.sets[view.set].freedom);
    const SmallMatrix sums = factors.rows().sum(factors.jacobian().transposed() * change);
    view.set == model.eliminated ? void(pull = pull + sums) : s.write_rows(view.name("parts"), sums, view.rows);
    if (kind.sets.size() > 1) changes[view.kind] = change;
  }
  SmallMatrix response;
  if (model.eliminated >= 0) {
    const auto& [manifold, storage, freedom, count] = model.sets[model.eliminated];
    const SmallMatrix root = s.rows(named("root", model.eliminated), count, triangle(freedom)).unpacked(0, freedom);
    response = root.transposed() * (root * pull);
    s.write_rows("response", response, count);
  }
  for (auto& [number, change] : changes) {
    const Model::Kind& kind = model.kinds[number];
    const ViewSketch factors(s, model, model.view_of(number, kind.base));
    if (model.eliminates_in(kind)) change = change - factors.jacobian() * factors.rows().repeat(response);
    s.write_rows(named("change", number), change, kind.count);
  }
}

void multiply_transposed(Sketch& s, const Model& model) {
  for (const Model::View& view : model.views) {
    if (model.is_base(view)) continue;
    const Model::Kind& kind = model.kinds[view.kind];
    const ViewSketch factors(s, model, view);
    const SmallMatrix change = factors.of_view(kind.base, named("change", view.kind), kind.factor.residuals());
    s.write_rows(view.name("parts"), factors.rows().sum(factors.jacobian().transposed() * change), view.rows);
  }
}

void find_changes(Sequence& sequence, const Model& model, const Binding& binding) {
  if (has_other_slots(model))
    sequence.call(
        in_mode(model, "multiply_slots"), [&](Sketch& s) { multiply_slots(s, model); }, binding);
  sequence.call(
      in_mode(model, "join_slots"), [&](Sketch& s) { join_slots(s, model); }, binding);
}

/// Gives each set's tensor of one stem for that of another.
Binding renaming(const Model& model, const std::string& from, const std::string& to) {
  Binding binding;
  for (int set = 0; set < std::ssize(model.sets); ++set) binding.tensors[named(from, set)] = {named(to, set)};
  return binding;
}

void retract_all(Sketch& s, const Model& model) {
  Value damped_square, value_square;
  for (int set = 0; set < std::ssize(model.sets); ++set) {
    const auto& [manifold, storage, freedom, count] = model.sets[set];
    const SmallMatrix step =
        set == model.eliminated
            ? s.number(-1, s.dtype) * (s.rows(named("shift", set), count, freedom) + s.rows("response", count, freedom))
            : s.rows(named("step", set), count, freedom);
    const SmallMatrix point = s.rows(named("values", set), count, storage);
    const SmallMatrix moved = retract(manifold, point, step);
    const Value fixed = is_fixed(s, model, set);
    s.write_rows(named("trial", set), {storage, 1, [&](int i, int) { return where(fixed, point(i), moved(i)); }},
                 count);
    const SmallMatrix scale = s.rows(named("scale", set), count, freedom);
    damped_square = damped_square + total(dot(squares_of(step), scale));
    value_square = value_square + total(where(fixed, 0, dot(square_sizes(s, model, set), scale)));
  }
  s.write("damped_square", damped_square);
  s.write("value_square", value_square);
  s.write("eliminated_gain",
          model.eliminated < 0 ? s.number(0) : total(s.read("gains", {model.sets[model.eliminated].count})));
}

}  // namespace

void linearize(Sequence& sequence, const Model& model) {
  if (model.eliminated >= 0)
    sequence.call(in_mode(model, "linearize_eliminated"), [&](Sketch& s) { linearize_eliminated(s, model); });
  sequence.call(in_mode(model, "linearize"), [&](Sketch& s) { linearize_reduced(s, model); });
  sequence.call("damp", [&](Sketch& s) { damp_reduced(s, model); });
}

void multiply(Sequence& sequence, const Model& model) {
  find_changes(sequence, model, {});
  if (has_other_slots(model))
    sequence.call(in_mode(model, "multiply_transposed"), [&](Sketch& s) { multiply_transposed(s, model); });
}

void take_step(Sequence& sequence, const Model& model) {
  if (model.eliminated >= 0) find_changes(sequence, model, renaming(model, "direction", "step"));
  sequence.call("retract", [&](Sketch& s) { retract_all(s, model); });
}

void evaluate_cost(Sequence& sequence, const Model& model, const std::string& stem) {
  const auto draw = [&](Sketch& s) {
    Value cost = s.number(0);
    for (const Model::View& view : model.views) {
      const ViewSketch factors(s, model, view);
      if (model.is_base(view)) cost = cost + total(factors.rows().sum(factors.linearized("trial").cost));
    }
    s.write("trial_cost", cost);
  };
  sequence.call("cost", draw, renaming(model, "trial", stem));
}

void mark_faults(Sequence& sequence, const Model& model, const Model::View& view) {
  sequence.call(named("find_faults", view.kind), [&](Sketch& s) {
    const Linearized own = ViewSketch(s, model, view).linearized();
    const SmallMatrix slopes = stacked(own.jacobians);
    const Value zero = s.number(0, s.dtype);
    const Value mark = where(is_finite(own.cost + zero),
                             where(is_finite(dot(slopes, slopes) + zero), zero, kDerivativeFault), kResidualFault);
    s.write("faults", mark.to(DType::U8), {model.kinds[view.kind].count});
  });
}

}  // namespace warpsmith::solve
