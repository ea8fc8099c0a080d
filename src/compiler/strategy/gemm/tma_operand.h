#pragma once

#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy {

/// An operand of a GEMM as TMA can read it: a strided tensor that gives 0 outside its bounds.
struct TmaOperand {
  struct Dimension {
    Index coordinate;  // in the region's axes
    Index size;
    Index stride;
  };

  static constexpr const char* kWindow = "(window)";

  int tensor = -1;
  DType dtype{};
  int64_t offset = 0;
  std::vector<Dimension> dimensions;  // the first is dense
  TermId gathered = -1;               // a load whose lines TMA can't find, so that threads copy them

  bool dense_along(const Axis& axis) const { return dimensions[0].coordinate.uses(axis.name); }
  /// The same with these values for some axes.
  TmaOperand at(const Bindings& values) const;
  /// The same, seen through a window of `depth` lines that starts at the variable `kWindow`, and within which `along`
  /// counts. Nothing unless `along` is a dimension of its own, other than the dense one, that holds two such windows.
  std::optional<TmaOperand> with_sliding_depth(const Axis& along, int64_t depth, const TensorUnits::Tma& tma) const;
  /// Puts the densest dimension first, and says whether TMA can then follow the layout.
  bool arrange(const TensorUnits::Tma& tma);
};

/// In an f32's bits: those that TF32 has, and half of the last of them, which rounds when it is added.
constexpr int64_t kTf32Bits = -0x2000;
constexpr int64_t kTf32Half = 0x1000;

/// TF32 lacks the last 13 bits of a subnormal number too, so the low part of a split f32 is held this many times
/// larger. It is the most that can't overflow.
constexpr double kLowPartScale = 0x1p11;

/// How an operand is to be read.
struct Reading {
  Axes free;   // the axes that only this operand has, of which a tile is a box
  Axis along;  // the depth axis of which a tile takes a run
  Axes depth;  // all depth axes
  DType type{};
  bool may_transpose = false;  // it may be dense along the last free axis instead
  /// It is packed with the even places of each 8 of the depth ahead of the odd, which is the order in which an f32 MMA
  /// takes another's result from registers.
  bool evens_first = false;
  double low_scale = kLowPartScale;  // of a split f32
  bool may_look_up = false;          // a coordinate may be a lookup that is the same for a whole tile
  bool must_transpose = false;       // it must be dense along the last free axis
};

/// Finds operands where they lie, or adds launches that pack them into scratch tensors first.
class TmaOperands {
 public:
  TmaOperands(const Region& region, const Context& context)
      : with_scratch(region), region_(region), context_(context) {}

  /// Nothing if the operand is computed, or laid out in a way that TMA can't follow.
  std::optional<TmaOperand> in_place(TermId term, const Reading& reading) const;
  /// Nothing unless the operand is a load of looked-up lines, which are dense and aligned along the depth.
  std::optional<TmaOperand> gathered(TermId term, const Reading& reading) const;
  /// One operand, or for f32 that is not `rounded` to TF32, a high and a low part. None if the operand has too
  /// many dimensions.
  std::vector<TmaOperand> packed(TermId term, const Reading& reading, bool rounded);
  /// The first of those two that works, for an operand that is not f32.
  std::optional<TmaOperand> either(TermId term, const Reading& reading);

  /// `main`, which counts tensors as `with_scratch` does, behind the launches that pack.
  Plan ahead_of(Plan main) const;

  Region with_scratch;  // whose tensors are the region's, and then the scratch

 private:
  const Region& region_;
  const Context& context_;
  const TensorUnits::Tma& tma_ = context_.target.tensor_units().tma;
  Plan packing_;
};

/// Whether an operand's only use of `axis` is in a window, beside another axis, so that no tile can run along it.
bool slides(const Region& region, TermId term, const Axes& free, const Axis& axis, const Target& target);

}  // namespace warpsmith::strategy
