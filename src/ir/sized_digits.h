// The simplifier's rules for digits whose bases are sizes, as in the position row * n + column.
#pragma once

#include "ir/index.h"

namespace warpsmith::sized_digits {

/// Each gives nothing if it finds no simpler form.
std::optional<Index> quotient(const Index& a, const Index& divisor);
std::optional<Index> remainder(const Index& a, const Index& divisor);
/// An expression that is negative exactly where `a` is.
std::optional<Index> sign(const Index& a);
/// With two digits of one number joined: y % n + n * (y / n) is y.
std::optional<Index> joined(const Index& sum);

}  // namespace warpsmith::sized_digits
