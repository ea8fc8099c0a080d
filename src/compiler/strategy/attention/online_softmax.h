#pragma once

#include "compiler/strategy/attention/attention_form.h"
#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {

/// The name of a boolean that says whether a test lets a score through.
std::string passes(const AttentionForm::Test& test, Emitter& emitter, Builder& builder);

/// The states of a softmax that sees the keys a tile at a time. The four threads of a quad share each row.
class OnlineSoftmax {
 public:
  struct Step {
    std::string weights;
    std::string correction;  // by which the earlier sums must be multiplied
  };

  struct Totals {
    std::string top;  // the largest score, scaled
    std::string total;
  };

  OnlineSoftmax(const Region& region, const AttentionForm& form, Builder& builder, const schedule::Names& row_axes,
                const Axis& quad);

  /// `emitter` is placed at the tile's queries and keys, which lie along the register axes `keys`, and `products` is
  /// the state that the MMA filled. A score counts where `seen` holds and the form's tests do. In a `full` tile,
  /// masks from data are known to change nothing.
  Step add(Emitter& emitter, const std::string& products, const schedule::Names& keys, const Index& seen, bool full);
  Totals finish();

 private:
  const Region& region_;
  const AttentionForm& form_;
  Builder& builder_;
  schedule::Names row_axes_;
  std::string quad_;
  std::string top_;
  std::string total_;
};

}  // namespace warpsmith::strategy
