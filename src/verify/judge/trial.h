#pragma once

#include <string>
#include <utility>
#include <vector>

#include "verify/judge/arena.h"

namespace warpsmith {

/// Everything that one call's inputs are made from.
struct Trial {
  static constexpr int kVersion = 1;
  /// Of the inputs for which the candidate takes strides. Only a gradient is broadcast, as that of a sum is.
  enum class Layout : uint8_t { Contiguous, Transposed, Padded, Broadcast };

  std::vector<Extents> shapes;
  Pattern pattern = Pattern::Signed;
  int focus = -1;  // the one input that has the pattern; -1 for all arguments
  LineAxes axes;
  Layout layout = Layout::Contiguous;
  bool backward = false;
  Layout gradient_layout = Layout::Contiguous;
  /// Each call after the first gets fresh arguments, and the state that the one before left.
  int calls = 1;
  /// Each counter starts as it would stand after this many calls.
  int64_t earlier_calls = 0;
  /// Whether each element is held to its own terms, however the others lie.
  bool own_terms = false;
  /// If not empty, a sample of blocks runs at these shapes, on inputs whose rows repeat those of `shapes`.
  std::vector<Extents> whole;
  uint8_t poison = 0xff;
  uint64_t seed = 0;
  uint64_t weight_seed = 0;
};

std::string_view name_of(Trial::Layout layout);

/// Whether each call adds one to the input. Its rule's constants are then its first value and its milestones.
bool is_counter(const Signature& signature, size_t input);

void fill_inputs(const Arena& arena, const Trial& trial);
/// Has the problem draw those that it supplies, if any.
void fill_supplied_inputs(const Arena& arena, uint64_t seed);
void restride(TensorSpec& spec, Trial::Layout layout);

/// The pattern's name, or "drawn" where the problem supplies the inputs.
std::string_view kind_of_inputs(const Trial& trial, const Signature& signature);
/// Like "signed inputs f32[4, 8], i64[4]".
std::string describe(const Trial& trial, const Signature& signature);

/// A counterexample: the trial, and a digest of the inputs that it made.
std::string to_json_text(const Trial& trial, const std::string& inputs_digest);
std::pair<Trial, std::string> parse_trial(std::string_view json);

}  // namespace warpsmith
