#include "compiler/strategy/copy_ring.h"

#include <algorithm>

#include "compiler/strategy/window_loads.h"

namespace warpsmith::strategy {

BlockTile::BlockTile(const Region& region, Builder& builder, Axes batch, Lines rows, Lines columns)
    : region(region), builder(builder), batch(std::move(batch)), rows(std::move(rows)), columns(std::move(columns)) {
  Axes& grid = builder.kernel.grid;
  batch_block = builder.axis(grid, "batch", length_of(this->batch));
  row_block = builder.axis(grid, "row_block", ceil_div(length_of(this->rows.axes), this->rows.count));
  column_block = builder.axis(grid, "column_block", ceil_div(length_of(this->columns.axes), this->columns.count));
}

Emitter BlockTile::at(const Index& row, const Index& column) const {
  Emitter emitter(region, builder, {});
  emitter.placement.place(batch, batch_block.index(), 1);
  emitter.placement.place(rows.axes, row_block.index() * rows.count + row);
  emitter.placement.place(columns.axes, column_block.index() * columns.count + column);
  return emitter;
}

void CopyRing::add(const std::vector<TermId>& roots, const Index& own_row, const Index& own_column) {
  const Terms& terms = tile_.region.terms;
  for (const TermId id : terms.needed_by(roots)) {
    const auto uses = [&](const Axes& axes) {
      return uses_any(terms[id].index, axes) || uses_any(terms[id].guard, axes);
    };
    const bool by_rows = uses(tile_.rows.axes);
    if (!is_direct_load(terms, id) || (by_rows && uses(tile_.columns.axes))) continue;
    stage({id, by_rows, (by_rows ? tile_.rows : tile_.columns).count, by_rows ? own_row : own_column,
           builder_.parameter(terms[id].tensor)});
  }
}

schedule::Load CopyRing::load_at(const Staged& each, const Index& line, const Index& position) const {
  Emitter emitter = each.by_rows ? tile_.at(line, 0) : tile_.at(0, line);
  emitter.placement.place(depth_, position);
  return emitter.load_of(each.term);
}

void CopyRing::stage(Staged each) {
  const auto load_of = [&](int64_t group, const Index& within) {
    const Index groups = Index::axis("(group)", (steps_.range().high + 1) * step_.depth / group);
    return load_at(each, Index::axis("(line)", each.lines), groups * group + within);
  };
  for (; each.sharing < step_.depth; each.sharing *= 2) {
    const schedule::Load load = load_of(2 * each.sharing, Index::axis("(within)", 2 * each.sharing));
    if (load.from.offset.uses("(within)") || load.guard.uses("(within)")) break;
  }
  const DType type = each.array.dtype;
  for (int64_t width = std::min<int64_t>(builder_.vector_of(type), step_.depth / each.sharing);
       width > 1 && width * size_of(type) >= schedule::Copy::kLeastBytes; width /= 2) {
    const Axis piece{"(piece)", width};
    const schedule::Load load = load_of(width * each.sharing, piece.index() * each.sharing);
    if (!builder_.is_vector(each.array, load.from.offset, load.guard, piece, width)) continue;
    const int64_t pieces = step_.depth / each.sharing / width;
    const int64_t threads = volume(builder_.kernel.threads);
    each.round = builder_.axis(builder_.kernel.registers, "round", ceil_div(each.lines * pieces, threads));
    each.held_lines = each.round.extent > 1 ? ceil_div(each.round.extent * threads, pieces) : each.lines;
    each.piece = builder_.window_axis("w", width);
    pad(each);
    return staged_.push_back(std::move(each));
  }
  if (builder_.target.features().copies_through_registers && each.sharing == 1) stage_transposed(std::move(each));
}

void CopyRing::stage_transposed(Staged each) {
  const int64_t threads = volume(builder_.kernel.threads);
  const Index position = Index::axis("(position)", (steps_.range().high + 1) * step_.depth);
  int64_t width = builder_.vector_of(each.array.dtype);
  for (; width > 1; width /= 2) {
    if (each.lines % width != 0) continue;
    const Axis piece{"(piece)", width};
    const schedule::Load load =
        load_at(each, Index::axis("(line)", each.lines / width) * width + piece.index(), position);
    if (builder_.is_vector(each.array, load.from.offset, load.guard, piece, width)) break;
  }
  each.transposed = true;
  each.round = builder_.axis(builder_.kernel.registers, "round", ceil_div(each.lines / width * step_.depth, threads));
  each.piece = builder_.window_axis("w", width);
  each.held_lines = ceil_div(each.round.extent * threads, each.lines / width);
  each.pitch = each.lines;
  // The readers of one line are a run of positions apart, and each has a vector's width of banks.
  each.gap = step_.readers > 1 ? builder_.vector_of(each.array.dtype) : 0;
  staged_.push_back(std::move(each));
}

int64_t CopyRing::stage_elements(const Staged& each) const {
  return each.held_lines * each.pitch + (each.transposed ? ceil_div(each.held_lines, step_.run) * each.gap : 0);
}

/// The threads that are served together, which are the readers of neighbouring lines, must read different banks.
void CopyRing::pad(Staged& each) const {
  const int64_t size = size_of(each.array.dtype);
  const int64_t own_bytes = step_.run * size / each.sharing;
  const int64_t line_bytes = step_.depth / each.sharing * size;
  const int64_t vector = builder_.target.memories().vector_bytes;
  const int64_t gap_bytes = own_bytes > 2 * vector ? vector : 0;
  const int64_t unit = own_bytes <= vector       ? std::max(step_.readers * own_bytes, vector)
                       : own_bytes == 2 * vector ? vector
                                                 : 2 * vector;
  const int64_t units = ceil_div(line_bytes + (line_bytes - 1) / bank_row_bytes() * gap_bytes, unit);
  each.gap = gap_bytes / size;
  each.pitch = (units | 1) * unit / size;
}

Index CopyRing::place(const Staged& each, const Index& step, const Index& line, const Index& element) const {
  if (each.transposed)
    return step % stages_ * stage_elements(each) + element * each.pitch + element / step_.run * each.gap + line;
  const Index gaps = element / (bank_row_bytes() / size_of(each.array.dtype)) * each.gap;
  return (step % stages_ * each.held_lines + line) * each.pitch + element + gaps;
}

void CopyRing::start(int64_t most, int64_t bytes) {
  if (staged_.empty()) return;
  int64_t stage_bytes = 0;
  for (const Staged& each : staged_) stage_bytes += stage_elements(each) * size_of(each.array.dtype);
  if (builder_.target.features().copies_through_registers) most = 2;
  stages_ = std::max<int64_t>(std::min({most, bytes / stage_bytes, steps_.range().high + 1}), 2);
  for (Staged& each : staged_)
    each.array = builder_.shared(each.array.name + "_ring", each.array.dtype, stages_ * stage_elements(each));
  builder_.loop("first_step", stages_ - 1, [&](const Index& step) { fill(step); });
}

void CopyRing::fill(const Index& step) {
  builder_.when(less(step, steps_), [&] {
    for (const Staged& each : staged_) {
      if (each.transposed) {
        fill_transposed(each, step);
        continue;
      }
      const int64_t pieces = step_.depth / each.sharing / each.piece.extent;
      const Index copy = position_in(Axes{each.round} + builder_.kernel.threads);
      const Index element = copy % pieces * each.piece.extent + each.piece.index();
      const Index line = each.round.extent > 1 ? copy / pieces : copy / pieces % each.lines;
      const schedule::Load load = load_at(each, line, step * step_.depth + element * each.sharing);
      builder_.when(less(position_in(builder_.kernel.threads), each.lines * pieces), [&] {
        builder_.add(schedule::Copy{{each.array.name, place(each, step, line, element)},
                                    load.from,
                                    {each.piece.name, static_cast<int>(each.piece.extent)},
                                    both(load.guard, less(line, each.lines))});
      });
    }
  });
  builder_.add(schedule::CommitCopies{});
}

void CopyRing::fill_transposed(const Staged& each, const Index& step) {
  const int64_t pieces = each.lines / each.piece.extent;
  const Index copy = position_in(Axes{each.round} + builder_.kernel.threads);
  const Index line = copy % pieces * each.piece.extent + each.piece.index();
  const schedule::Load load = load_at(each, line, step * step_.depth + copy / pieces);
  builder_.add(schedule::Copy{{each.array.name, place(each, step, line, copy / pieces)},
                              load.from,
                              {each.piece.name, static_cast<int>(each.piece.extent)},
                              both(load.guard, less(copy / pieces, step_.depth))});
}

void CopyRing::advance(const Index& step) {
  if (staged_.empty()) return;
  builder_.add(schedule::AwaitCopies{stages_ - 2});
  builder_.add(schedule::Barrier{});  // all have read the stage that is filled next
  fill(step + stages_ - 1);
}

void CopyRing::read(const Index& step, const Index& own, Emitter& emitter) {
  for (const Staged& each : staged_) {
    const Index offset = place(each, step, each.own_line, own / each.sharing);
    const schedule::Load load{{}, {each.array.name, offset}, builder_.widest(each.array, offset, 1)};
    const std::optional<std::string> window =
        each.sharing > 1 ? load_as_window(builder_, each.array, load) : std::nullopt;
    emitter.known[each.term] = window ? *window : builder_.define(each.array.name, load);
  }
}

}  // namespace warpsmith::strategy
