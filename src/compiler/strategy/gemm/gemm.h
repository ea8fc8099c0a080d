#pragma once

#include <array>
#include <optional>

#include "compiler/fuse/region.h"

namespace warpsmith::strategy {

/// Sums of products that share their left factor, with the region's other axes sorted by the factors that use them.
struct Product {
  std::vector<TermId> sums;
  TermId left = -1;
  std::vector<TermId> rights;  // one for each sum
  Axes batch;                  // both factors, or neither
  Axes left_only;
  Axes right_only;
  Axes depth;    // what is summed over
  DType type{};  // in which the factors can go to the tensor cores
  bool tf32 = false;

  /// Whether its f32 factors must each go to the tensor cores as two TF32 numbers.
  bool is_strict() const { return type == DType::F32 && !tf32; }
  /// Whether each step's sum must join the total outside the tensor cores, which cut their sums short.
  bool sums_in_steps() const { return is_fp8(type) || is_strict(); }
  /// The same with the factors' places changed, for one sum.
  Product swapped() const;
};

/// The structure of `sums`, which are contractions. With `approximate`, f32 factors that were widened from 16 bits
/// count as 16-bit ones.
std::optional<Product> find_product(const Region& region, const std::vector<TermId>& sums, bool approximate);

/// The contractions of a region whose folds are nothing else, or those with axes of their own.
std::vector<TermId> column_contractions(const Region& region);
std::vector<TermId> nested_contractions(const Region& region);

/// `id` without the casts that only widen it.
TermId before_widening(const Terms& terms, TermId id);

/// The axes among `axes` that a term varies along.
Axes axes_used(const Region& region, TermId id, const Axes& axes);

}  // namespace warpsmith::strategy
