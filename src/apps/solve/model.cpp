#include "apps/solve/model.h"

#include <algorithm>

#include "apps/solve/manifolds.h"
#include "ir/support/ranges.h"

namespace warpsmith::solve {
namespace {

/// Plans are chosen for a fixed share of each size's limit. So a set that has this one is planned as a few variables
/// with long rows, as cameras are, and any other as many with short rows.
constexpr int64_t kMostBusyVariables = 1 << 20;

int64_t slots_in(const Factors& kind, int set) { return std::ranges::count(kind.slots, set, &Factors::Slot::set); }

/// Whether a factor joins two variables of one set, as in a pose graph.
bool is_chained(const Problem& problem, int set) {
  return std::ranges::any_of(problem.factors, [&](const Factors& kind) { return slots_in(kind, set) > 1; });
}

Value is_set(const Value& flag) { return Value(flag.graph(), flag.graph().integer_constant(DType::I32, 0)) < flag; }

/// The largest set whose variables meet only those of other sets, if any.
int set_to_eliminate(const Problem& problem) {
  int best = -1;
  for (int set = 0; set < std::ssize(problem.variables); ++set) {
    const auto joins_it = [&](const Factors& kind) { return kind.slots.size() > 1 && slots_in(kind, set) == 1; };
    if (is_chained(problem, set) || std::ranges::none_of(problem.factors, joins_it)) continue;
    if (best < 0 || problem.variables[set].values.size() > problem.variables[best].values.size()) best = set;
  }
  return best;
}

}  // namespace

Model::Model(const Problem& problem, Preconditioner wanted) : dtype(problem.dtype) {
  const int count = static_cast<int>(problem.variables.size());
  bool has_chains = false;
  for (int set = 0; set < count; ++set) has_chains = has_chains || is_chained(problem, set);
  factorizes = wanted == Preconditioner::Auto ? has_chains : wanted == Preconditioner::Cholesky;
  if (!factorizes) eliminated = set_to_eliminate(problem);

  for (int set = 0; set < count; ++set) {
    const Variables& given = problem.variables[set];
    const bool is_busy = set != eliminated && !factorizes && !has_chains && given.count() <= kMostBusyVariables;
    sets.push_back({given.manifold, storage_of(given.manifold), freedom_of(given.manifold),
                    Index::variable(named("variables", set), {1, is_busy ? kMostBusyVariables : kMostVariables})});
    if (set != eliminated) reduced.push_back(set);
  }
  for (const Factors& given : problem.factors) {
    const int number = static_cast<int>(kinds.size());
    kinds.push_back({FactorModel(problem, given), transformed(given.slots, &Factors::Slot::set),
                     static_cast<int>(given.data_width()),
                     Index::variable(named("factors", number), {1, kMostFactors})});
    for (int slot = 0; slot < std::ssize(given.slots); ++slot) {
      const int set = given.slots[slot].set;
      const Index segments = Index::variable(named("segments", number, slot), {1, 2 * sets[set].count.range().high});
      views.push_back({number, slot, set, set == eliminated ? sets[set].count : segments});
      if (set == eliminated) kinds.back().base = slot;
    }
  }
}

const Model::View& Model::view_of(int kind, int slot) const {
  return *std::ranges::find_if(views, [&](const View& view) { return view.kind == kind && view.slot == slot; });
}

ViewSketch::ViewSketch(Sketch& sketch, const Model& model, const Model::View& view)
    : sketch_(sketch), model_(model), view_(view), kind_(model.kinds[view.kind]) {
  sketch.graph.declare(kind_.count);
}

Value ViewSketch::places_of(int slot) const {
  if (slot != view_.slot) return sketch_.table(named("variable", view_.kind, view_.slot, slot), kind_.count);
  return view_.set == model_.eliminated ? Value() : sketch_.table(view_.name("owners"), view_.rows);
}

SmallMatrix ViewSketch::of_slot(int slot, const std::string& stem, int width, DType type) const {
  const int set = kind_.sets[slot];
  const SmallMatrix found =
      components_of(sketch_.read(named(stem, set), type, {model_.sets[set].count, width}), places_of(slot));
  return slot == view_.slot ? rows().repeat(found) : found;
}

SmallMatrix ViewSketch::of_view(int slot, const std::string& name, int width) const {
  return sketch_.rows(name, kind_.count, width,
                      sketch_.table(named("place", view_.kind, view_.slot, slot), kind_.count));
}

Linearized ViewSketch::linearized(const std::string& stem) const {
  std::vector<SmallMatrix> arguments;
  for (const int set : kind_.sets)
    arguments.push_back(of_slot(static_cast<int>(arguments.size()), stem, model_.sets[set].storage));
  const Value order = sketch_.table(view_.name("order"), kind_.count);
  arguments.push_back(sketch_.rows(named("data", view_.kind), kind_.count, kind_.data_width, order));
  Linearized found = kind_.factor.at(arguments);
  // A fixed variable's derivative need not be finite.
  for (int slot = 0; slot < std::ssize(kind_.sets); ++slot) {
    const Value fixed = is_set(of_slot(slot, "fixed", 1, DType::I32)(0));
    found.jacobians[slot] = found.jacobians[slot].each(
        [&](const Value& each) { return each.shape().empty() ? each : where(fixed, 0, each); });
  }
  return found;
}

SmallMatrix ViewSketch::jacobian(const Value& places) const {
  if (!model_.stores_jacobians) return linearized().jacobians[view_.slot];
  const int freedom = model_.sets[view_.set].freedom;
  return {kind_.factor.residuals(), freedom, [&](int i, int j) {
            if (const std::optional<double> constant = kind_.factor.constant_in(view_.slot, i * freedom + j))
              return *constant == 0 ? Value() : sketch_.number(*constant, model_.dtype);
            const Value stored =
                sketch_.read(named("jacobian", view_.kind, view_.slot, i * freedom + j), {kind_.count});
            return places ? gathered(stored, places) : stored;
          }};
}

void ViewSketch::store_jacobian(const Linearized& linearized) const {
  const std::vector<Value>& elements = linearized.jacobians[view_.slot].elements;
  for (int n = 0; model_.stores_jacobians && n < std::ssize(elements); ++n) {
    if (!kind_.factor.constant_in(view_.slot, n))
      sketch_.write(named("jacobian", view_.kind, view_.slot, n), elements[n], {kind_.count});
  }
}

Value is_fixed(Sketch& sketch, const Model& model, int set) {
  return is_set(components_of(sketch.read(named("fixed", set), DType::I32, {model.sets[set].count, 1}))(0));
}

SmallMatrix unless_fixed(Sketch& sketch, const Model& model, int set, const SmallMatrix& of_variables) {
  return of_variables.each([&](const Value& each) { return where(is_fixed(sketch, model, set), 0, each); });
}

Value sum_of_segments(Sketch& sketch, const Model& model, int set, const std::string& stem, int width) {
  Value sum;
  for (const Model::View& view : model.views) {
    if (view.set != set) continue;
    const RaggedRows segments{sketch.table(view.name("segments"), model.sets[set].count + 1), view.rows};
    sum = sum + segments.sum(sketch.read(view.name(stem), {view.rows, width}));
  }
  return sum;
}

}  // namespace warpsmith::solve
