#pragma once

#include "compiler/strategy/attention/chain_form.h"
#include "compiler/strategy/gemm/fragments.h"
#include "compiler/strategy/gemm/tma_tile.h"

namespace warpsmith::strategy {

/// The float32 scratch in which a chain's blocks add up their parts of the crossed sum. A line holds 8 columns of
/// 4 rows, which is what half a warp has, so a part is staged with no bank conflicts.
class CrossedTotal {
 public:
  /// Adds the tensor to those of `operands`.
  CrossedTotal(TmaOperands& operands, const ChainForm& form, const Context& context);

  int tensor() const { return tensor_; }
  /// In the region's axes.
  const Index& offset() const { return offset_; }
  /// `main` between a launch that clears the total and one that does the crossed stores from it.
  Plan around(Plan main) const;

 private:
  int tensor_;
  Index offset_;
  SizedTensor spec_;
  Plan::Step clear_;
  Plan::Step finish_;
};

/// The GEMM of a chain that sums along its rows, as dQ does in attention's backward pass. Its left operand is every
/// consumer's weights, which meet in shared memory. A step's result has parts of a wgmma's rows.
class CrossedGemm {
 public:
  struct Tiling {
    int64_t columns = 0;  // of a part
    /// The producer's warpgroup multiplies all the parts. If not, each consumer takes one, a step late, so that it
    /// need not wait for the others' weights.
    bool in_producer = false;
  };

  CrossedGemm(Fragments& fragments, const ChainForm& form, const CrossedTotal& total, int64_t step, Tiling tiling);

  int64_t shared_bytes() const;
  /// It is idle once a consumer has called `drain`.
  const schedule::Array& weights() const { return weights_; }
  int64_t parts() const;

  /// The first and the last that the warpgroups that multiply do.
  void start();
  void finish();

  /// For a consumer: its weights of one slot, whose columns lie along `eights`.
  void hand_over(const Index& slot, const std::string& weights, const Axis& eights);
  /// Waits until all have handed theirs over. In a consumer, `hand_over` of the next slot does so too.
  void await_weights(const Index& slot);
  void multiply(const Index& slot, const Index& part, const TmaTile& values);
  /// Waits for the part, with `pending` later groups of wgmma in flight.
  void await_part(int pending);
  /// Says that this warpgroup has read the slot's weights. A consumer has also handed over the next slot's.
  void release(const Index& slot);
  /// `point` has the first value in the slot of each of the region's axes but the rows.
  void add_to_total(const Index& slot, const Index& part, Bindings point);
  void drain(const Index& slots);

 private:
  /// The barriers on which a consumer waits, and those on which the producer waits for it.
  void signal(const Index& slot, const Index& consumer, bool to_producer, bool waits);
  Index weights_at(const Index& slot, const Index& panel) const;

  Fragments& f_;
  Builder& builder_;
  const ChainForm& form_;
  const CrossedTotal& total_;
  int64_t step_;
  Tiling tiling_;
  int64_t across_;                               // parts side by side
  int64_t rows_ = f_.consumers * f_.wgmma_rows;  // of the chain's tile, which this GEMM sums over
  Axis eights_;
  schedule::Array weights_;
  schedule::Array staging_;
  std::string map_;
  std::string state_;
};

}  // namespace warpsmith::strategy
