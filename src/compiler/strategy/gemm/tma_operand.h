#pragma once

#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy {

/// A factor of a product as the copy engine can read it: a strided tensor that gives 0 outside its bounds.
struct Operand {
  struct Dimension {
    Index coordinate;  // in the region's axes
    Index size;
    Index stride;
  };

  int tensor = -1;
  DType dtype{};
  int64_t offset = 0;
  std::vector<Dimension> dimensions;  // the first is dense

  bool dense_along(const Axis& axis) const { return dimensions[0].coordinate.uses(axis.name); }
  /// The same with these values for some axes.
  Operand at(const Bindings& values) const;
  /// Puts the densest dimension first, and says whether the copy engine can then follow the layout.
  bool arrange();
};

/// TF32 lacks the last 13 bits of a subnormal number too, so the low part of a split f32 is held this many times
/// larger. It is the most that can't overflow.
constexpr double kLowPartScale = 0x1p11;

/// How a factor is to be read.
struct Reading {
  Axes free;   // the axes that only this factor has, of which a tile is a box
  Axis along;  // the depth axis of which a tile takes a run
  Axes depth;  // all depth axes
  DType type{};
  bool may_transpose = false;  // it may be dense along the last free axis instead
  /// It is packed with the even places of each 8 of the depth ahead of the odd, which is the order in which an f32 MMA
  /// takes another's result from registers.
  bool evens_first = false;
  double low_scale = kLowPartScale;  // of a split f32
};

/// Finds operands where they lie, or adds launches that pack them into scratch tensors first.
class Operands {
 public:
  Operands(const Region& region, const Context& context)
      : tensors(region.tensors), region_(region), context_(context) {}

  /// Nothing if the factor is computed, or laid out in a way that the copy engine can't follow.
  std::optional<Operand> in_place(TermId factor, const Reading& reading) const;
  /// One operand, or for f32 that is not `rounded` to TF32, a high and a low part. None if the factor has too
  /// many dimensions.
  std::vector<Operand> packed(TermId factor, const Reading& reading, bool rounded);
  /// The first of those two that works, for a factor that is not f32.
  std::optional<Operand> either(TermId factor, const Reading& reading);

  /// `main`, which counts tensors as `tensors` does, behind the launches that pack.
  Plan ahead_of(Plan main) const;

  std::vector<SizedTensor> tensors;  // the region's, and then the scratch

 private:
  const Region& region_;
  const Context& context_;
  Plan packing_;
};

/// `region` with `tensors`, which are its own and then the scratch that holds packed factors.
Region with_tensors(Region region, const std::vector<SizedTensor>& tensors);

/// Whether a factor's only use of `axis` is in a window, beside another axis, so that no tile can run along it.
bool slides(const Region& region, TermId factor, const Axes& free, const Axis& axis);

}  // namespace warpsmith::strategy
