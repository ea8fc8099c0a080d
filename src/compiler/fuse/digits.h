#pragma once

#include <optional>
#include <vector>

#include "compiler/fuse/region.h"

namespace warpsmith {

/// The axes that a node's coordinates run along.
Axes coordinate_axes(const Shape& shape);

/// Axes cut into finer ones, and each old axis in terms of them.
struct Digits {
  Axes axes;
  Bindings values;
};

/// Cuts axes wherever that removes a division or a remainder from `indices`: with `p / 8` among them, an axis p of 32
/// becomes p_0 of 4 and p_1 of 8. Axes that the expressions treat as one number stay whole.
Digits split_into_digits(const Axes& axes, std::vector<Index> indices);

/// Whether two expressions are seen to be equal at every point of `axes`.
bool always_equal(const Index& a, const Index& b, const Axes& axes);

/// `region` with its rows and columns cut into digits, named r0, r1, ... and c0, c1, ...
Region with_digit_axes(const Region& region);

/// The same for the one axis of its inner reductions, as a convolution's channels and taps are; nothing if that stays
/// whole.
std::optional<Region> with_digit_depth(const Region& region);

/// The axes that `index` uses, by falling factor, if it is linear in them and gives each of their points its own value.
std::optional<Axes> distinct_along(const Index& index, const Axes& axes);

/// The point of `axes`, a result of `distinct_along`, at which `index` has the value `target`.
Bindings solve(const Index& index, const Axes& axes, const Index& target);

}  // namespace warpsmith
