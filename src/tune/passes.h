// Judges a forward and a backward graph together. Each has been verified alone, so this looks only for the gross errors
// of two graphs that disagree on a value.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace warpsmith {

/// Sums of absolute values, over the elements of one gradient that are finite in float64 and in eager mode.
struct GradientErrors {
  double size = 0;   // of the float64 gradient
  double ours = 0;   // of the differences from it; not finite if one of the compiled elements is not
  double eager = 0;  // the same for eager mode
};

/// Runs both passes on normal inputs with this deviation and mean, in units of the example's magnitude. Empty if the
/// reference refuses them.
using RunPasses = std::function<std::vector<GradientErrors>(double deviation, double mean, uint64_t seed)>;

/// Whether passes whose tensors have so many elements in all can be held in float64 beside the host program.
bool can_judge_passes(int64_t elements);

/// What is wrong, if anything. Without `draws_inputs`, `run` draws only the gradients of the outputs.
std::optional<std::string> judge_passes(const RunPasses& run, bool draws_inputs);

}  // namespace warpsmith
