#pragma once

#include <optional>
#include <vector>

#include "runtime/device/random_fill.h"
#include "verify/judge/declarations.h"
#include "verify/judge/graph_facts.h"
#include "verify/judge/reference.h"
#include "verify/judge/tolerance.h"
#include "verify/judge/verdict.h"

namespace warpsmith {

struct VerifyOptions {
  std::vector<InputRule> rules;  // one for each input, or none
  Precision precision;
  Level level = Level::Quick;
  std::optional<uint64_t> seed;  // fresh by default
  std::vector<bool> restarted;   // as in Instance
  std::shared_ptr<const Declarations> declared;
};

/// For each output from the first that the launches write in place of an input, that input.
std::vector<int> updated_inputs(const Executable& executable);

/// Judges a program in this process, at its own shapes. For code that is trusted not to cheat: `judge` isolates.
Verdict verify(const std::shared_ptr<Device>& device, const Program& program, const Reference& reference,
               const VerifyOptions& options);

/// Which of the `available` inputs are better read where they lie than copied or drawn: the largest, until the rest
/// take little memory. `verify` does so with those whose rules have data.
std::vector<bool> inputs_to_lend(const std::vector<TensorSpec>& inputs, const std::vector<bool>& available);

/// Compiles the judge's own kernels, so that another thread can do it before `verify` needs them.
void prepare_to_verify(Device& device);

}  // namespace warpsmith
