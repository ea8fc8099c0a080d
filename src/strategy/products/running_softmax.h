#pragma once

#include "strategy/emitter.h"
#include "strategy/products/attention_form.h"
#include "strategy/products/visible_tiles.h"

namespace warpsmith::strategy {

/// The states of a softmax that sees the keys a tile at a time. The four threads of a quad share each row.
class RunningSoftmax {
 public:
  struct Step {
    std::string weights;
    std::string correction;  // by which the earlier sums must be multiplied
  };

  struct Totals {
    std::string weighted;
    std::string top;  // the largest score, scaled
    std::string total;
  };

  RunningSoftmax(const Region& region, const AttentionForm& form, Builder& builder, const schedule::Names& row_axes,
                 const Axis& quad);

  /// `emitter` is placed at the tile's queries and keys, which lie along the register axes `keys`, and `products` is
  /// the state that the MMA filled. A score counts where `seen` holds.
  Step add(Emitter& emitter, const std::string& products, const schedule::Names& keys, const VisibleTiles& visible,
           const Index& seen);
  /// `weighted` is the state that sums the weighted values.
  Totals finish(const std::string& weighted);

 private:
  double to_exponent() const;
  bool uses_fma() const;
  std::string pinned_product(const std::string& value, double factor);
  /// What is subtracted from the scores.
  std::string shift();
  /// Of `score` less the shift, as a power of two.
  std::string weight(const std::string& score);

  const Region& region_;
  const AttentionForm& form_;
  Builder& builder_;
  std::string quad_;
  std::string top_;
  std::string total_;
};

}  // namespace warpsmith::strategy
