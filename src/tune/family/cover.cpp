// Members for declared ranges. The guards of a trace cut a piece out of them, and the rest is traced again.
#include <algorithm>
#include <deque>

#include "ir/support/error.h"
#include "ir/support/text.h"
#include "tune/family/family.h"

namespace warpsmith {
namespace {

using family::Box;
using family::Irregular;
using family::Source;
using family::Span;

constexpr int64_t kMemberSpan = 16;  // the ratio of a member's largest size to its smallest
constexpr int64_t kSmallestBottom = 32;
constexpr size_t kMostMembersOfPiece = 40;
constexpr size_t kMostTraces = 40;
constexpr int64_t kStepsSearched = 64;

/// Where one trace stands for the problem.
struct Piece {
  Source source;
  Box box;

  bool holds(const Extents& values) const { return family::holds(box, values) && source.domain.holds(values); }
};

Extents nearest(const Box& box, const Extents& values) {
  Extents found;
  for (const Span& span : box) found.push_back(span.nearest(values[found.size()]));
  return found;
}

class Cutter {
 public:
  Cutter(const Family::Tracer& trace_at, const Extents& example) : trace_at_(trace_at), example_(example) {}

  /// The example's piece comes first.
  std::vector<Piece> cut(const Box& whole) {
    take(whole, example_);
    for (size_t traces = 1; !pending_.empty() && traces < kMostTraces; pending_.pop_front()) {
      const auto [box, values] = pending_.front();
      if (is_covered(values)) continue;
      ++traces;
      try {
        take(box, values);
      } catch (const InputError&) {  // the domain leaves these sizes out
      }
    }
    return std::move(pieces_);
  }

 private:
  bool is_covered(const Extents& values) const {
    return std::ranges::any_of(pieces_, [&](const Piece& piece) { return piece.holds(values); });
  }

  void take(Box rest, const Extents& values) {
    Source source = trace_at_(values);
    const Box box = source.domain.narrowed(rest, values);
    pieces_.push_back({std::move(source), box});
    for (size_t n = 0; n < box.size(); ++n) {
      // Values within one step of the piece are of another remainder, and lie between its own.
      const Range reached{box[n].low - box[n].unit + 1, box[n].high + box[n].unit - 1};
      for (const Range& side : {Range{rest[n].low, reached.low - 1}, Range{reached.high + 1, rest[n].high}}) {
        Box slab = rest;
        slab[n] = rest[n].within(side);
        if (slab[n].low <= slab[n].high) pending_.emplace_back(slab, nearest(slab, example_));
      }
      rest[n] = rest[n].within(reached);
    }
    if (const std::optional<Extents> gap = gap_near(rest, values)) pending_.emplace_back(rest, *gap);
  }

  /// Sizes that a remainder or a condition on several sizes leaves out.
  std::optional<Extents> gap_near(const Box& box, const Extents& values) const {
    for (size_t n = 0; n < box.size(); ++n) {
      Extents tried = values;  // each other's value, and then the neighbours
      for (int64_t step = 1; step <= kStepsSearched; ++step)
        tried.insert(tried.end(), {values[n] + step, values[n] - step});
      for (const int64_t value : tried) {
        Extents moved = values;
        moved[n] = value;
        if (family::holds(box, moved) && !is_covered(moved)) return moved;
      }
    }
    return std::nullopt;
  }

  const Family::Tracer& trace_at_;
  const Extents& example_;
  std::vector<Piece> pieces_;
  std::deque<std::pair<Box, Extents>> pending_;
};

/// The spans that cut a size's own into members, from the top down. Those with wide accesses come first.
std::vector<Span> member_spans(const Span& whole, bool dense) {
  std::vector<Span> spans;
  const Span wide = Span::through(0, {whole.low, whole.high}, Family::kVectorUnit);
  for (const Span& all :
       dense&& whole.unit == 1 && wide.low < wide.high ? std::vector{wide, whole} : std::vector{whole}) {
    for (int64_t high = all.high; high >= all.low; high = spans.back().low - all.unit) {
      const int64_t below = high / kMemberSpan;
      spans.push_back(all.within({below < kSmallestBottom || below <= all.low ? all.low : below + 1, high}));
    }
  }
  return spans;
}

std::vector<Box> member_boxes(const Box& whole, const std::vector<Family::Size>& sizes) {
  std::vector<Box> boxes = {{}};
  for (size_t n = 0; n < whole.size(); ++n) {
    std::vector<Span> spans = member_spans(whole[n], sizes[n].dense);
    if (boxes.size() * spans.size() > kMostMembersOfPiece) spans = {whole[n]};
    std::vector<Box> longer;
    for (const Box& box : boxes) {
      for (const Span& span : spans) longer.emplace_back(box).push_back(span);
    }
    boxes = std::move(longer);
  }
  return boxes;
}

/// The graph over `box`, whose lower ends rise until it is well formed there.
Graph from_where_it_exists(const Source& source, Box& box) {
  for (int64_t least = 2;; least *= 2) {
    try {
      return graph_over(source, box);
    } catch (const InputError&) {
      if (std::ranges::none_of(box, [&](const Span& span) { return span.high > least; })) throw;
      for (Span& span : box) span = span.high > least ? span.within({least, span.high}) : span;
    }
  }
}

/// A size that the code turns into a number gives a piece for each value, and no family.
void require_varying(const std::vector<Piece>& pieces, const Box& whole, const std::string& problem) {
  const family::Domain& domain = pieces[0].source.domain;
  for (size_t n = 0; n < whole.size(); ++n) {
    if (std::ranges::any_of(pieces, [&](const Piece& piece) { return piece.box[n].low < piece.box[n].high; })) continue;
    if (std::ssize(pieces) > whole[n].high - whole[n].low) continue;
    fail<Irregular>("{0}: no one schedule serves {1} from {2} to {3}, as its code holds only where {1} == {4}", problem,
                    domain.names[n], whole[n].low, whole[n].high, pieces[0].box[n].low);
  }
}

}  // namespace

void Family::add_covering(const Source& source, Box box, const Extents& example) {
  Graph graph = from_where_it_exists(source, box);
  Box built = box;
  // With no GPU, code for sizes that are too large to simulate is made to hold for small ones too, and judged there.
  if (!device_->is_cuda() && !options_.will_run) {
    const Extents lows = transformed(built, &Span::low);
    for (Span& span : built) span = span.low < span.high ? Span::through(span.low, {1, span.high}, span.unit) : span;
    built = source.domain.holds(lows) ? source.domain.narrowed(built, lows) : box;
    for (size_t n = 0; n < box.size(); ++n)
      built[n] = Span::through(box[n].low, {built[n].low, box[n].high}, box[n].unit);
    if (built != box) graph = from_where_it_exists(source, built);
    for (size_t n = 0; n < box.size(); ++n) box[n] = box[n].within({built[n].low, built[n].high});
  }
  members_.push_back(make_member(source, graph, box, built, example, device_, options_));
}

Tuned Family::cover(const Tracer& trace_at, const std::vector<Range>& ranges, const Extents& example) {
  Box whole;
  for (size_t n = 0; n < sizes_.size(); ++n) {
    const Span& span = whole.emplace_back(Span{std::max<int64_t>(ranges[n].low, 1), ranges[n].high});
    if (span.low >= span.high) fail("the range of {} must hold two sizes above 0", sizes_[n].name);
    if (!span.holds(example[n]))
      fail("the example has {} = {}, outside [{}, {}]", sizes_[n].name, example[n], span.low, span.high);
  }
  const std::vector<Piece> pieces = Cutter(trace_at, example).cut(whole);
  require_varying(pieces, whole, options_.problem);
  for (const auto& [source, piece] : pieces) {
    for (const Box& box : member_boxes(piece, sizes_)) {
      const std::vector<family::Condition> open = source.domain.open_in(box);
      if (std::ranges::count(open, Index(0), &family::Condition::holds) > 0) continue;
      try {
        add_covering(source, box, example);
      } catch (const InputError& error) {
        fail<Irregular>("{}: no one schedule serves {}: {}", options_.problem, source.domain.describe(box),
                        error.what());
      }
    }
  }
  find_places();
  const auto own = std::ranges::find_if(members_, [&](const family::Member& member) { return member.holds(example); });
  if (own == members_.end()) fail<Irregular>("{}: no schedule serves the example's sizes", options_.problem);
  Tuned tuned = load(*own, example);
  Verdict& verdict = tuned.verdict;
  for (const family::Member& member : members_) {
    const Verdict& each = member.tuned.verdict;
    const GateResult& values = *std::ranges::find(each.gates, "values", &GateResult::name);
    verdict.gates.push_back({"sizes", values.status, each.domain + ": " + values.detail, values.error});
    for (const std::string& warning : each.warnings) {
      if (std::ranges::count(verdict.warnings, warning) == 0) verdict.warnings.push_back(warning);
    }
  }
  verdict.domain = join(members_, "; ", [](const family::Member& member) { return member.tuned.verdict.domain; });
  return tuned;
}

void Family::find_places() {
  for (size_t n = 0; n < sizes_.size(); ++n) {
    const auto varies = [&](const family::Member& member) { return member.built[n].low < member.built[n].high; };
    const auto member = std::ranges::find_if(members_, varies);
    if (member == members_.end())
      fail<Irregular>("{}: its code is another for each value of {}", options_.problem, sizes_[n].name);
    Sizing::Place& place = places_.emplace_back(member->sizing.place_of(family::size_name(n)));
    place.unit /= member->built[n].unit;
    place.residue -= place.unit * member->built[n].offset();
  }
}

std::optional<Tuned> Family::find_for(const std::vector<Extents>& shapes) const {
  Extents values;
  for (const Sizing::Place& place : places_) {
    if (place.input >= shapes.size() || place.axis >= shapes[place.input].size()) return std::nullopt;
    values.push_back(floor_div(shapes[place.input][place.axis] - place.residue, place.unit));
  }
  for (const family::Member& member : members_) {
    if (!member.holds(values)) continue;
    Tuned tuned = load(member, values);
    if (std::ranges::equal(tuned.program->executable().inputs, shapes, {}, &TensorSpec::shape)) return tuned;
  }
  return std::nullopt;
}

}  // namespace warpsmith
