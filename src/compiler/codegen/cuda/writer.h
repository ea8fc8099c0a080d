#pragma once

#include "compiler/codegen/cuda/kernel.h"
#include "compiler/codegen/walk.h"

namespace warpsmith::codegen {

/// kernel.cpp has the function around the walk, accesses.cpp its memory accesses, and instructions.cpp the statements
/// that are NVIDIA's own.
class CudaWriter : public Walk {
 public:
  CudaWriter(const schedule::Kernel& kernel, const schedule::Facts& facts, ModelNames names)
      : Walk(kernel, facts, cuda_spelling(), std::move(names)) {}

  std::string function(const Legend* legend, bool as_task);

 private:
  void instruction(const schedule::Action& action) override;
  void enter(const schedule::Role& role) override;
  void await_cluster() override;
  void pass_elements(const std::string& call, const Elements& elements) override;
  std::string read(const schedule::Element& from, int width, const Index& guard) const override;
  std::string store_one(const schedule::Store& x) const override;
  std::string store_vector(const schedule::Store& x) const override;
  std::string exchange_argument(std::optional<int64_t> byte) const override;
  std::string call_on_shared(std::string_view helper, schedule::Names constants, int64_t /*count*/,
                             const std::string& first, const std::string& array) const override {
    return fmt::format("{}({}, {}", spelling.helper(helper, constants), first, named(array));
  }
  std::string thread_digit(const std::string& digit, const Index& stride) const override;

  void signature(const Legend* legend, bool as_task);
  void body(bool as_task);

  std::string element(const schedule::Element& place) const;
  std::string address(const schedule::Element& place) const { return "&" + element(place); }
  std::string load_address(const schedule::Element& from) const;
  std::string guard_argument(const Index& guard) const { return guard.is(1) ? "" : ", " + condition(guard); }

  void issue(const schedule::Apply& x);
  void issue(const schedule::Pack& x);
  void issue(const schedule::Unpack& x);
  void issue(const schedule::Barrier& x);
  void issue(const schedule::Copy& x);
  void issue(const schedule::CommitCopies& x);
  void issue(const schedule::AwaitCopies& x);
  void issue(const schedule::Acquire& x);
  void issue(const schedule::AwaitFree& x);
  void issue(const schedule::CopiesFill& x);
  void issue(const schedule::Consume& x);
  void issue(const schedule::Release& x);
  void issue(const schedule::TmaLoad& x);
  void issue(const schedule::TmaStore& x);
  void issue(const schedule::AwaitStores& x);
  void issue(const schedule::NamedBarrier& x);
  void issue(const schedule::Wgmma& x);
  void issue(const schedule::AwaitWgmma& x);
  void issue(const schedule::WarpMma& x);

  /// The word with a 16-bit value and the next along a register axis.
  std::string pair(const std::string& name, const std::string& axis, Bindings moved = {}) const;
  void define_pairs(const std::string& name, const std::function<std::string()>& word);
  Bindings next_along(const std::string& axis) const { return {{axis, Index::axis(axis, extent(axis)) + 1}}; }
  /// The address that an instruction swizzles from.
  std::string start_of(const schedule::Element& place) const;
  std::string box_arguments(const schedule::Box& box) const;
  std::string descriptor(const schedule::Matrix& matrix, int64_t depth);
  /// Whether a loop may hold the descriptors of a matrix's parts in uniform registers.
  bool may_hold(const schedule::Matrix& matrix, int64_t parts);
  /// Defines the function for one instruction's worth of `x`, and returns its name.
  std::string wgmma_function(const schedule::Wgmma& x, int64_t columns, DType type);

  bool cluster_started_ = false;
  bool group_is_open_ = false;
  std::map<std::string, std::string> wgmma_names_;  // by their definitions
  std::string wgmma_functions_;
  std::map<std::string, int64_t> held_parts_;  // of the matrices that are the same in every round of a loop
};

}  // namespace warpsmith::codegen
