#pragma once

#include "compiler/strategy/gemm/side.h"
#include "compiler/strategy/gemm/tma_operand.h"

namespace warpsmith::strategy {

/// The stages in shared memory of one operand, or of several that lie side by side as one wider matrix.
class TmaTile {
 public:
  struct Shape {
    Side side;
    Axis along;
    int64_t depth = 0;   // of a stage
    int sharers = 1;     // blocks that each load a share of every stage for all of them
    int64_t halo = 0;    // more runs of the side's box
    bool paged = false;  // one block loads all the shares, each from a place of its own

    int64_t lines() const { return side.with_halo(halo).size(); }
  };

  /// Whether TMA can cut these operands that way.
  static bool is_possible(const std::vector<TmaOperand>& parts, const Shape& shape, const TensorUnits& units);

  TmaTile(Builder& builder, std::string_view name, std::vector<TmaOperand> parts, Shape shape, int stages);

  int64_t stage_bytes() const { return stage_elements() * size_of(array_.dtype); }
  /// Loads tile `tile` of the side. `others` has the first value of every other axis; `rank` is among the sharers.
  void load(const schedule::Slot& slot, const Index& tile, Bindings others, const Index& rank = 0);
  /// Those that `load` needs among `others`, or that `gather` needs.
  std::vector<TermId> lookups(const Terms& terms) const;
  bool is_gathered() const { return parts_[0].gathered >= 0; }
  /// For a gathered operand: the lines that thread `thread` of a warpgroup copies for a tile, along `copy_rounds`.
  void place_lines(Placement& placement, const Index& tile, const Index& thread) const;
  const Axis& copy_rounds() const { return round_; }
  const Axes& axes() const { return shape_.side.axes; }
  /// Starts those copies. `depth` has the first value of every depth axis.
  void gather(Emitter lines, const Index& slot, const Bindings& depth, const Index& thread) const;
  schedule::Matrix matrix(const Index& slot, const Index& first_row = 0) const;
  /// For a thread to read, in a tile of one operand.
  schedule::Element element(const Index& slot, const Index& row, const Index& depth) const;
  /// The same stage with the side as its depth, for one operand that is dense along its own. It starts at
  /// `first` of that, which is a multiple of a panel's width.
  schedule::Matrix transposed_matrix(const Index& slot, const Index& first = 0) const;

 private:
  int64_t stage_elements() const { return std::ssize(parts_) * shape_.lines() * shape_.depth; }
  Index copied_line(const Index& thread) const;

  Builder& builder_;
  std::vector<TmaOperand> parts_;
  Shape shape_;
  int stages_;
  bool transposed_;
  int64_t width_;  // of a panel
  schedule::Array array_;
  std::vector<std::string> maps_;
  std::vector<std::vector<Index>> coordinates_;
  Axis round_, run_;  // of a thread's copies
};

/// A map of `operand` whose box is `inner` along its first dimension and `outer`'s box along the others, in that order.
/// `coordinates` gets the map's coordinates in the region's axes.
std::string declare_map(Builder& builder, const TmaOperand& operand, int64_t inner, const Side& outer, bool written,
                        std::vector<Index>& coordinates);

}  // namespace warpsmith::strategy
