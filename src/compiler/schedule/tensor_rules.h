#pragma once

#include "compiler/schedule/scope.h"

namespace warpsmith::schedule {

constexpr bool is_swizzle(int bytes) { return bytes == 32 || bytes == 64 || bytes == 128; }

/// The validator's rules for pipelines, tensor copies and tensor cores.
class TensorRules : public Scope {
 public:
  using Scope::Scope;

  void declare_maps_and_pipelines();
  void check_role(const Role& x);

  void operator()(const Acquire& x);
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
  void require_hopper(std::string_view what) const;
  void check_map(const TensorMap& map);
  void check_slot(const Slot& slot);
  const TensorMap& check_box(const Box& box, const Element& place);
  void check_matrix(const Matrix& matrix, int64_t rows, int64_t depth, DType type);
  /// The most threads of a block that can meet every enclosing condition.
  int64_t threads_here() const;
  void require_one_thread(std::string_view what) const;

  int64_t shared_registers_ = 0;
};

}  // namespace warpsmith::schedule
