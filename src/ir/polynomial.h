// Index expressions as polynomials, whose unknowns are their atoms.
#pragma once

#include "ir/index.h"

namespace warpsmith {

/// `part` times an expression of sizes.
struct Multiple {
  Index part;
  Index factor;
};

/// The summands of `index`, with one for each product of atoms that are not sizes. What is left has the part 1.
std::vector<Multiple> multiples_in(const Index& index);
/// The expression of sizes by which `variable` is multiplied among the outermost terms.
Index coefficient_of(const Index& index, std::string_view variable);
/// Whether it is a sum of variables, each times an expression of sizes.
bool is_linear_in_axes(const Index& index);
/// The atoms whose product is `atom`.
std::vector<Index> factors_of(const std::shared_ptr<const Atom>& atom);

/// `a` as first * b + second, where the leading term of `b` divides no term of the second.
std::pair<Index, Index> long_division(const Index& a, const Index& b);
/// a / b, if `b` divides `a` as a polynomial.
std::optional<Index> exact_quotient(const Index& a, const Index& b);
/// A polynomial that divides both, and is positive if they are. It is the greatest unless a sum divides both.
Index common_divisor(const Index& a, const Index& b);

}  // namespace warpsmith
