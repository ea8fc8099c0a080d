#include "compiler/strategy/copy_ring.h"

#include <algorithm>

#include "compiler/schedule/validate.h"
#include "compiler/strategy/window_loads.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kBankRowBytes = 128;

}  // namespace

void CopyRing::add(const Region& region, TermId id, const Axes& depth, const Lines& rows, const Lines& columns,
                   const EmitterAt& emitter_at) {
  const Term& term = region.terms[id];
  const auto uses = [&](const Lines& side) {
    return uses_any(term.index, side.axes) || uses_any(term.guard, side.axes);
  };
  const bool by_rows = uses(rows);
  if (term.kind != Term::Kind::Load || !region.terms.sources(id).empty() || (by_rows && uses(columns))) return;
  const auto load_at = [=](const Index& line, const Index& position) {
    Emitter emitter = emitter_at(by_rows ? line : 0, by_rows ? 0 : line);
    emitter.placement.place(depth, position);
    return emitter.load_of(id);
  };
  const schedule::Array source = builder_.parameter(term.tensor);
  const int64_t lines = (by_rows ? rows : columns).count;
  Staged each{id, lines, (by_rows ? rows : columns).own, load_at, source};
  const auto load_of = [&](int64_t group, const Index& within) {
    const Index groups = Index::axis("(group)", (steps_.range().high + 1) * step_.depth / group);
    return each.load_at(Index::axis("(line)", lines), groups * group + within);
  };
  for (; each.sharing < step_.depth; each.sharing *= 2) {
    const schedule::Load load = load_of(2 * each.sharing, Index::axis("(within)", 2 * each.sharing));
    if (load.from.offset.uses("(within)") || load.guard.uses("(within)")) break;
  }
  const int64_t size = size_of(source.dtype);
  for (int64_t width = std::min(16 / size, step_.depth / each.sharing); width > 1 && width * size >= 4; width /= 2) {
    const Axis piece{"(piece)", width};
    const schedule::Load load = load_of(width * each.sharing, piece.index() * each.sharing);
    if (!schedule::vector_obstacle(source, load.from.offset, load.guard, piece, static_cast<int>(width)).empty())
      continue;
    const int64_t pieces = step_.depth / each.sharing / width;
    const int64_t threads = volume(builder_.kernel.threads);
    each.round = builder_.axis(builder_.kernel.registers, "round", ceil_div(lines * pieces, threads));
    each.held_lines = each.round.extent > 1 ? ceil_div(each.round.extent * threads, pieces) : lines;
    each.piece = builder_.window_axis("w", width);
    pad(each);
    return staged_.push_back(std::move(each));
  }
}

/// The threads that are served together, which are the readers of neighbouring lines, must read different banks.
void CopyRing::pad(Staged& each) const {
  const int64_t size = size_of(each.array.dtype);
  const int64_t own_bytes = step_.run * size / each.sharing;
  const int64_t line_bytes = step_.depth / each.sharing * size;
  const int64_t gap_bytes = own_bytes > 32 ? 16 : 0;
  const int64_t unit = own_bytes <= 16 ? std::max<int64_t>(step_.readers * own_bytes, 16) : own_bytes == 32 ? 16 : 32;
  const int64_t units = ceil_div(line_bytes + (line_bytes - 1) / kBankRowBytes * gap_bytes, unit);
  each.gap = gap_bytes / size;
  each.pitch = (units | 1) * unit / size;
}

Index CopyRing::place(const Staged& each, const Index& step, const Index& line, const Index& element) const {
  const Index gaps = element / (kBankRowBytes / size_of(each.array.dtype)) * each.gap;
  return (step % stages_ * each.held_lines + line) * each.pitch + element + gaps;
}

void CopyRing::start(int64_t most, int64_t bytes) {
  if (staged_.empty()) return;
  int64_t stage_bytes = 0;
  for (const Staged& each : staged_) stage_bytes += each.held_lines * each.pitch * size_of(each.array.dtype);
  stages_ = std::max<int64_t>(std::min({most, bytes / stage_bytes, steps_.range().high + 1}), 2);
  for (Staged& each : staged_)
    each.array = builder_.shared(each.array.name + "_ring", each.array.dtype, stages_ * each.held_lines * each.pitch);
  builder_.loop("first_step", stages_ - 1, [&](const Index& step) { fill(step); });
}

void CopyRing::fill(const Index& step) {
  builder_.when(less(step, steps_), [&] {
    for (const Staged& each : staged_) {
      const int64_t pieces = step_.depth / each.sharing / each.piece.extent;
      const Index copy = position_in(Axes{each.round} + builder_.kernel.threads);
      const Index element = copy % pieces * each.piece.extent + each.piece.index();
      const Index line = each.round.extent > 1 ? copy / pieces : copy / pieces % each.lines;
      const schedule::Load load = each.load_at(line, step * step_.depth + element * each.sharing);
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
