#pragma once

#include "apps/solve/problem.h"
#include "apps/solve/small_matrix.h"

namespace warpsmith::solve {

/// A robust loss weighs the residual and the Jacobians by the root of its slope.
struct Linearized {
  Value cost;
  SmallMatrix residual;
  std::vector<SmallMatrix> jacobians;  // for each slot, in its tangent space
};

/// One kind of factor as scalar work, in which equal expressions are made once and zeros are left out.
class FactorModel {
 public:
  FactorModel(const Problem& problem, const Factors& kind);

  /// Adds it to the graph of its arguments, which are each slot's variable and then the data.
  Linearized at(const std::vector<SmallMatrix>& arguments) const;
  int residuals() const { return residuals_; }
  /// An element of a Jacobian, if it is the same for all factors.
  std::optional<double> constant_in(int slot, int element) const;

 private:
  Graph scalars_;  // its outputs are those of a Linearized, in order
  int residuals_ = 0;
  std::vector<int> freedoms_;
};

}  // namespace warpsmith::solve
