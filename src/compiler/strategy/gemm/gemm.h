#pragma once

#include <array>
#include <optional>

#include "compiler/fuse/ragged.h"
#include "compiler/fuse/region.h"

namespace warpsmith::strategy {

/// Sums of products that share their left operand, with the region's other axes sorted by the operands that use them.
struct Gemm {
  std::vector<TermId> sums;
  TermId left = -1;
  std::vector<TermId> rights;  // one for each sum
  Axes batch;                  // both operands, or neither
  Axes left_only;
  Axes right_only;
  Axes depth;    // what is summed over
  DType type{};  // in which the operands can go to the tensor cores
  bool tf32 = false;
  bool widened = false;  // its 16-bit operands stand for f32 ones, whose precision the sum must have
  /// What an operand is multiplied by, a step of the depth at a time; see block_scales.h.
  std::vector<TermId> left_scales;
  std::vector<std::vector<TermId>> right_scales;  // for each sum, or empty
  std::optional<RaggedSpan> span;  // the part of the depth that is summed, which changes only along the batch

  /// Whether its f32 operands must each go to the tensor cores as two TF32 numbers.
  bool is_strict() const { return type == DType::F32 && !tf32; }
  /// Whether each step's sum must join the total outside the tensor cores, which cut their sums short.
  bool sums_in_steps() const { return promotes() || is_strict(); }
  /// The same, for operands of one part each.
  bool promotes() const { return is_fp8(type) || widened; }
  /// The same with the operands' places changed, for one sum.
  Gemm swapped() const;
};

/// The structure of `sums`, which are GEMMs. With `approximate`, f32 operands that were widened from 16 bits
/// count as 16-bit ones.
std::optional<Gemm> find_gemm(const Region& region, const std::vector<TermId>& sums, bool approximate);

/// A strict GEMM of widened operands, as one of 16 bits. Their products are exact there too, at a sixth of the work.
std::optional<Gemm> with_narrow_operands(const Region& region, Gemm gemm);

/// The GEMMs of a region whose reductions are nothing else, or those with axes of their own.
std::vector<TermId> column_gemms(const Region& region);
std::vector<TermId> nested_gemms(const Region& region);

/// `id` without the casts that only widen it.
TermId before_widening(const Terms& terms, TermId id);

/// The axes among `axes` that a term uses other than by way of `lookups`.
Axes axes_used_beside(const Region& region, TermId id, const Axes& axes, const std::vector<TermId>& lookups);

/// The lookups that a term's own loads use, and that don't vary along `axes`.
std::vector<TermId> steady_lookups(const Region& region, TermId id, const Axes& axes);

/// The axes among `axes` that a term varies along.
Axes axes_used(const Region& region, TermId id, const Axes& axes);

}  // namespace warpsmith::strategy
