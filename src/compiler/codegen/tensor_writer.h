#pragma once

#include "compiler/codegen/writer.h"

namespace warpsmith::codegen {

/// Writes the statements for pipelines, tensor copies and tensor cores.
class TensorWriter : public Writer {
 public:
  using Writer::Writer;

  void start_pipelines();
  void end_pipelines();
  void share_registers(const schedule::Role& role);

  void operator()(const schedule::Acquire& x);
  void operator()(const schedule::Consume& x);
  void operator()(const schedule::Release& x);
  void operator()(const schedule::TmaLoad& x);
  void operator()(const schedule::TmaStore& x);
  void operator()(const schedule::AwaitStores& x);
  void operator()(const schedule::NamedBarrier& x);
  void operator()(const schedule::Wgmma& x);
  void operator()(const schedule::AwaitWgmma& x);
  void operator()(const schedule::WarpMma& x);

 private:
  /// The address that an instruction swizzles from.
  std::string start_of(const schedule::Element& place) const;
  std::string box_arguments(const schedule::Box& box) const;
  std::string descriptor(const schedule::Matrix& matrix) const;
  /// Defines the function for one instruction's worth of `x`, and returns its name.
  std::string mma_function(const schedule::Wgmma& x, int64_t columns, DType type);

  bool group_is_open_ = false;
  std::map<std::string, std::string> mma_functions_;
};

}  // namespace warpsmith::codegen
