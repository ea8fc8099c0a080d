#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace warpsmith {

struct Atom;

/// Division and remainder that round down, for a positive divisor.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t floor_mod(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }

/// An inclusive range of integers.
struct Range {
  int64_t low = 0;
  int64_t high = 0;
  bool operator==(const Range&) const = default;
};

/// An integer expression, always held simplified as a constant plus a sum of multiples of atoms. A predicate is an
/// Index whose value is 0 or 1. Division and remainder round down, and divisors are positive.
class Index {
 public:
  struct Term {
    int64_t factor;
    std::shared_ptr<const Atom> atom;
  };

  Index(int64_t constant = 0) : constant_(constant) {}
  /// A variable that runs from 0 to `length` - 1, which may depend on sizes. With a length of 1 it is the constant 0.
  static Index axis(std::string name, const Index& length);
  /// One whose range starts above 0 is a size (see sizes.h).
  static Index variable(std::string name, Range range);
  static Index of(std::shared_ptr<const Atom> atom, int64_t factor = 1);

  int64_t constant() const { return constant_; }
  const std::vector<Term>& terms() const { return terms_; }
  bool is_constant() const { return terms_.empty(); }
  bool is(int64_t value) const { return terms_.empty() && constant_ == value; }
  /// The atom, if the expression is exactly one.
  const Atom* as_atom() const;
  /// Bounds that hold for every value of the variables; not always the tightest.
  Range range() const;
  size_t hash() const;
  /// The number of atoms when written out.
  int size() const;

  /// Whether it has a size in it, or an axis whose length depends on one.
  bool is_sized() const;
  /// Whether it has no variable that is not a size.
  bool has_only_sizes() const;
  bool uses(std::string_view variable) const;
  /// The factor of `variable` among the outermost terms.
  int64_t factor_of(std::string_view variable) const;
  /// Whether every term is a multiple of a variable, so that range() is exact.
  bool is_linear() const;
  /// Calls `visit` on every atom, inner ones first.
  void for_each_atom(const std::function<void(const Atom&)>& visit) const;
  Index substitute(const std::map<std::string, Index, std::less<>>& values) const;
  int64_t evaluate(const std::function<int64_t(const std::string&)>& value_of) const;
  std::string text() const;

  /// Equality of form. It implies equality of value, but not the other way round.
  bool operator==(const Index& other) const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& a, const Index& b);

 private:
  friend class IndexSum;
  std::vector<Term> terms_;
  int64_t constant_ = 0;
};

using Bindings = std::map<std::string, Index, std::less<>>;

struct Atom {
  /// Negative is the predicate `operand < 0`; All is the conjunction of its operands.
  enum class Kind : uint8_t { Variable, Divide, Modulo, Multiply, Min, Max, Negative, All };
  Kind kind;
  std::string name;
  std::vector<Index> operands;
  Range range;
  size_t hash = 0;
  int size = 0;  // atoms in it when written out, itself included
  Index length;  // of an axis, if it depends on sizes; otherwise 0
  bool sized = false;
  bool only_sizes = false;
};

/// The value of an atom of two or more operands, from its value so far and the next operand.
int64_t fold_operand(Atom::Kind kind, int64_t a, int64_t b);

Index operator+(const Index& a, const Index& b);
Index operator*(const Index& a, const Index& b);
Index operator-(const Index& a, const Index& b);
Index operator-(const Index& a);
Index operator/(const Index& a, const Index& b);
Index operator%(const Index& a, const Index& b);
Index min(const Index& a, const Index& b);
Index max(const Index& a, const Index& b);

Index less(const Index& a, const Index& b);
Index less_equal(const Index& a, const Index& b);
Index equal(const Index& a, const Index& b);
/// The predicate 0 <= a < extent.
Index within(const Index& a, const Index& extent);
Index both(const Index& p, const Index& q);
Index either(const Index& p, const Index& q);
Index negate(const Index& p);
/// The predicates whose conjunction is `p`.
std::vector<Index> conjuncts(const Index& p);

/// Whether `a` is provably a multiple of `divisor`.
bool divisible(const Index& a, int64_t divisor);
/// The largest number that divides the constant and every factor.
int64_t common_factor(const Index& a);
inline Index ceil_div(const Index& a, const Index& b) { return (a + b - 1) / b; }

/// The row-major position of `coordinates` in `shape`, and its inverse.
Index flatten(const std::vector<Index>& coordinates, const std::vector<Index>& shape);
std::vector<Index> unflatten(const Index& position, const std::vector<Index>& shape);

}  // namespace warpsmith
