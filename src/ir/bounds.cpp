// Each step replaces an atom by a bound on it, or subtracts a fact, until intervals settle the question.
#include "ir/bounds.h"

#include <algorithm>
#include <utility>

#include "ir/polynomial.h"
#include "warpsmith/error.h"

namespace warpsmith {
namespace {

constexpr int kMostProofSteps = 400;

std::vector<Index> outermost_atoms(const Index& index) {
  std::vector<Index> atoms;
  for (const auto& term : index.terms()) std::ranges::copy(factors_of(term.atom), std::back_inserter(atoms));
  return atoms;
}

bool is_inside(const Atom& inner, const Atom& outer) {
  bool found = false;
  for (const Index& operand : outer.operands)
    operand.for_each_atom([&](const Atom& atom) { found = found || atom.hash == inner.hash; });
  return found;
}

/// Sizes go last, as other bounds are in terms of them. A quotient waits, so that what is added to it can round away.
/// No atom goes before one that holds it, since the two may cancel.
Index next_to_bound(const Index& index) {
  const std::vector<Index> atoms = outermost_atoms(index);
  return *std::ranges::min_element(atoms, {}, [&](const Index& each) {
    const Atom& atom = *each.as_atom();
    const bool held = std::ranges::any_of(atoms, [&](const Index& other) { return is_inside(atom, *other.as_atom()); });
    return std::tuple(atom.only_sizes, held, atom.only_sizes ? 0 : atom.kind == Atom::Kind::Divide, -atom.size);
  });
}

class Prover {
 public:
  explicit Prover(const Index& given) {
    for (const Index& part : conjuncts(given)) {
      const Atom* atom = part.as_atom();
      if (atom != nullptr && atom->kind == Atom::Kind::Negative) facts_.push_back(-atom->operands[0] - 1);
    }
  }

  bool holds(const Index& claim) {
    const Range range = claim.range();
    if (range.low >= 0) return true;
    if (range.high < 0 || --steps_left_ < 0) return false;
    const Index reduced = claim / common_factor(claim - claim.constant());
    if (reduced.is_constant()) return reduced.constant() >= 0;
    return by_a_fact(reduced) || by_a_bound(reduced);
  }

 private:
  bool by_a_fact(const Index& claim) {
    for (Index& slot : facts_) {
      const Index fact = std::exchange(slot, 0);
      const std::optional<Index> rest = without(claim, fact);
      const bool proved = rest && holds(*rest);
      slot = fact;
      if (proved) return true;
    }
    return false;
  }

  /// The claim less the multiple of a fact that cancels one of its atoms.
  static std::optional<Index> without(const Index& claim, const Index& fact) {
    for (const Index& atom : outermost_atoms(fact)) {
      if (atom.has_only_sizes() && !(fact.has_only_sizes() && claim.has_only_sizes())) continue;
      const Index wanted = long_division(claim, atom).first;
      const Index offered = long_division(fact, atom).first;
      if (wanted.is(0)) continue;
      if (const auto times = exact_quotient(wanted, offered); times && never_negative(*times))
        return claim - *times * fact;
      if (const Index scale = std::abs(offered.constant());
          offered.is_constant() && never_negative(wanted * offered.constant()))
        return (claim + 1) * scale - 1 - wanted * (offered.constant() > 0 ? 1 : -1) * fact;
    }
    return std::nullopt;
  }

  bool by_a_bound(const Index& claim) {
    const Index atom = next_to_bound(claim);
    const auto [slope, rest] = long_division(claim, atom);
    if (never_negative(slope)) return at_least(*atom.as_atom(), slope, rest);
    if (never_negative(-slope)) return at_most(*atom.as_atom(), -slope, rest);
    const Atom& variable = *atom.as_atom();
    return variable.kind == Atom::Kind::Variable && !slope.uses(variable.name) &&
           holds(rest + slope * variable.range.low) && holds(rest + slope * largest(variable));
  }

  static Index largest(const Atom& variable) {
    return variable.length.is(0) ? variable.range.high : variable.length - 1;
  }

  /// Proves rest + slope * atom >= 0.
  bool at_least(const Atom& atom, const Index& slope, const Index& rest) {
    const auto with = [&](const Index& bound) { return holds(rest + slope * bound); };
    const std::vector<Index>& of = atom.operands;
    if (with(atom.range.low)) return true;
    switch (atom.kind) {
      case Atom::Kind::Divide:
        return never_negative(of[1] - 1) && holds((rest + 1) * of[1] - 1 + slope * (of[0] - of[1] + 1));
      case Atom::Kind::Min:
        return std::ranges::all_of(of, with);
      case Atom::Kind::Max:
        return std::ranges::any_of(of, with);
      default:
        return false;
    }
  }

  /// Proves rest - slope * atom >= 0.
  bool at_most(const Atom& atom, const Index& slope, const Index& rest) {
    const auto with = [&](const Index& bound) { return holds(rest - slope * bound); };
    const std::vector<Index>& of = atom.operands;
    switch (atom.kind) {
      case Atom::Kind::Variable:
        return with(largest(atom));
      case Atom::Kind::Divide:
        return quotient_at_most(of[0], of[1], slope, rest) || with(atom.range.high);
      case Atom::Kind::Modulo:
        return (never_negative(of[1] - 1) && with(of[1] - 1)) || (never_negative(of[0]) && with(of[0]));
      case Atom::Kind::Min:
        return std::ranges::any_of(of, with);
      case Atom::Kind::Max:
        return std::ranges::all_of(of, with);
      default:
        return with(atom.range.high);
    }
  }

  /// Proves rest - slope * (a / b) >= 0.
  bool quotient_at_most(const Index& a, const Index& b, const Index& slope, const Index& rest) {
    if (!never_negative(b - 1)) return false;
    if (!slope.is(1)) {
      const auto [whole, spare] = long_division(rest, slope);
      for (const int64_t borrowed : {0, 1}) {
        if (holds(spare + slope * borrowed) && holds((whole - borrowed + 1) * b - 1 - a)) return true;
      }
    }
    return holds((rest + 1) * b - 1 - slope * a);
  }

  std::vector<Index> facts_;  // each is at least 0
  int steps_left_ = kMostProofSteps;
};

}  // namespace

bool never_negative(const Index& index, const Index& given) {
  if (given.is(0) || index.range().low >= 0) return true;
  try {
    return Prover(given).holds(index);
  } catch (const InputError&) {  // a bound passed the limit of index arithmetic
    return false;
  }
}

}  // namespace warpsmith
