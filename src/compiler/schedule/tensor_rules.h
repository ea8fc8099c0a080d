#pragma once

#include <bit>

#include "compiler/schedule/scope.h"

namespace warpsmith::schedule {

/// The validator's rules for pipelines, TMA and tensor cores.
class TensorRules : public Scope {
 public:
  using Scope::Scope;

  void declare_maps_and_pipelines();
  void check_role(const Role& x);
  void check_slot(const Slot& slot);
  bool is_swizzle(int bytes) const {
    return std::has_single_bit(unsigned(bytes)) && bytes >= units.tma.narrowest_swizzle &&
           bytes <= units.tma.widest_swizzle;
  }

  void operator()(const Acquire& x);
  void operator()(const AwaitFree& x) { check_slot(x.slot); }
  void operator()(const Consume& x);
  void operator()(const Release& x);
  void operator()(const TmaLoad& x);
  void operator()(const TmaStore& x);
  void operator()(const AwaitStores& /*x*/) {}
  void operator()(const NamedBarrier& x);
  void operator()(const Wgmma& x);
  void operator()(const AwaitWgmma& x);
  void operator()(const WarpMma& x);

 private:
  void require_wgmma(std::string_view what) const;
  void check_map(const TensorMap& map);
  const TensorMap& check_box(const Box& box, const Element& place);
  /// Whether the last two axes are those of a thread's part of an MMA's result.
  bool is_fragment(const Axes& axes) const;
  std::string fragment_text() const;
  void check_matrix(const Matrix& matrix, int64_t rows, int64_t depth, DType type);

  void require_one_thread(std::string_view what) const;

  int64_t shared_registers_ = 0;
};

}  // namespace warpsmith::schedule
