#include "compiler/strategy/ragged/walk.h"

namespace warpsmith::strategy::ragged {

using namespace schedule;

Walk::Walk(const Setting& setting, const WalkAxes& axes, const Bin& bin, const Index& block, Builder& builder,
           Emitter& row)
    : setting_(setting),
      form_(setting.form),
      layout_(setting.layout),
      mapping_(setting.mapping),
      axes_(axes),
      bin_(bin),
      builder_(builder) {
  const Axes threads = {axes_.warp, axes_.member, axes_.lane};
  const auto split = threads.begin() + (bin.team == Bin::Team::Block ? 0 : bin.team == Bin::Team::Warp ? 1 : 2);
  team_ = {split, threads.end()};
  place_ = bin.first_place + block * bin.places_in_block(mapping_) + position_in({threads.begin(), split});
  slice_ = bin.first_slice + (bin.team == Bin::Team::Block ? block : block * axes_.warp.extent + axes_.warp.index());

  const int64_t lines = ceil_div(form_.row.extent, layout_.block_rows);
  const Index line = layout_.rows < 0 ? place_ : number(layout_.rows, place_, lines + 1);
  row_ = line * layout_.block_rows + axes_.block_row.index();
  row.placement.place({form_.row}, row_);
  layout_.storage == Layout::Storage::InPlace ? start_in_place(row) : start_sliced();
}

void Walk::start_in_place(Emitter& row) {
  // Every row of a matrix with one is the same, so the row's guard is not among those of its offsets.
  const Index exists = less(row_, form_.row.length());
  first_entry_ = row(form_.region.terms.variable(form_.span.start));
  const Index length = row(form_.region.terms.variable(form_.span.end)) - first_entry_;
  length_ = builder_.name("length", max(form_.row.extent == 1 ? length * exists : length, 0));
  const int64_t round = volume(team_) * mapping_.unroll;
  rounds_ = (length_ + round - 1) / round;
}

void Walk::start_sliced() {
  const int64_t step_units = bin_.team == Bin::Team::Block ? mapping_.warps : 1;
  if (layout_.starts < 0) {
    first_unit_ = slice_ * bin_.steps * step_units;
    steps_ = bin_.steps;
  } else {
    const int64_t units = layout_.tables[layout_.packed[0].table].numel() / (mapping_.positions() * layout_.run);
    first_unit_ = number(layout_.starts, slice_, units + 1);
    const Index count = max(number(layout_.starts, slice_ + 1, units + 1) - first_unit_, 0) / step_units;
    steps_ = builder_.name("steps", min(count, bin_.steps));
  }
  const bool one_round = bin_.steps <= mapping_.unroll && !steps_.is_constant();
  rounds_ = one_round ? 0 : steps_ / mapping_.unroll;
  has_rest_ = one_round ? 1 : less(0, steps_ % mapping_.unroll);

  if (layout_.lengths >= 0) length_ = number(layout_.lengths, place_, bin_.steps * volume(team_) * layout_.run + 1);
  if (layout_.firsts >= 0) first_entry_ = number(layout_.firsts, place_, form_.entry.extent + 1);
  if (!layout_.diagonals.empty()) row_mask_ = load(layout_.masks, place_);
  for (const Layout::Packed& packed : layout_.packed) {
    if (packed.bases >= 0) bases_[packed.bases] = number(packed.bases, slice_, packed.bound);
  }
}

Index Walk::enter(Emitter& emitter, const Index& round, bool whole) {
  const Index step = round * mapping_.unroll + axes_.step.index();
  const Index along = (step * volume(team_) + position_in(team_)) * layout_.run + axes_.run.index();
  Index holds = less(along, length_);
  if (layout_.storage == Layout::Storage::InPlace) {
    emitter.placement.place({form_.entry}, first_entry_ + along, holds);
    return holds;
  }

  const Index unit = first_unit_ + (bin_.team == Bin::Team::Block ? step * mapping_.warps + axes_.warp.index() : step);
  const int64_t unit_slots = mapping_.positions() * layout_.run;
  const Index in_unit = position_in({axes_.member, axes_.lane, axes_.run});
  const Index slot = unit * unit_slots + in_unit;
  // A slot that holds no entry still has a legal index, so only the reduction waits for the row's length.
  Index stored = whole ? 1 : less(step, steps_);
  if (!whole && !rounds_.is(0)) stored = both(stored, less(axes_.step.index(), mapping_.unroll - 1));
  holds = both(holds, less(axes_.step.index(), whole || rounds_.is(0) ? mapping_.unroll : mapping_.unroll - 1));
  Index reads = stored;
  const Axes block = {axes_.block_row, axes_.block_column};

  for (const Layout::Packed& packed : layout_.packed) {
    if (packed.bound > 0) {
      const Index index = packed.table < 0 ? diagonal_column(along) : packed_index(packed, slot, stored);
      give_indices(builder_, form_, emitter, packed.tensor, index);
    } else {
      const Index place = (unit * volume(block) + position_in(block)) * unit_slots + in_unit;
      give_elements(form_, emitter, packed.tensor, load(packed.table, place, stored, true));
    }
  }
  if (!layout_.diagonals.empty()) {
    reads = less(along, std::ssize(layout_.diagonals));
    holds = both(reads, bit(row_mask_, along));
    if (!bin_.interior) reads = both(reads, within(diagonal_column(along), layout_.packed[0].bound));
  } else if (layout_.masks >= 0) {
    holds = bit(load(layout_.masks, slot, stored, true), position_in(block));
  }
  emitter.placement.place({form_.entry}, first_entry_ + along, holds);
  return reads;
}

std::string Walk::load(int table, const Index& offset, const Index& guard, bool along_run) {
  const Array array = builder_.parameter(setting_.own_tensors + table);
  const int width = along_run ? static_cast<int>(std::min<int64_t>(layout_.run, builder_.vector_of(array.dtype))) : 1;
  const Vector vector = width > 1 ? Vector{axes_.run.name, width} : Vector{};
  return builder_.define(array.name + "_in", Load{{}, {array.name, offset}, vector, guard});
}

Index Walk::bit(const std::string& mask, const Index& place) {
  const DType type = layout_.tables[layout_.masks].dtype == DType::I64 ? DType::I64 : DType::I32;
  const Names shift = {builder_.define("mask", Apply{{}, Op::Cast, {mask}, type}),
                       builder_.define("place", Iota{{}, type, place})};
  const Names lowest = {builder_.define("shifted", Apply{{}, Op::ShiftRight, shift}),
                        builder_.define("one", Constant{{}, type, {0, 1}})};
  const Lookup present{{}, builder_.define("bit", Apply{{}, Op::And, lowest}), 2, 1, true};
  return less(0, Index::axis(builder_.define("present", present), 2));
}

Index Walk::packed_index(const Layout::Packed& packed, const Index& slot, const Index& guard) {
  std::string value = load(packed.table, slot, guard, true);
  if (layout_.tables[packed.table].dtype == DType::I16) {
    const Names low = {builder_.define("wide", Apply{{}, Op::Cast, {value}, DType::I32}),
                       builder_.define("number", Constant{{}, DType::I32, {0, UINT16_MAX}})};
    value = builder_.define("unsigned", Apply{{}, Op::And, low});
  }
  const int64_t bound = packed.bases >= 0 ? std::min<int64_t>(packed.bound, UINT16_MAX + 1) : packed.bound;
  const Index stored = Index::axis(builder_.define("stored", Lookup{{}, value, bound, 1, true}), bound);
  return (packed.bases >= 0 ? stored + bases_.at(packed.bases) : stored) * layout_.block_columns +
         axes_.block_column.index();
}

Index Walk::diagonal_column(const Index& along) const {
  Index column = row_ + layout_.diagonals[0];
  for (int64_t n = 1; n < std::ssize(layout_.diagonals); ++n)
    column = column + less_equal(n, along) * (layout_.diagonals[n] - layout_.diagonals[n - 1]);
  return column;
}

}  // namespace warpsmith::strategy::ragged
