#pragma once

#include "compiler/strategy/attention/chain_form.h"
#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {

/// What a chain's weights load that is the same for every row, such as a logsumexp or the queries' documents. It passes
/// through the stages, since consumers that share registers with a crossed GEMM have none in which to wait for memory.
class StagedVectors {
 public:
  StagedVectors() = default;
  StagedVectors(const Region& region, const ChainForm& form, int64_t step);

  bool empty() const { return vectors_.empty(); }
  bool has(TermId load) const { return vectors_.contains(load); }
  int64_t stage_bytes() const;
  void declare(Builder& builder, int stages);

  /// Starts to copy one place of each into a slot, from where `emitter` is placed.
  void copy(Builder& builder, Emitter& emitter, const Index& slot, const Index& place) const;
  /// Two neighbouring places of one, along `pair`.
  std::string read(Builder& builder, TermId load, const Index& slot, const Index& place, const Axis& pair) const;

 private:
  std::map<TermId, schedule::Array> vectors_;
  int64_t step_ = 0;
  int stages_ = 0;
};

}  // namespace warpsmith::strategy
