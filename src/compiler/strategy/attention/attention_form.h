#pragma once

#include <cmath>

#include "compiler/strategy/gemm/gemm.h"

namespace warpsmith::strategy {

/// A region that weighs values by the softmax of scores, which are elementwise work on a GEMM of queries and keys.
struct AttentionForm {
  Gemm scores;  // queries on the left, and keys, which run along the region's one column axis, on the right
  TermId values = -1;
  Axis features;  // the values' other axis
  TermId result = -1;

  /// A boolean term that needs no score, with the value at which it lets a score through.
  struct Test {
    TermId term;
    bool holds;
  };

  struct Conditions {
    std::vector<Index> places;
    std::vector<Test> tests;  // on data

    /// Adds the parts of a test that must all pass.
    void add(const Terms& terms, Test test);
  };

  /// The softmax takes `score` times `scale` where all of `visible` hold, and minus infinity elsewhere.
  TermId score = -1;
  double scale = 1;
  Conditions visible;

  /// Masks within `score`, whose values may be finite: terms that are added to it, and choices between it and a very
  /// low number. With 0 for each of `unmasked`, the score is what those masks alone make of it.
  std::vector<TermId> addends;
  std::vector<Test> choices;
  std::vector<TermId> unmasked;
  /// Where they change nothing, `score` is this term times this factor.
  TermId plain = -1;
  double plain_factor = 1;
  /// If they only choose among numbers, they change nothing where all of `shown` hold, and give at most `faint`
  /// elsewhere. PyTorch makes such a mask of a boolean one for cuDNN.
  std::optional<Conditions> shown = Conditions();
  double faint = -INFINITY;
  bool has_soft_masks() const { return !addends.empty() || !choices.empty(); }
  /// The terms of all that come from data.
  std::vector<TermId> masks() const;

  std::vector<TermId> statistics;  // the softmax's fields

  /// A weight is exp(that - `shift`) put through `scalings` in order. Each is linear in its operand `operand`, and its
  /// other operands are the same for a whole row, so it can be applied to the weighted sum instead.
  struct Scaling {
    TermId term;
    size_t operand;
  };
  TermId shift = -1;
  std::vector<Scaling> scalings;
  /// Booleans by which a weight is multiplied after the softmax has counted it, as in dropout.
  std::vector<TermId> kept;
};

/// The region with one axis of keys, which pages and masks of blocks cut into several. A single query that shares its
/// keys with no other is padded to a GEMM's two rows, if tiles can then be skipped.
Region as_attention_takes(const Region& region);

std::optional<AttentionForm> find_attention(const Region& region, bool approximate);

/// The most features of which one thread can hold its part for two rows, beside the scores.
inline int64_t most_features(DType type) { return is_half(type) ? 256 : type == DType::F32 ? 128 : 0; }

}  // namespace warpsmith::strategy
