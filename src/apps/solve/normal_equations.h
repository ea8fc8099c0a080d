// The damped normal equations (J'J + damping * D) step = -J'r, with the eliminated set taken out by its Schur
// complement. The matrix is never formed.
#pragma once

#include "apps/solve/model.h"
#include "apps/solve/stages.h"

namespace warpsmith::solve {

/// From the "values", gives each set that is left its "residual", which is the right side, its "scale", which is D, and
/// its "inverse" for block Jacobi or its "block" for a factorization.
void linearize(Sequence& sequence, const Model& model);

/// From each such set's "direction", gives its views the "parts" of the product with the undamped matrix.
void multiply(Sequence& sequence, const Model& model);

/// From each such set's "step", gives every set its "trial" values, and the sums that judge the step:
/// "eliminated_gain", and the step's "damped_square" and the values' "value_square", which are weighted by D.
void take_step(Sequence& sequence, const Model& model);

/// Gives "trial_cost", at the values in the tensors of that stem.
void evaluate_cost(Sequence& sequence, const Model& model, const std::string& stem);

/// Gives "faults", with one of these or 0 for each factor of the view.
void mark_faults(Sequence& sequence, const Model& model, const Model::View& view);
constexpr char kDerivativeFault = 1;
constexpr char kResidualFault = 2;

}  // namespace warpsmith::solve
