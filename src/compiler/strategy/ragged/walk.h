#pragma once

#include "compiler/strategy/ragged/steps.h"

namespace warpsmith::strategy::ragged {

/// The axes of a ragged kernel that are about rows and entries.
struct WalkAxes {
  Axis warp, member, lane;                  // threads
  Axis block_row, step, run, block_column;  // registers

  Axes entries() const { return {step, run, block_column}; }
};

/// Takes the threads of one bin to their rows, and along those rows' entries.
class Walk {
 public:
  /// Places `row`, and reads what it takes to know the number of rounds. `block` counts from the bin's first.
  Walk(const Setting& setting, const WalkAxes& axes, const Bin& bin, const Index& block, Builder& builder,
       Emitter& row);

  /// The thread axes that share a row.
  const Axes& team() const { return team_; }
  /// Whole rounds, whose loads need no guards, and the condition on which a last one that is not whole follows. Guards
  /// in every round would outnumber the predicate registers, and the loads would then wait for each other.
  const Index& rounds() const { return rounds_; }
  const Index& has_rest() const { return has_rest_; }

  /// Places `emitter` at a round's entries, and gives it their packed elements. The result says where what the
  /// entries' indices point to may be read, which may be at more places than there are entries.
  Index enter(Emitter& emitter, const Index& round, bool whole);

 private:
  void start_in_place(Emitter& row);
  void start_sliced();
  std::string load(int table, const Index& offset, const Index& guard = 1, bool along_run = false);
  Index number(int table, const Index& offset, int64_t bound) {
    return table_number(builder_, setting_, table, offset, bound);
  }
  Index bit(const std::string& mask, const Index& place);
  Index packed_index(const Layout::Packed& packed, const Index& slot, const Index& guard);
  Index diagonal_column(const Index& along) const;

  const Setting& setting_;
  const Form& form_;
  const Layout& layout_;
  const Mapping& mapping_;
  const WalkAxes& axes_;
  const Bin& bin_;
  Builder& builder_;

  Axes team_;
  Index place_;
  Index slice_;
  Index row_;
  Index steps_;
  Index rounds_;
  Index has_rest_;
  Index first_entry_;
  Index length_;
  Index first_unit_;
  std::string row_mask_;
  std::map<int, Index> bases_;
};

}  // namespace warpsmith::strategy::ragged
