// A block makes one list of live tiles. Each of its warps classifies a tile of the mask at a time.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "compiler/fuse/masks.h"
#include "compiler/strategy/attention/live_tiles.h"
#include "compiler/strategy/attention/online_softmax.h"
#include "compiler/strategy/attention/visible_tiles.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr int64_t kMostClassifyingWarps = 16;
constexpr int64_t kLongestMaskRun = 16;  // of keys, in one thread
constexpr int64_t kListedAtOnce = 4;     // tiles, by one thread
constexpr int kMaskStepsInFlight = 4;

class TileClassifier {
 public:
  TileClassifier(const TileLists& lists, const AttentionForm& form, const Context& context)
      : lists_(lists),
        region_(lists.region),
        form_(form),
        key_(region_.columns[0]),
        b_(region_.tensors, context),
        list_(b_.axis(b_.kernel.grid, "list", lists.count()).index()),
        warp_(b_.axis(
            b_.kernel.threads, "warp",
            std::min(next_power_of_two(std::max(usual(lists.tiles), lists.rows.size()) + 1), kMostClassifyingWarps))),
        lane_(b_.axis(b_.kernel.threads, "lane", context.target.subgroup_size())),
        query_tile_(b_.name("query_tile", list_ % lists.rows.tiles())),
        batch_{point_at(lists.batch, list_ / lists.rows.tiles())},
        visible_(form.visible.places, key_, lists.keys, lists.rows, query_tile_, batch_.values),
        first_(b_.name("first_tile", max(visible_.begin, 0))),
        count_(b_.name("tiles", max(visible_.end - visible_.begin, 1))) {}

  Plan::Step build() {
    if (form_.shown) bound_queries(form_.visible), bound_queries(*form_.shown);
    const Bounds strong = {b_.state("first_strong", Reducer::Min, DType::I32, {}),
                           b_.state("strong_end", Reducer::Max, DType::I32, {})};
    b_.loop("step", ceil_div(count_, warp_.extent), [&](const Index& step) {
      const Index number = step * warp_.extent + warp_.index();
      b_.when(less(number, count_), [&] { classify(b_.name("tile", first_ + number), strong); });
    });
    b_.add(Barrier{});
    list(form_.has_soft_masks() ? b_.apply(Op::Sub, {finite(least_top_of_rows(strong)), b_.number(gap())}) : "");
    b_.kernel.note = "the tiles of a mask that are not empty, for each tile of queries";
    return b_.finish("classify");
  }

 private:
  struct Bounds {
    std::string low, high;
  };

  /// The part of a tile along which something varies.
  struct Extent {
    bool rows;
    bool keys;
  };

  double gap() const { return kMaskGap / form_.scale; }
  /// Whether the masks add so little that a query with such a key needs no fainter ones.
  std::string is_strong(const std::string& top) { return b_.apply(Op::Less, {b_.number(-gap() / 16), top}); }

  /// A top of infinity marks a full tile.
  std::string finite(const std::string& top) { return b_.apply(Op::Minimum, {top, b_.number(FLT_MAX)}); }

  Index as_index(const std::string& value, const Index& bound) {
    return Index::axis(b_.define("found", Lookup{{}, value, bound, 1, /*trusted=*/true}), bound);
  }

  Extent extent_of(TermId id) const {
    return {!axes_used(region_, id, lists_.rows.axes).empty(), !axes_used(region_, id, {key_}).empty()};
  }

  std::string truth(const Index& condition) { return b_.define("holds", Iota{{}, DType::Bool, condition}); }
  std::string all_of(const std::string& a, const std::string& b) { return b_.apply(Op::And, {a, b}); }
  std::string integer(int64_t value) { return b_.define("number", Constant{{}, DType::I32, {0, value}}); }
  Element entry(TileLists::Table table, const Index& place) {
    return {b_.parameter(lists_.tensor(table), true).name, list_ * lists_.tiles + place};
  }

  void accumulate(const std::string& state, const std::string& value, const Axis& run, const Emitter& at) {
    b_.add(Accumulate{state, {value}, run.extent > 1 ? Names{run.name} : Names(), 0, at.placement.all_guards()});
  }

  /// The least of the first value over a tile, and the most of the second.
  Bounds bounds_in(const Index& tile, Extent extent, DType type, const std::function<Bounds(Emitter&)>& values) {
    const int64_t rows = extent.rows ? lists_.rows.size() : 1;
    const int64_t keys = extent.keys ? lists_.keys : 1;
    const Axis run = b_.window_axis(
        "run", std::min({keys, kLongestMaskRun, next_power_of_two(ceil_div(rows * keys, lane_.extent))}));
    const int64_t runs = keys / run.extent;
    const Bounds states = {b_.state("low", Reducer::Min, type, {}), b_.state("high", Reducer::Max, type, {})};
    const auto add = [&](const Index& step) {
      // Lanes that are left over take the last run again.
      const Index piece = b_.name("piece", min(step * lane_.extent + lane_.index(), rows * runs - 1));
      Emitter emitter(region_, b_, batch_);
      if (extent.rows) lists_.rows.place(emitter.placement, query_tile_, piece / runs);
      if (extent.keys) emitter.placement.place({key_}, tile * keys + piece % runs * run.extent + run.index());
      const auto [low, high] = values(emitter);
      accumulate(states.low, b_.apply(Op::Cast, {low}, type), run, emitter);
      accumulate(states.high, b_.apply(Op::Cast, {high}, type), run, emitter);
    };
    b_.loop("part", ceil_div(rows * runs, lane_.extent), add, kMaskStepsInFlight);
    b_.add(Combine{states.low, lane_.name});
    b_.add(Combine{states.high, lane_.name});
    return {b_.read(states.low), b_.read(states.high)};
  }

  /// Whether a condition holds all over a tile, and whether it does anywhere.
  Bounds truth_in(const Index& tile, Extent extent, const std::function<std::string(Emitter&)>& condition) {
    const auto [low, high] = bounds_in(tile, extent, DType::I32, [&](Emitter& at) {
      const std::string holds = condition(at);
      return Bounds{holds, holds};
    });
    return {b_.apply(Op::Less, {integer(0), low}), b_.apply(Op::Less, {integer(0), high})};
  }

  /// A comparison of the queries' integers with the keys', such as their documents, is decided from the ranges of
  /// the two. That may take an empty tile for a mixed one, but not if they are sorted.
  bool compares_lines(TermId id) const {
    const Term& term = region_.terms[id];
    const auto is_line = [&](TermId operand) {
      return is_integer(region_.terms[operand].dtype) && !(extent_of(operand).rows && extent_of(operand).keys);
    };
    return term.kind == Term::Kind::Apply && term.op >= Op::Equal && term.op <= Op::LessEqual &&
           std::ranges::all_of(term.operands, is_line) && extent_of(id).rows && extent_of(id).keys;
  }

  Bounds range_in(const Index& tile, TermId id) {
    if (of_queries_.contains(id)) return of_queries_.at(id);
    const DType type = size_of(region_.terms[id].dtype) < 4 ? DType::I32 : region_.terms[id].dtype;
    return bounds_in(tile, extent_of(id), type, [&](Emitter& at) { return Bounds{at(id), at(id)}; });
  }

  /// The queries' ranges are the same for every tile.
  void bound_queries(const AttentionForm::Conditions& conditions) {
    for (const AttentionForm::Test& test : conditions.tests) {
      for (const TermId side : region_.terms[test.term].operands) {
        if (compares_lines(test.term) && !extent_of(side).keys) of_queries_.emplace(side, range_in(0, side));
      }
    }
  }

  Bounds compared_in(const Index& tile, const Term& term) {
    const Bounds sides[] = {range_in(tile, term.operands[0]), range_in(tile, term.operands[1])};
    const auto compared = [&](Op op, const Bounds& x, const Bounds& y) {
      return Bounds{b_.apply(op, {x.high, y.low}), b_.apply(op, {x.low, y.high})};
    };
    if (term.op == Op::Less || term.op == Op::LessEqual) return compared(term.op, sides[0], sides[1]);
    const Bounds below = compared(Op::LessEqual, sides[0], sides[1]);
    const Bounds above = compared(Op::LessEqual, sides[1], sides[0]);
    const Bounds equal = {all_of(below.low, above.low), all_of(below.high, above.high)};
    return term.op == Op::Equal ? equal : negated(equal);
  }

  Bounds negated(const Bounds& x) { return {b_.apply(Op::Not, {x.high}), b_.apply(Op::Not, {x.low})}; }

  /// Whether the masks leave a score as it is, and what they make of a score of 0.
  Bounds masked_zero(Emitter& at) {
    std::string seen = truth(at(both(visible_.linear, visible_.other)));
    for (const AttentionForm::Test& test : form_.visible.tests) seen = all_of(seen, passes(test, at, b_));
    std::string plain = seen;
    for (const AttentionForm::Test& test : form_.choices) plain = all_of(plain, passes(test, at, b_));
    for (const TermId id : form_.addends)
      plain = all_of(plain, b_.apply(Op::Equal, {at(id), b_.number(0, region_.terms[id].dtype)}));
    for (const TermId id : form_.unmasked) at.known[id] = b_.number(0, region_.terms[id].dtype);
    return {plain, b_.apply(Op::Where, {seen, b_.apply(Op::Cast, {at(form_.score)}), b_.number(-INFINITY)})};
  }

  /// Whether a tile is among those that all queries see by linear conditions, and among those that any does.
  Bounds lies_in(const VisibleTiles& range, const Index& tile) {
    return {truth(both(less_equal(range.clear_begin, tile), less(tile, range.clear_end))),
            truth(both(less_equal(range.begin, tile), less(tile, range.end)))};
  }

  Bounds conditions_in(const Index& tile, const AttentionForm::Conditions& conditions) {
    const VisibleTiles range(conditions.places, key_, lists_.keys, lists_.rows, query_tile_, batch_.values);
    Bounds all = lies_in(range, tile);
    const auto require = [&](const Bounds& holds) { all = {all_of(all.low, holds.low), all_of(all.high, holds.high)}; };
    for (const AttentionForm::Test& test : conditions.tests) {
      const auto value = [&](Emitter& at) { return at(test.term); };
      const Bounds found = compares_lines(test.term) ? compared_in(tile, region_.terms[test.term])
                                                     : truth_in(tile, extent_of(test.term), value);
      require(test.holds ? found : negated(found));
    }
    if (!range.other.is(1)) {
      const Extent extent = {uses_any(range.other, lists_.rows.axes), range.other.uses(key_.name)};
      require(truth_in(tile, extent, [&](Emitter& at) { return truth(at(range.other)); }));
    }
    return all;
  }

  /// The states `strong` get the range of tiles that may have a strong key.
  void classify(const Index& tile, const Bounds& strong) {
    std::string full;
    std::string top = b_.number(0);
    if (form_.shown) {
      const Bounds visible = conditions_in(tile, form_.visible);
      full = visible.low;
      if (form_.has_soft_masks()) {
        const Bounds shown = conditions_in(tile, *form_.shown);
        full = all_of(full, shown.low);
        top = b_.apply(Op::Where, {shown.high, top, b_.number(form_.faint)});
      }
      top = b_.apply(Op::Where, {visible.high, top, b_.number(-INFINITY)});
    } else {
      const Bounds soft = bounds_in(tile, {true, true}, DType::F32, [&](Emitter& at) { return masked_zero(at); });
      full = all_of(lies_in(visible_, tile).low, b_.apply(Op::Less, {b_.number(0), soft.low}));
      top = finite(soft.high);
    }
    const std::string stored = b_.apply(Op::Where, {full, b_.number(INFINITY), top});
    b_.add(Store{entry(TileLists::kTops, tile), stored, {}, less(lane_.index(), 1)});
    if (!form_.has_soft_masks()) return;
    const auto number = [&](const Index& value) { return b_.define("number", Iota{{}, DType::I32, value}); };
    b_.add(Accumulate{strong.low, {b_.apply(Op::Where, {is_strong(top), number(tile), number(lists_.tiles)})}});
    b_.add(Accumulate{strong.high, {b_.apply(Op::Where, {is_strong(top), number(tile + 1), integer(0)})}});
  }

  /// A finite mask hides a key only from a query that has a better one; where it covers a whole row, every key counts.
  /// This is no more than what the masks add to any row's best key. Most rows have a strong one among the last.
  std::string least_top_of_rows(const Bounds& strong) {
    b_.add(Combine{strong.low, warp_.name});
    b_.add(Combine{strong.high, warp_.name});
    const Index first = as_index(b_.read(strong.low), lists_.tiles + 1) * lists_.keys;
    const Index end = as_index(b_.read(strong.high), lists_.tiles + 1) * lists_.keys;
    const Axis run = b_.window_axis("run", kLongestMaskRun / 2);
    const Axes along = lists_.rows.size() == 1 ? Axes{warp_, lane_, run} : Axes{lane_, run};
    const Index last = b_.name("last_runs", max(end - volume(along), 0) / run.extent) * run.extent;
    const std::string of_last = least_top_in(last, 1, along);
    const Index is_in_doubt = as_index(b_.apply(Op::Cast, {b_.apply(Op::Not, {is_strong(of_last)})}, DType::I32), 2);
    const std::string of_all = least_top_in(first, is_in_doubt * ceil_div(max(end - first, 0), volume(along)), along);
    const std::string least = b_.state("least", Reducer::Min, DType::F32, {});
    b_.add(Accumulate{least, {b_.apply(Op::Maximum, {of_last, of_all})}});
    b_.add(Combine{least, warp_.name});
    return b_.read(least);
  }

  /// For a warp's rows, among the keys that the axes `along` cover in some steps.
  std::string least_top_in(const Index& first_key, const Index& steps, const Axes& along) {
    const int64_t rows = lists_.rows.size();
    const std::string least = b_.state("least", Reducer::Min, DType::F32, {});
    const auto add_row = [&](const Index& row_step) {
      const Index row = b_.name("row", min(row_step * warp_.extent + warp_.index(), rows - 1));
      Placement at_row = batch_;
      lists_.rows.place(at_row, query_tile_, row);
      const std::string top = b_.state("row_top", Reducer::Max, DType::F32, {});
      b_.loop("key_step", steps, [&](const Index& step) {
        Emitter emitter(region_, b_, at_row);
        emitter.placement.place({key_}, first_key + step * volume(along) + position_in(along));
        accumulate(top, masked_zero(emitter).high, along.back(), emitter);
      });
      b_.add(Combine{top, lane_.name});
      if (rows == 1) b_.add(Combine{top, warp_.name});
      b_.add(Accumulate{least, {b_.read(top)}, {}, 0, at_row.all_guards()});
    };
    b_.loop("row_step", ceil_div(rows, warp_.extent), add_row, steps.is(1) ? kMaskStepsInFlight : 1);
    return b_.read(least);
  }

  /// Tiles whose tops are below `floor` are left out too, if there is one.
  void list(const std::string& floor) {
    const Axis run = b_.axis(b_.kernel.registers, "listed", kListedAtOnce);
    const std::string mixed = b_.state("mixed", Reducer::Sum, DType::I32, {});
    const std::string full = b_.state("full", Reducer::Sum, DType::I32, {});
    b_.loop("step", ceil_div(count_, volume({lane_, run})), [&](const Index& step) {
      const Index number = step * volume({lane_, run}) + position_in({lane_, run});
      const Index exists = less(number, count_);
      const std::string top = b_.define("top", Load{{}, entry(TileLists::kTops, first_ + number), {}, exists});
      const std::string is_full = b_.apply(Op::Equal, {top, b_.number(INFINITY)});
      std::string skipped = b_.apply(Op::Equal, {top, b_.number(-INFINITY)});
      if (!floor.empty()) skipped = b_.apply(Op::Or, {skipped, b_.apply(Op::Less, {top, floor})});
      const std::string is_mixed = all_of(truth(exists), b_.apply(Op::Not, {b_.apply(Op::Or, {is_full, skipped})}));
      const std::string tile = b_.define("tile", Iota{{}, DType::I32, first_ + number});
      for (const auto& [state, chosen] : {std::pair{mixed, is_mixed}, {full, is_full}}) {
        const std::string running = b_.fresh("running");
        b_.add(Scan{{running}, state, b_.apply(Op::Cast, {chosen}, DType::I32), {}, lane_.name, run.name});
        const Index nth = as_index(b_.apply(Op::Where, {chosen, running, integer(0)}), lists_.tiles + 1);
        const Element to = entry(TileLists::kTiles, state == mixed ? nth - 1 : lists_.tiles - nth);
        b_.add(Store{to, tile, {}, both(less(0, nth), less(warp_.index(), 1))});
      }
    });
    const Array counts = b_.parameter(lists_.tensor(TileLists::kCounts), true);
    const auto store = [&](TileLists::Header word, const std::string& value) {
      const Element to = {counts.name, list_ * TileLists::kHeaderWords + word};
      b_.add(Store{to, value, {}, less(position_in({warp_, lane_}), 1)});
    };
    store(TileLists::kList, b_.define("own", Iota{{}, DType::I32, list_}));
    store(TileLists::kLive, b_.apply(Op::Add, {b_.read(mixed), b_.read(full)}));
    store(TileLists::kMixed, b_.read(mixed));
  }

  const TileLists& lists_;
  const Region& region_;
  const AttentionForm& form_;
  Axis key_;
  Builder b_;
  Index list_;
  Axis warp_, lane_;
  Index query_tile_;
  Placement batch_;
  VisibleTiles visible_;
  Index first_, count_;  // of the tiles that linear conditions leave
  std::map<TermId, Bounds> of_queries_;
};

}  // namespace

Plan::Step classify_tiles(const TileLists& lists, const AttentionForm& form, const Context& context) {
  return TileClassifier(lists, form, context).build();
}

}  // namespace warpsmith::strategy
