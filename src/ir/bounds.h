// Proofs of inequalities that hold for every value of the sizes, where intervals can't show them: that
// row * n + column < m * n, say. A false answer means only that no proof was found.
#pragma once

#include "ir/index.h"

namespace warpsmith {

/// Whether `index` is at least 0 wherever the predicate `given` holds.
bool never_negative(const Index& index, const Index& given = 1);

}  // namespace warpsmith
