#include "compiler/strategy/emitter.h"

#include <algorithm>
#include <cmath>

#include "compiler/strategy/window_loads.h"
#include "ir/support/error.h"

namespace warpsmith::strategy {

using Kind = Term::Kind;

void Placement::place(const Axes& axes, const Index& position, const Index& holds) {
  for (auto& [name, value] : point_at(axes, position)) values[name] = value;
  if (!holds.is(1)) guards.push_back({axes, holds});
}

Index Placement::all_guards() const {
  Index all = 1;
  for (const Guard& guard : guards) all = both(all, guard.holds);
  return all;
}

bool same_state(const Term& a, const Term& b) {
  return std::tie(a.kind, a.reducer, a.operands, a.index, a.guard, a.own) ==
         std::tie(b.kind, b.reducer, b.operands, b.index, b.guard, b.own);
}

const std::string* States::find(TermId id) const {
  const auto found =
      std::ranges::find_if(all, [&](const auto& each) { return same_state(terms[each.first], terms[id]); });
  return found == all.end() ? nullptr : &found->second;
}

std::string Emitter::operator()(TermId id) {
  if (const auto name = known.find(id); name != known.end()) return name->second;
  const std::optional<std::string> provided = provide ? provide(*this, id) : std::nullopt;
  std::string name = provided ? *provided : emit(id);
  return known[id] = std::move(name);
}

Index Emitter::operator()(const Index& index) {
  for (const TermId id : lookups_in(index)) {
    const Index variable = Index::axis((*this)(id), region_.terms[id].bound);
    placement.values[region_.terms.variable(id).as_atom()->name] = variable;
  }
  return index.substitute(placement.values);
}

std::string Emitter::emit(TermId id) {
  const Term& term = region_.terms[id];
  switch (term.kind) {
    case Kind::Constant:
      return builder_.define("number", schedule::Constant{{}, term.dtype, term.value});
    case Kind::Iota:
      return builder_.define(term.dtype == DType::Bool ? "inside" : "position",
                             schedule::Iota{{}, term.dtype, (*this)(term.index)});
    case Kind::Load:
      return load(id);
    case Kind::Lookup:
      return builder_.define("index", schedule::Lookup{{}, (*this)(term.operands[0]), term.bound, guard_of(id)});
    case Kind::Apply: {
      schedule::Apply apply{.op = term.op, .target = term.dtype, .arithmetic = term.arithmetic};
      for (const TermId operand : term.operands) apply.operands.push_back((*this)(operand));
      const Term& last = region_.terms[term.operands.back()];
      const double inverse = round_to(compute_type(last.dtype), 1 / last.value.real);
      if (term.op == Op::Div && last.kind == Kind::Constant &&
          is_approximate(term.arithmetic, builder_.kernel.approximate) && std::isnormal(static_cast<float>(inverse))) {
        apply.op = Op::Mul;
        apply.operands[1] = builder_.define("number", schedule::Constant{{}, last.dtype, {inverse}});
      }
      const std::string_view name = info(apply.op).name;
      return builder_.define(name, std::move(apply));
    }
    default:
      ensure(term.kind != Kind::Sort, "a sort is used before its strategy has made it");
      ensure(!term.own.empty(), "a reduction over the columns is used before its strategy has made it");
      return serial_reduction(term, placed_registers());
  }
}

Index Emitter::guard_of(TermId id) {
  const Terms& terms = region_.terms;
  Index guard = (*this)(terms[id].guard);
  if (placement.guards.empty()) return guard;
  // Only the thread that overwrites an element may read it.
  if (region_.is_overwritten(terms[id].tensor)) return both(guard, placement.all_guards());
  // A looked-up index is 0 where it is not used, so only the axes in the offset itself can lead a load astray.
  const std::vector<TermId> parts = terms[id].kind == Kind::Load ? std::vector{id} : terms.needed_by({id});
  for (const Placement::Guard& each : placement.guards) {
    const auto uses = [&](TermId part) {
      return uses_any(terms[part].index, each.axes) || uses_any(terms[part].guard, each.axes);
    };
    if (std::ranges::any_of(parts, uses)) guard = both(guard, each.holds);
  }
  return guard;
}

schedule::Vector Emitter::vector_for(const schedule::Array& array, const Index& offset, const Index& guard,
                                     const std::vector<TermId>& lookups) {
  return builder_.widest(array, offset, guard, [&](const Axis& axis) {
    if (lookups.empty()) return true;
    Axes moved;  // the region's axes that change along the vector
    for (const Axis& each : region_.rows + region_.columns) {
      const auto value = placement.values.find(each.name);
      if (value != placement.values.end() && value->second.uses(axis.name)) moved.push_back(each);
    }
    const std::vector<bool> varies = region_.terms.varying(moved, region_.columns);
    return std::ranges::none_of(lookups, [&](TermId id) { return varies[id] || guard_of(id).uses(axis.name); });
  });
}

schedule::Load Emitter::load_of(TermId id) {
  const Term& term = region_.terms[id];
  const schedule::Array array = builder_.parameter(term.tensor);
  schedule::Load load{{}, {array.name, (*this)(term.index)}, {}, guard_of(id)};
  load.vector = vector_for(array, load.from.offset, load.guard, region_.terms.sources(id));
  return load;
}

std::string Emitter::load(TermId id) {
  const schedule::Load plain = load_of(id);
  const schedule::Array array = builder_.parameter(region_.terms[id].tensor);
  if (!region_.terms.sources(id).empty() || region_.is_overwritten(region_.terms[id].tensor))
    return builder_.define(array.name + "_in", plain);
  const auto widened = [&](const schedule::Load& load) {
    const bool is_narrow = load.vector.width < builder_.vector_of(array.dtype);
    const std::optional<std::string> window = is_narrow ? load_as_window(builder_, array, load) : std::nullopt;
    return window ? *window : builder_.define(array.name + "_in", load);
  };
  // A row past the end is never stored, though its integers may still be indices or divisors.
  std::vector<Index> unused;
  for (const Placement::Guard& each : placement.guards) {
    const auto is_row = [&](const Axis& axis) { return find_axis(region_.rows, axis.name) != nullptr; };
    if (is_float(array.dtype) && std::ranges::all_of(each.axes, is_row)) unused.push_back(each.holds);
  }
  const std::optional<std::string> lines = load_as_lines(builder_, array, plain, unused, [&](schedule::Load load) {
    load.vector = vector_for(array, load.from.offset, load.guard, {});
    return widened(load);
  });
  return lines ? *lines : widened(plain);
}

void Emitter::assume(const Index& holds) {
  for (TermId id = 0; id < region_.terms.size(); ++id) {
    const Term& term = region_.terms[id];
    if (term.kind != Kind::Iota || term.dtype != DType::Bool || term.index.range() != Range{0, 1}) continue;
    for (const bool value : {true, false}) {
      if (both(holds, value ? term.index : negate(term.index)) == holds)
        known[id] =
            builder_.define(value ? "always" : "never", schedule::Constant{{}, DType::Bool, {0, value ? 1 : 0}});
    }
  }
}

void Emitter::load_first(const std::vector<TermId>& roots) {
  const Terms& terms = region_.terms;
  const auto is_boundary = [&](TermId id) {
    return known.contains(id) || terms[id].kind == Kind::Reduce || terms[id].kind == Kind::Sort;
  };
  for (const TermId id : terms.needed_by(roots, is_boundary)) {
    if (is_direct_load(terms, id)) (*this)(id);
  }
}

void Emitter::store(const Region::Store& store, const Index& only) {
  if (!only.is(1) && !region_.overwrites.empty()) {  // so that no other thread reads what this one overwrites
    Emitter alone = *this;
    alone.placement.guards.push_back({{}, only});
    return alone.store(store);
  }
  const schedule::Array array = builder_.parameter(store.tensor, true);
  schedule::Store statement{{array.name, (*this)(store.offset)}, (*this)(store.value), {}, {}, store.reducer};
  statement.guard = both(both((*this)(store.guard), placement.all_guards()), only);
  if (!store.reducer) statement.vector = vector_for(array, statement.to.offset, statement.guard, store.lookups());
  builder_.add(std::move(statement));
}

void Emitter::store_all(const Index& only) {
  for (const Region::Store& each : region_.stores) store(each, only);
}

void Emitter::give(TermId sum, const std::string& state) {
  known[sum] = builder_.apply(Op::Cast, {builder_.read(state)}, region_.terms[sum].dtype);
}

std::string Emitter::add_state(const Term& reduction, const schedule::Names& axes) {
  std::string name = builder_.fresh(std::string(info(reduction.reducer).name) + "_state");
  const bool last_wins = reduction.kind == Kind::Scan && finds_index(reduction.reducer);
  builder_.add(schedule::State{name, reduction.reducer, region_.terms[reduction.operands[0]].dtype, axes, last_wins});
  return name;
}

void Emitter::accumulate(const Term& reduction, const std::string& state, const Axes& over) {
  schedule::Accumulate statement{state, {}, {}, (*this)(reduction.index), (*this)(reduction.guard)};
  for (const Axis& axis : over) {
    if (axis.extent > 1) statement.over.push_back(axis.name);
  }
  for (const TermId operand : reduction.operands) statement.values.push_back((*this)(operand));
  // A row that is out of range is never stored, so it may gather anything.
  for (const Placement::Guard& each : placement.guards) {
    if (!each.axes.empty() && find_axis(region_.columns, each.axes[0].name) != nullptr && reduction.own.empty()) {
      statement.guard = both(statement.guard, each.holds);
    }
  }
  builder_.add(std::move(statement));
}

std::string Emitter::field(const Term& reduction, const std::string& state) {
  const ReducerInfo& reducer = info(reduction.reducer);
  const std::string name(reducer.fields[reduction.field]);
  return builder_.define(reducer.fields.size() == 1 ? reducer.name : name, schedule::Field{{}, state, name});
}

schedule::Names Emitter::placed_registers() const {
  schedule::Names axes;
  for (const Axis& axis : builder_.kernel.registers) {
    const auto moves = [&](const auto& entry) { return entry.second.uses(axis.name); };
    if (std::ranges::any_of(placement.values, moves)) axes.push_back(axis.name);
  }
  return axes;
}

std::string Emitter::serial_reduction(const Term& reduction, const schedule::Names& axes) {
  const std::string state = add_state(reduction, axes);
  builder_.loop("inner", length_of(reduction.own), [&](const Index& step) {
    Emitter inner = *this;
    inner.placement.place(reduction.own, step, 1);
    inner.accumulate(reduction, state);
  });
  return field(reduction, state);
}

}  // namespace warpsmith::strategy
