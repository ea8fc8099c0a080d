#pragma once

#include "ir/operators.h"

namespace warpsmith {

/// A reducer's state on the host, in float64. This is the definition that kernels are held to.
class ReducerState {
 public:
  /// With `last_wins`, ArgMax and ArgMin take the last of equal extremes.
  ReducerState(Reducer reducer, DType dtype, bool last_wins = false);

  void add(Scalar x);
  Scalar field(int number) const;

 private:
  bool beats_best(Scalar x) const;

  Reducer reducer_;
  DType dtype_;
  bool last_wins_;
  Scalar first_;
  Scalar second_;
  int64_t count_ = 0;
};

/// The operator that combines two values of Sum, Prod, Max or Min.
Op reducer_op(Reducer reducer);

}  // namespace warpsmith
