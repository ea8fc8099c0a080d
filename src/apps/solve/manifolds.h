// A step adds to a translation, turns a rotation on the right, and multiplies a scale by its exponential.
#pragma once

#include <string_view>

#include "apps/solve/problem.h"
#include "apps/solve/small_matrix.h"

namespace warpsmith::solve {

/// The numbers that hold a point, and those of a step from it.
int storage_of(const Manifold& manifold);
int freedom_of(const Manifold& manifold);

/// The first of these points whose finite numbers stand for none, and what it has instead.
std::optional<std::pair<int64_t, std::string_view>> fault_in(const Manifold& manifold, std::span<const double> points);
/// Gives their quaternions a length of 1.
void normalize(const Manifold& manifold, std::span<double> points);

/// For each direction of a step, the size of which rounding the point leaves a share.
SmallMatrix magnitudes(const Manifold& manifold, const SmallMatrix& point);

SmallMatrix retract(const Manifold& manifold, const SmallMatrix& point, const SmallMatrix& step);
/// The derivative of that at a step of 0, which has no singular point.
SmallMatrix retraction_jacobian(const Manifold& manifold, const SmallMatrix& point);

}  // namespace warpsmith::solve
