#include "ir/polynomial.h"

#include <algorithm>
#include <numeric>

namespace warpsmith {
namespace {

struct Monomial {
  int64_t factor = 1;
  std::vector<Index> atoms;  // by hash

  Index index() const { return std::accumulate(atoms.begin(), atoms.end(), Index(factor), std::multiplies()); }
};

/// From the leading one down, in graded lexicographic order.
std::vector<Monomial> monomials_of(const Index& index) {
  std::vector<Monomial> monomials;
  for (const auto& [factor, atom] : index.terms()) monomials.push_back({factor, factors_of(atom)});
  std::ranges::sort(monomials, [](const Monomial& a, const Monomial& b) {
    if (a.atoms.size() != b.atoms.size()) return a.atoms.size() > b.atoms.size();
    return std::ranges::lexicographical_compare(a.atoms, b.atoms, {}, &Index::hash, &Index::hash);
  });
  if (index.constant() != 0) monomials.push_back({index.constant()});
  return monomials;
}

bool take_out(std::vector<Index>& atoms, const Index& atom) {
  const auto found = std::ranges::find(atoms, atom);
  if (found == atoms.end()) return false;
  atoms.erase(found);
  return true;
}

std::optional<Monomial> monomial_quotient(Monomial a, const Monomial& b) {
  if (a.factor % b.factor != 0) return std::nullopt;
  a.factor /= b.factor;
  for (const Index& atom : b.atoms) {
    if (!take_out(a.atoms, atom)) return std::nullopt;
  }
  return a;
}

/// The largest monomial that divides every term.
Monomial content_of(const std::vector<Monomial>& monomials) {
  Monomial content{0, monomials.front().atoms};
  for (Monomial each : monomials) {
    content.factor = std::gcd(content.factor, each.factor);
    std::erase_if(content.atoms,
                  [&](const Index& atom) { return atom.range().low < 0 || !take_out(each.atoms, atom); });
  }
  return content;
}

}  // namespace

std::vector<Index> factors_of(const std::shared_ptr<const Atom>& atom) {
  return atom->kind == Atom::Kind::Multiply ? atom->operands : std::vector{Index::of(atom)};
}

std::vector<Multiple> multiples_in(const Index& index) {
  std::vector<Multiple> multiples;
  const auto add = [&](const Index& part, const Index& factor) {
    const auto known = std::ranges::find(multiples, part, &Multiple::part);
    if (known == multiples.end()) return multiples.push_back({part, factor});
    known->factor = known->factor + factor;
  };
  for (const auto& [number, atom] : index.terms()) {
    Multiple multiple{1, number};
    for (const Index& each : factors_of(atom)) {
      Index& side = each.has_only_sizes() ? multiple.factor : multiple.part;
      side = side * each;
    }
    add(multiple.part, multiple.factor);
  }
  if (index.constant() != 0) add(1, index.constant());
  return multiples;
}

Index coefficient_of(const Index& index, std::string_view variable) {
  if (!index.is_sized()) return index.factor_of(variable);
  for (const auto& [part, factor] : multiples_in(index)) {
    if (part.as_atom() != nullptr && part.as_atom()->name == variable) return factor;
  }
  return 0;
}

bool is_linear_in_axes(const Index& index) {
  if (!index.is_sized()) return index.is_linear();
  return std::ranges::all_of(multiples_in(index), [](const Multiple& each) { return each.part.is_linear(); });
}

std::pair<Index, Index> long_division(const Index& a, const Index& b) {
  if (b.is(0)) return {0, a};
  const Monomial leading = monomials_of(b).front();
  Index quotient;
  Index rest = a;
  while (true) {
    std::optional<Monomial> step;
    for (const Monomial& each : monomials_of(rest)) {
      if ((step = monomial_quotient(each, leading))) break;
    }
    if (!step) return {quotient, rest};
    quotient = quotient + step->index();
    rest = rest - step->index() * b;
  }
}

std::optional<Index> exact_quotient(const Index& a, const Index& b) {
  const auto [quotient, rest] = long_division(a, b);
  return rest.is(0) && !b.is(0) ? std::optional(quotient) : std::nullopt;
}

Index common_divisor(const Index& a, const Index& b) {
  if (a.is_constant() && b.is_constant()) return std::gcd(a.constant(), b.constant());
  if (a.is(0) || b.is(0)) return a + b;
  const Monomial of_a = content_of(monomials_of(a));
  const Monomial of_b = content_of(monomials_of(b));
  Index shared = content_of({of_a, of_b}).index();
  const Index rest_a = long_division(a, of_a.index()).first;
  const Index rest_b = long_division(b, of_b.index()).first;
  if (exact_quotient(rest_a, rest_b)) return shared * rest_b;
  if (rest_a.is_constant() || !exact_quotient(rest_b, rest_a)) return shared;
  return shared * (monomials_of(rest_a).front().factor > 0 ? rest_a : -rest_a);
}

}  // namespace warpsmith
