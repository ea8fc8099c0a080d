// The simplifier: every operator returns its result in canonical form.
#include "ir/index.h"

#include <algorithm>
#include <numeric>

#include "ir/bounds.h"
#include "ir/sized_digits.h"
#include "ir/support/error.h"
#include "ir/support/hash.h"

namespace warpsmith {
namespace {

using Kind = Atom::Kind;
using AtomPointer = std::shared_ptr<const Atom>;

constexpr int64_t kUnbounded = int64_t{1} << 62;
constexpr int kMaxSize = 1 << 20;

int64_t saturate(__int128 value) { return static_cast<int64_t>(std::clamp<__int128>(value, -kUnbounded, kUnbounded)); }

int64_t exact(__int128 value) {
  if (value < -kUnbounded || value > kUnbounded) fail("index arithmetic passes the limit of 2^62");
  return static_cast<int64_t>(value);
}

bool same_atom(const Atom& a, const Atom& b) {
  return &a == &b || (a.hash == b.hash && a.kind == b.kind && a.name == b.name && a.range == b.range &&
                      a.operands == b.operands && a.length == b.length);
}

Index make_atom(Kind kind, std::vector<Index> operands, Range range, std::string name = {}, const Index& length = 0) {
  if (range.low == range.high) return range.low;
  Atom atom{kind, std::move(name), std::move(operands), range};
  atom.hash = mix(mix(hash_text(atom.name), static_cast<size_t>(kind)), mix(range.low, range.high));
  if (!length.is(0)) atom.hash = mix(atom.hash, length.hash());
  atom.size = 1;
  atom.length = length;
  atom.only_sizes = kind != Kind::Variable || range.low > 0;
  atom.sized = kind == Kind::Variable && (atom.only_sizes || !length.is(0));
  for (const Index& operand : atom.operands) {
    atom.only_sizes = atom.only_sizes && operand.has_only_sizes();
    atom.sized = atom.sized || operand.is_sized();
    atom.hash = mix(atom.hash, operand.hash());
    atom.size = std::min(kMaxSize, atom.size + operand.size());
  }
  return Index::of(std::make_shared<const Atom>(std::move(atom)));
}

std::vector<Index> in_canonical_order(std::vector<Index> operands) {
  std::ranges::sort(operands, {}, &Index::hash);
  return operands;
}

/// The divisor of a division or remainder by a number; 0 for any other atom.
int64_t constant_divisor(const Atom& atom, Kind kind) {
  return atom.kind == kind && atom.operands[1].is_constant() ? atom.operands[1].constant() : 0;
}

/// The quotient, if every value of `a` has the same one.
std::optional<int64_t> only_quotient(const Index& a, int64_t divisor) {
  const Range range = a.range();
  const int64_t quotient = floor_div(range.low, divisor);
  return quotient == floor_div(range.high, divisor) ? std::optional(quotient) : std::nullopt;
}

}  // namespace

/// Collects terms into an Index.
class IndexSum {
 public:
  IndexSum& add(const AtomPointer& atom, int64_t factor) {
    auto& terms = sum_.terms_;
    auto at = std::ranges::lower_bound(terms, atom->hash, {}, [](const Index::Term& term) { return term.atom->hash; });
    if (at != terms.end() && same_atom(*at->atom, *atom)) {
      at->factor = exact(__int128{at->factor} + factor);
      if (at->factor == 0) terms.erase(at);
    } else if (factor != 0) {
      terms.insert(at, {factor, atom});
    }
    return *this;
  }

  IndexSum& add(const Index& index, int64_t factor = 1) {
    sum_.constant_ = exact(__int128{index.constant_} * factor + sum_.constant_);
    for (const auto& term : index.terms_) add(term.atom, exact(__int128{term.factor} * factor));
    return *this;
  }

  /// The sum as it stands.
  Index plain() const { return sum_; }

  /// The sum with digits of one number joined: y % a + a * (y / a) is y.
  Index joined() {
    while (join_digits()) {
    }
    return sum_.is_sized() ? sized_digits::joined(sum_).value_or(sum_) : sum_;
  }

 private:
  static bool holds(const Index& whole, const Index& part, int64_t factor) {
    return !part.is_constant() && std::ranges::all_of(part.terms_, [&](const Index::Term& wanted) {
      return std::ranges::any_of(whole.terms_, [&](const Index::Term& term) {
        return term.factor == __int128{wanted.factor} * factor && same_atom(*term.atom, *wanted.atom);
      });
    });
  }

  bool join_digits() {
    const Index before = sum_;
    for (const auto& low : before.terms_) {
      const int64_t base = constant_divisor(*low.atom, Kind::Modulo);
      const int64_t weight = saturate(__int128{low.factor} * base);
      const auto could_be_high = [&](const Index::Term& term) { return term.factor % weight == 0; };
      if (base == 0 || std::ranges::none_of(before.terms_, could_be_high)) continue;

      const Index& number = low.atom->operands[0];
      const Index quotient = number / base;
      if (holds(before, quotient, weight)) {
        add(low.atom, -low.factor).add(quotient, -weight).add(number, low.factor);
        return true;
      }
      for (const auto& high : before.terms_) {
        const int64_t high_base = constant_divisor(*high.atom, Kind::Modulo);
        if (high_base == 0 || high.factor != weight || !holds(high.atom->operands[0], quotient, 1)) continue;
        const Index carried = IndexSum().add(high.atom->operands[0]).add(quotient, -1).plain();
        const Index both_digits = IndexSum().add(number).add(carried, base).plain() % exact(__int128{base} * high_base);
        if (both_digits.size() >= low.atom->size + high.atom->size) continue;
        add(low.atom, -low.factor).add(high.atom, -weight).add(both_digits, low.factor);
        return true;
      }
    }
    return false;
  }

  Index sum_;
};

namespace {

/// A number written as unit * high + low, with 0 <= low < unit.
struct Digits {
  int64_t unit;
  Index high;
  Index low;
};

/// Splits `a` at the largest unit above 1 that divides `multiple`; any unit divides 0.
std::optional<Digits> split_digits(const Index& a, int64_t multiple) {
  std::vector<Index::Term> terms = a.terms();
  std::ranges::stable_sort(terms, std::greater{}, [&](const auto& term) { return std::gcd(term.factor, multiple); });
  int64_t unit = multiple;
  for (size_t count = 1; count <= terms.size(); ++count) {
    unit = std::gcd(unit, terms[count - 1].factor);
    if (unit == 1) break;
    IndexSum high;
    IndexSum low;
    low.add(a.constant());
    for (size_t i = 0; i < terms.size(); ++i) {
      (i < count ? high : low).add(terms[i].atom, i < count ? terms[i].factor / unit : terms[i].factor);
    }
    if (const auto carry = only_quotient(low.plain(), unit)) {
      return Digits{unit, high.add(*carry).plain(), low.add(*carry, -unit).plain()};
    }
  }
  return std::nullopt;
}

/// `a` as divisor * first + second, where no term of the second is a multiple of the divisor.
std::pair<Index, Index> take_multiples(const Index& a, int64_t divisor) {
  IndexSum multiples;
  IndexSum rest;
  multiples.add(floor_div(a.constant(), divisor));
  rest.add(floor_mod(a.constant(), divisor));
  for (const auto& term : a.terms()) {
    const bool whole = term.factor % divisor == 0;
    (whole ? multiples : rest).add(term.atom, whole ? term.factor / divisor : term.factor);
  }
  return {multiples.plain(), rest.plain()};
}

Index divide_rest(const Index& a, int64_t divisor) {
  if (const auto quotient = only_quotient(a, divisor)) return *quotient;
  if (const auto digits = split_digits(a, divisor)) return digits->high / (divisor / digits->unit);
  if (const Atom* atom = a.as_atom()) {
    const int64_t base = constant_divisor(*atom, Kind::Modulo);
    if (base != 0 && base % divisor == 0) return atom->operands[0] / divisor % (base / divisor);
  }
  for (const auto& term : a.terms()) {
    const int64_t inner = constant_divisor(*term.atom, Kind::Divide);
    if (inner == 0 || term.factor != 1) continue;
    const Index others = IndexSum().add(a).add(term.atom, -1).plain();
    return IndexSum().add(term.atom->operands[0]).add(others, inner).plain() / exact(__int128{inner} * divisor);
  }
  if (const auto simpler = a.is_sized() ? sized_digits::quotient(a, divisor) : std::nullopt) return *simpler;
  const Range range = a.range();
  return make_atom(Kind::Divide, {a, divisor}, {floor_div(range.low, divisor), floor_div(range.high, divisor)});
}

Index remainder_of_rest(const Index& a, int64_t divisor) {
  if (const auto quotient = only_quotient(a, divisor)) return IndexSum().add(a).add(*quotient, -divisor).plain();
  if (const auto digits = split_digits(a, divisor)) {
    return IndexSum().add(digits->high % (divisor / digits->unit), digits->unit).add(digits->low).plain();
  }
  for (const auto& term : a.terms()) {
    const int64_t base = constant_divisor(*term.atom, Kind::Modulo);
    if (base == 0 || __int128{term.factor} * base % divisor != 0) continue;
    return IndexSum().add(a).add(term.atom, -term.factor).add(term.atom->operands[0], term.factor).plain() % divisor;
  }
  if (const auto simpler = a.is_sized() ? sized_digits::remainder(a, divisor) : std::nullopt) return *simpler;
  return make_atom(Kind::Modulo, {a, divisor}, {0, divisor - 1});
}

void require_divisor(const Index& divisor) {
  if (!never_negative(divisor) || divisor.range().high < 1)
    fail("an index is divided by {}, which is not positive", divisor.text());
}

Index multiply_atoms(const AtomPointer& a, const AtomPointer& b) {
  std::vector<Index> factors;
  for (const AtomPointer& atom : {a, b}) {
    if (atom->kind == Kind::Multiply) {
      factors.insert(factors.end(), atom->operands.begin(), atom->operands.end());
    } else {
      factors.push_back(Index::of(atom));
    }
  }
  const auto [low, high] =
      std::minmax({__int128{a->range.low} * b->range.low, __int128{a->range.low} * b->range.high,
                   __int128{a->range.high} * b->range.low, __int128{a->range.high} * b->range.high});
  return make_atom(Kind::Multiply, in_canonical_order(std::move(factors)), {saturate(low), saturate(high)});
}

Index is_negative(const Index& a) {
  const Range range = a.range();
  if (range.high < 0) return 1;
  if (range.low >= 0) return 0;
  if (const auto digits = split_digits(a, 0)) return is_negative(digits->high);
  if (const auto sign = a.is_sized() ? sized_digits::sign(a) : std::nullopt) return is_negative(*sign);
  return make_atom(Kind::Negative, {a}, {0, 1});
}

bool is_at_most(const Index& a, const Index& b) {
  const Index gap = b - a;
  return gap.is_sized() ? never_negative(gap) : gap.range().low >= 0;
}

void require_predicate(const Index& p) {
  const Range range = p.range();
  if (range.low < 0 || range.high > 1) fail("{} is used as a condition, but may be other than 0 or 1", p.text());
}

}  // namespace

Index Index::axis(std::string name, const Index& length) {
  const Range range{0, std::max<int64_t>(length.range().high - 1, 0)};
  return make_atom(Kind::Variable, {}, range, std::move(name),
                   length.is_sized() && length.has_only_sizes() ? length : 0);
}

Index Index::variable(std::string name, Range range) {
  return make_atom(Kind::Variable, {}, {exact(range.low), exact(range.high)}, std::move(name));
}

Index Index::of(std::shared_ptr<const Atom> atom, int64_t factor) {
  Index index;
  if (factor != 0) index.terms_.push_back({factor, std::move(atom)});
  return index;
}

const Atom* Index::as_atom() const {
  return terms_.size() == 1 && terms_[0].factor == 1 && constant_ == 0 ? terms_[0].atom.get() : nullptr;
}

Range Index::range() const {
  __int128 low = constant_;
  __int128 high = constant_;
  for (const auto& [factor, atom] : terms_) {
    low += saturate(__int128{factor} * (factor > 0 ? atom->range.low : atom->range.high));
    high += saturate(__int128{factor} * (factor > 0 ? atom->range.high : atom->range.low));
  }
  return {saturate(low), saturate(high)};
}

size_t Index::hash() const {
  size_t hash = mix(0, constant_);
  for (const auto& term : terms_) hash = mix(mix(hash, term.factor), term.atom->hash);
  return hash;
}

int Index::size() const {
  int size = 0;
  for (const auto& term : terms_) size = std::min(kMaxSize, size + term.atom->size);
  return size;
}

bool Index::operator==(const Index& other) const {
  return constant_ == other.constant_ && std::ranges::equal(terms_, other.terms_, [](const Term& a, const Term& b) {
           return a.factor == b.factor && same_atom(*a.atom, *b.atom);
         });
}

Index operator+(const Index& a, const Index& b) { return IndexSum().add(a).add(b).joined(); }
Index operator-(const Index& a, const Index& b) { return IndexSum().add(a).add(b, -1).joined(); }
Index operator-(const Index& a) { return IndexSum().add(a, -1).plain(); }

Index operator*(const Index& a, const Index& b) {
  IndexSum sum;
  sum.add(a, b.constant());
  for (const auto& right : b.terms()) {
    sum.add(right.atom, exact(__int128{right.factor} * a.constant()));
    for (const auto& left : a.terms()) {
      sum.add(multiply_atoms(left.atom, right.atom), exact(__int128{left.factor} * right.factor));
    }
  }
  return sum.plain();
}

Index operator/(const Index& a, const Index& b) {
  require_divisor(b);
  if (b.is_constant()) {
    const auto [multiples, rest] = take_multiples(a, b.constant());
    return IndexSum().add(multiples).add(divide_rest(rest, b.constant())).plain();
  }
  if (a == b) return 1;
  if (const auto simpler = sized_digits::quotient(a, b)) return *simpler;
  const Range range = a.range();
  const int64_t least = std::max<int64_t>(b.range().low, 1);
  return make_atom(Kind::Divide, {a, b},
                   {floor_div(std::min<int64_t>(range.low, 0), least), std::max<int64_t>(range.high, 0) / least});
}

Index operator%(const Index& a, const Index& b) {
  require_divisor(b);
  if (b.is_constant()) return remainder_of_rest(take_multiples(a, b.constant()).second, b.constant());
  if (a == b || a.is(0)) return 0;
  if (const auto simpler = sized_digits::remainder(a, b)) return *simpler;
  return make_atom(Kind::Modulo, {a, b}, {0, b.range().high - 1});
}

Index min(const Index& a, const Index& b) {
  if (is_at_most(a, b)) return a;
  if (is_at_most(b, a)) return b;
  return make_atom(Kind::Min, in_canonical_order({a, b}),
                   {std::min(a.range().low, b.range().low), std::min(a.range().high, b.range().high)});
}

Index max(const Index& a, const Index& b) {
  if (is_at_most(a, b)) return b;
  if (is_at_most(b, a)) return a;
  return make_atom(Kind::Max, in_canonical_order({a, b}),
                   {std::max(a.range().low, b.range().low), std::max(a.range().high, b.range().high)});
}

Index less(const Index& a, const Index& b) { return is_negative(a - b); }
Index less_equal(const Index& a, const Index& b) { return is_negative(a - b - 1); }
Index equal(const Index& a, const Index& b) { return both(less_equal(a, b), less_equal(b, a)); }
Index within(const Index& a, const Index& extent) { return both(less_equal(0, a), less(a, extent)); }

std::vector<Index> conjuncts(const Index& p) {
  if (p.is(1)) return {};
  const Atom* atom = p.as_atom();
  return atom != nullptr && atom->kind == Kind::All ? atom->operands : std::vector{p};
}

Index both(const Index& p, const Index& q) {
  require_predicate(p);
  require_predicate(q);
  if (p.is(0) || q.is(0)) return 0;
  std::vector<Index> parts = conjuncts(p);
  for (const Index& part : conjuncts(q)) {
    if (std::ranges::find(parts, negate(part)) != parts.end()) return 0;
    if (std::ranges::find(parts, part) == parts.end()) parts.push_back(part);
  }
  if (parts.size() <= 1) return parts.empty() ? 1 : parts[0];
  return make_atom(Kind::All, in_canonical_order(std::move(parts)), {0, 1});
}

Index either(const Index& p, const Index& q) { return negate(both(negate(p), negate(q))); }

Index negate(const Index& p) {
  require_predicate(p);
  const Atom* atom = p.as_atom();
  return atom != nullptr && atom->kind == Kind::Negative ? is_negative(-atom->operands[0] - 1) : 1 - p;
}

bool divisible(const Index& a, int64_t divisor) { return (a % divisor).is(0); }

int64_t common_factor(const Index& a) {
  int64_t factor = std::abs(a.constant());
  for (const auto& term : a.terms()) factor = std::gcd(factor, term.factor);
  return factor;
}

}  // namespace warpsmith
