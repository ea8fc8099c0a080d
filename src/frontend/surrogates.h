// Values whose derivative is another's. Bits have none, so a value loses its own by passing through them.
#pragma once

#include "frontend/tensor.h"

namespace warpsmith::aten {

/// These take f32 and f64.
Tensor without_derivative(const Tensor& x);
Tensor with_derivative_of(const Tensor& value, const Tensor& surrogate);

/// Once a graph has been differentiated: leaves out the work that those two stand for.
Graph without_surrogates(const Graph& graph);

}  // namespace warpsmith::aten
