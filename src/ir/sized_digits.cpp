#include "ir/sized_digits.h"

#include <algorithm>

#include "ir/bounds.h"
#include "ir/polynomial.h"

namespace warpsmith::sized_digits {
namespace {

/// A number written as unit * high + low.
struct Split {
  Index unit;
  Index high;
  Index low;
};

/// The atom of a quotient or remainder that is not itself a size.
const Atom* digit(const Index& part, Atom::Kind kind) {
  const Atom* atom = part.as_atom();
  return atom != nullptr && atom->kind == kind && !atom->only_sizes ? atom : nullptr;
}

/// The low part has the summands that are no multiples of the unit.
Split multiples_of(const Index& a, const Index& unit) {
  Split split{unit};
  for (const auto& [part, factor] : multiples_in(a)) {
    const std::optional<Index> times = exact_quotient(factor, unit);
    Index& side = times ? split.high : split.low;
    side = side + part * times.value_or(factor);
  }
  return split;
}

/// The same with 0 <= low < unit, if a carry gives that.
std::optional<Split> carried(const Split& split) {
  Index guess;
  for (const auto& [part, factor] : multiples_in(split.low)) {
    if (part.is(1)) guess = long_division(factor, split.unit).first;
  }
  for (const Index& carry : {guess, guess - 1, Index(0)}) {
    const Index low = split.low - carry * split.unit;
    if (never_negative(low) && never_negative(split.unit - 1 - low)) return Split{split.unit, split.high + carry, low};
  }
  return std::nullopt;
}

/// Splits `a` at the largest unit that divides `multiple`, and is neither that nor 1. Any unit divides 0.
std::optional<Split> lower_digit(const Index& a, const Index& multiple) {
  std::vector<Index> units;
  for (const auto& [part, factor] : multiples_in(a)) {
    if (part.is(1) && !a.has_only_sizes()) continue;
    const Index unit = common_divisor(factor.range().high < 0 ? -factor : factor, multiple);
    if (unit.is(1) || unit == multiple || (unit.is_constant() && multiple.is_constant())) continue;
    if (exact_quotient(multiple, unit) && never_negative(unit - 1)) units.push_back(unit);
  }
  std::ranges::stable_sort(units, std::greater{}, [](const Index& unit) { return unit.range().high; });
  for (const Index& unit : units) {
    if (auto split = carried(multiples_of(a, unit))) return split;
  }
  return std::nullopt;
}

/// Whether `whole` has each summand of `part`, but for those of sizes alone, `times` times.
bool has_summands(const std::vector<Multiple>& whole, const Index& part, const Index& times) {
  return !part.has_only_sizes() && std::ranges::all_of(multiples_in(part), [&](const Multiple& wanted) {
    const auto found = std::ranges::find(whole, wanted.part, &Multiple::part);
    return wanted.part.is(1) || (found != whole.end() && found->factor == wanted.factor * times);
  });
}

}  // namespace

std::optional<Index> quotient(const Index& a, const Index& divisor) {
  const Split split = multiples_of(a, divisor);
  if (const auto whole = carried(split)) return whole->high;
  if (!split.high.is(0)) return split.high + split.low / divisor;
  if (const auto digits = lower_digit(a, divisor)) return digits->high / exact_quotient(divisor, digits->unit).value();
  if (const Atom* atom = digit(a, Atom::Kind::Modulo)) {
    if (const auto base = exact_quotient(atom->operands[1], divisor)) return atom->operands[0] / divisor % *base;
  }
  for (const auto& [part, factor] : multiples_in(a)) {
    const Atom* atom = digit(part, Atom::Kind::Divide);
    if (atom == nullptr || !factor.is(1)) continue;
    const Index& inner = atom->operands[1];
    if (never_negative(inner - 1)) return (atom->operands[0] + (a - part) * inner) / (inner * divisor);
  }
  return std::nullopt;
}

std::optional<Index> remainder(const Index& a, const Index& divisor) {
  const Split split = multiples_of(a, divisor);
  if (const auto whole = carried(split)) return whole->low;
  if (!split.high.is(0)) return split.low % divisor;
  if (const auto digits = lower_digit(a, divisor))
    return digits->high % exact_quotient(divisor, digits->unit).value() * digits->unit + digits->low;
  for (const auto& [part, factor] : multiples_in(a)) {
    const Atom* atom = digit(part, Atom::Kind::Modulo);
    if (atom != nullptr && exact_quotient(factor * atom->operands[1], divisor))
      return (a + (atom->operands[0] - part) * factor) % divisor;
  }
  return std::nullopt;
}

std::optional<Index> sign(const Index& a) {
  if (never_negative(a)) return 0;
  if (never_negative(-a - 1)) return -1;
  const auto digits = lower_digit(a, 0);
  return digits ? std::optional(digits->high) : std::nullopt;
}

std::optional<Index> joined(const Index& sum) {
  const auto has_remainder = [](const Index::Term& term) {
    return std::ranges::any_of(factors_of(term.atom), [](const Index& x) { return digit(x, Atom::Kind::Modulo); });
  };
  if (sum.terms().size() < 2 || std::ranges::none_of(sum.terms(), has_remainder)) return std::nullopt;
  const std::vector<Multiple> multiples = multiples_in(sum);
  for (const Multiple& low : multiples) {
    const Atom* atom = digit(low.part, Atom::Kind::Modulo);
    if (atom == nullptr) continue;
    const Index& number = atom->operands[0];
    const Index& base = atom->operands[1];
    const Index weight = low.factor * base;
    const auto could_be_high = [&](const Multiple& x) { return !x.part.is(1) && exact_quotient(x.factor, weight); };
    if (std::ranges::none_of(multiples, could_be_high) || !never_negative(base - 1)) continue;

    const Index above = number / base;
    if (has_summands(multiples, above, weight))
      return sum - low.part * low.factor - above * weight + number * low.factor;
    for (const Multiple& high : multiples) {
      const Atom* next = digit(high.part, Atom::Kind::Modulo);
      if (next == nullptr || high.factor != weight || !has_summands(multiples_in(next->operands[0]), above, 1))
        continue;
      const Index both_digits = (number + (next->operands[0] - above) * base) % (base * next->operands[1]);
      if (both_digits.size() < atom->size + next->size)
        return sum - low.part * low.factor - high.part * weight + both_digits * low.factor;
    }
  }
  return std::nullopt;
}

}  // namespace warpsmith::sized_digits
