// Preconditioned conjugate gradients on the normal equations. They give each set that is left its "step", and the
// "gain": twice the fall of the quadratic model.
#pragma once

#include "apps/solve/cholesky.h"

namespace warpsmith::solve {

/// It also sets "unsolved", which each step then clears once the steps gain little, by Nash and Sofer's rule.
void start_conjugate_gradients(Sequence& sequence, const Model& model);
/// Without a factor, the preconditioner is block Jacobi.
void conjugate_gradient_step(Sequence& sequence, const Model& model, const SparseCholesky* factor);

}  // namespace warpsmith::solve
