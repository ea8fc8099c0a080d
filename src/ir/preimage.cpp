#include "ir/preimage.h"

#include <algorithm>
#include <optional>

#include "ir/axis.h"
#include "ir/bounds.h"
#include "ir/polynomial.h"

namespace warpsmith {
namespace {

/// Eliminates unknowns, one equation at a time. Those that are left tell an element's points apart.
class Eliminator {
 public:
  Eliminator(const Shape& domain, Index valid) : point_(coordinates(domain)), valid_(std::move(valid)) {
    for (size_t d = 0; d < domain.size(); ++d) {
      if (!point_[d].is_constant()) unknowns_.push_back(Axis::of("i" + std::to_string(d), domain[d]));
    }
  }

  void require(Index left, Index right) {
    left = left.substitute(solved_);
    right = right.substitute(solved_);
    if (split_digits(left)) return require(left, right);
    if (!eliminate_division(left, right) && !eliminate_linear(left, right)) valid_ = both(valid_, equal(left, right));
  }

  /// `names` are the variables that stood for the coordinates of `target`.
  Preimage finish(const Shape& target, std::vector<std::string> names) const {
    Shape space = target;
    for (const Axis& unknown : unknowns_) {
      space.push_back(unknown.length());
      names.push_back(unknown.name);
    }
    const std::vector<Index> at = coordinates(space);
    Bindings renamed;
    for (size_t d = 0; d < at.size(); ++d) renamed[names[d]] = at[d];
    return {space, substituted(substituted(point_, solved_), renamed), valid_.substitute(renamed)};
  }

 private:
  Index new_unknown(const Index& length) {
    const Axis axis = Axis::of("#u" + std::to_string(made_++), length);
    if (!axis.index().is_constant()) unknowns_.push_back(axis);
    return axis.index();
  }

  void settle(const Axis& unknown, const Index& value) {
    const Bindings change = {{unknown.name, value}};
    for (auto& [name, known] : solved_) known = known.substitute(change);
    solved_[unknown.name] = value;
    valid_ = both(valid_.substitute(change), within(value, unknown.length()));
    std::erase(unknowns_, unknown);
  }

  bool is_division(const Atom& atom) const {
    return (atom.kind == Atom::Kind::Divide || atom.kind == Atom::Kind::Modulo) && atom.operands[1].has_only_sizes() &&
           uses_any(atom.operands[0], unknowns_);
  }

  /// New unknowns for the quotient and the remainder of a division.
  std::pair<Index, Index> digits_of(const Atom& division) {
    const Range range = (division.operands[0] / division.operands[1]).range();
    const Index quotient = new_unknown(range.high - range.low + 1) + range.low;
    return {quotient, new_unknown(division.operands[1])};
  }

  /// An unknown that is divided by a number is replaced by its two digits, everywhere at once.
  bool split_digits(const Index& left) {
    std::optional<Atom> found;
    left.for_each_atom([&](const Atom& atom) {
      if (found || !is_division(atom) || !atom.operands[1].is_constant()) return;
      const Index& number = atom.operands[0];
      if (number.is_linear() && number.terms().size() == 1 && number.terms()[0].factor == 1) found = atom;
    });
    if (!found) return false;
    const auto [quotient, remainder] = digits_of(*found);
    require(found->operands[0], quotient * found->operands[1] + remainder);
    return true;
  }

  /// Any other quotient and remainder become unknowns, with an equation that joins them.
  bool eliminate_division(const Index& left, const Index& right) {
    for (const auto& [factor, atom] : left.terms()) {
      if (!is_division(*atom)) continue;
      const auto [quotient, remainder] = digits_of(*atom);
      require(left + ((atom->kind == Atom::Kind::Divide ? quotient : remainder) - Index::of(atom)) * factor, right);
      require(atom->operands[0], quotient * atom->operands[1] + remainder);
      return true;
    }
    return false;
  }

  /// Solves for the unknown that moves `left` furthest: the leading digit of a position, or a window's place.
  bool eliminate_linear(const Index& left, const Index& right) {
    struct Summand {
      Axis unknown;
      Index step;
      bool falls = false;  // it counts down, so that `step` is positive
      Index term() const { return step * (falls ? unknown.length() - 1 - unknown.index() : unknown.index()); }
    };
    std::vector<Summand> summands;
    Index wanted = right - left;  // the sum of their terms
    for (const Axis& unknown : unknowns_) {
      if (!left.uses(unknown.name)) continue;
      const Index step = coefficient_of(left, unknown.name);
      const bool falls = !never_negative(step);
      summands.push_back({unknown, falls ? -step : step, falls});
      wanted = wanted + summands.back().term();
      if (wanted.uses(unknown.name) || !never_negative(summands.back().step - 1)) return false;
    }
    if (summands.empty()) return false;
    const auto reach = [](const Summand& each) { return usual(each.step) * (each.unknown.extent - 1); };
    const auto furthest = std::ranges::max_element(summands, {}, reach);
    const Summand lead = *furthest;
    summands.erase(furthest);
    Index rest;
    Index most;
    for (const Summand& each : summands) {
      rest = rest + each.term();
      most = most + each.step * (each.unknown.length() - 1);
    }
    const bool is_digit = never_negative(lead.step - 1 - most);
    const bool is_strided_window = summands.size() == 1 && summands[0].step.is(1) && !lead.step.is(1);
    const auto settle_lead = [&](const Index& count) {
      settle(lead.unknown, lead.falls ? lead.unknown.length() - 1 - count : count);
    };
    if (is_digit || is_strided_window) {
      // Only every step-th tap can meet the element, so the others are not searched.
      const Index back = is_digit ? 0 : new_unknown(most / lead.step + 1);
      settle_lead(wanted / lead.step - back);
      require(rest, wanted % lead.step + back * lead.step);
    } else {
      settle_lead((wanted - rest) / lead.step);
      valid_ = both(valid_, equal((wanted - rest) % lead.step, 0));
    }
    return true;
  }

  Axes unknowns_;
  Bindings solved_;
  std::vector<Index> point_;
  Index valid_;
  int made_ = 0;
};

/// The number of dimensions from `first` on that a reshape made of one position, or else 1.
size_t digits_of_a_position(const std::vector<Index>& index, const Shape& target, size_t first) {
  Index position;
  for (size_t d = first; d < index.size(); ++d) {
    position = position * target[d] + index[d];
    if (is_linear_in_axes(position)) return d - first + 1;
  }
  return 1;
}

}  // namespace

Preimage preimage(const Shape& domain, const std::vector<Index>& index, const Index& valid, const Shape& target) {
  std::vector<std::string> names;
  std::vector<std::pair<Index, Index>> equations;
  std::vector<Index> conditions = conjuncts(valid);
  for (size_t d = 0; d < target.size();) {
    const size_t count = digits_of_a_position(index, target, d);
    // An equation for one dimension implies its guard against padding.
    for (const Index& guard : conjuncts(count == 1 ? within(index[d], target[d]) : 1)) std::erase(conditions, guard);
    auto& [left, right] = equations.emplace_back();
    for (const size_t end = d + count; d < end; ++d) {
      left = left * target[d] + index[d];
      right = right * target[d] + Index::axis(names.emplace_back("#s" + std::to_string(d)), target[d]);
    }
  }
  Index rest = 1;
  for (const Index& condition : conditions) rest = both(rest, condition);
  Eliminator eliminator(domain, valid.is(0) ? 0 : rest);
  for (const auto& [left, right] : equations) eliminator.require(left, right);
  return eliminator.finish(target, names);
}

NodeId at_destinations(Graph& graph, const Node& scatter, NodeId tensor) {
  std::vector<Index> index = scatter.index;
  // An update that is left out may point anywhere.
  for (size_t d = 0; d < index.size() && !scatter.valid.is(1); ++d)
    index[d] = min(max(index[d], 0), graph[tensor].shape[d] - 1);
  if (scatter.bounds.empty()) return graph.view(tensor, graph[scatter.operands[1]].shape, index);
  return graph.gather(tensor, {scatter.operands.begin() + 2, scatter.operands.end()}, scatter.bounds, index);
}

}  // namespace warpsmith
