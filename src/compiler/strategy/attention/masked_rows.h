#pragma once

#include "compiler/strategy/attention/chain_form.h"
#include "compiler/strategy/gemm/tma_operand.h"

namespace warpsmith::strategy {

/// Every key counts in a row that a finite mask covers whole, as left padding does. A launch ahead of a chain flags
/// the heads that have such a row, and only the others skip by `ChainForm::shown`.
class MaskedRows {
 public:
  /// Adds the flags to the tensors of `operands`.
  MaskedRows(TmaOperands& operands, const ChainForm& form, const Context& context);

  /// 1 if the head at `batch` has such a row, and 0 if not.
  Index any_in(const Bindings& batch, Builder& builder) const;
  /// `main` behind the launch that sets the flags.
  Plan ahead_of(Plan main) const;

 private:
  int tensor_;
  Axes batch_;  // that the shift depends on
  SizedTensor spec_;
  Plan::Step find_;
};

}  // namespace warpsmith::strategy
