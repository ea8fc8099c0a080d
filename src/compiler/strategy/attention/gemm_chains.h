#pragma once

#include "compiler/strategy/attention/chain_form.h"
#include "compiler/strategy/attention/crossed_gemm.h"
#include "compiler/strategy/attention/masked_rows.h"

namespace warpsmith::strategy {

struct ChainTiling {
  int consumers;
  int64_t step;   // along the streamed axis
  bool overlaps;  // the next inner GEMMs start before the outer ones have ended, which takes more registers
  CrossedGemm::Tiling crossed;
  bool early = false;  // work on the first inner GEMM starts while the second runs

  RoleRegisters registers(int sharers, const Target& target) const;
};

struct ChainOperands {
  std::vector<TmaOperand> lefts;
  std::vector<TmaOperand> rights;
  std::vector<TmaOperand> values;
  std::optional<TmaOperand> crossed_values;
  std::optional<CrossedTotal> total;
  std::optional<MaskedRows> masked_rows;
};

/// The chain's own launch. Nothing if its tiles don't fit in shared memory.
std::optional<Plan> gemm_chain(const Region& region, const ChainForm& form, const ChainOperands& operands,
                               const ChainTiling& tiling, const Context& context);

}  // namespace warpsmith::strategy
