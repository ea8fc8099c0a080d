#pragma once

#include "compiler/strategy/attention/attention_form.h"
#include "compiler/strategy/attention/visible_tiles.h"
#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {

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
  /// the state that the MMA filled. A score counts where `seen` holds.
  Step add(Emitter& emitter, const std::string& products, const schedule::Names& keys, const VisibleTiles& visible,
           const Index& seen);
  Totals finish();

 private:
  const Region& region_;
  const AttentionForm& form_;
  Builder& builder_;
  std::string quad_;
  std::string top_;
  std::string total_;
};

}  // namespace warpsmith::strategy
