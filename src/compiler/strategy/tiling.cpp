#include "compiler/strategy/tiling.h"

#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {
namespace {

using Kind = Term::Kind;

constexpr Strategy kTiled = {"tiled", "a block takes"};

class TiledKernel {
 public:
  TiledKernel(const Region& region, const Tiling& tiling, Builder& builder)
      : region_(region),
        tiling_(tiling),
        builder_(builder),
        row_(region, builder_, {}),
        levels_(reduction_levels(region)),
        varies_(region.terms.varying(region.columns, region.columns)),
        per_column_(column_stores(region)) {}

  Plan build() {
    declare_axes();
    place_rows();
    if (tiling_.prologue) tiling_.prologue(builder_, row_, row_thread_, column_thread_);
    region_.columns.empty() ? map() : reduce();
    std::string name = "map";
    for (TermId id = 0; id < region_.terms.size(); ++id) {
      const Term& term = region_.terms[id];
      if (term.reduces_columns())
        name = (term.kind == Kind::Scan ? "running_" : "") + std::string(info(term.reducer).name);
    }
    return builder_.finish(name, region_, kTiled, parameters());
  }

  void add_row(const Index& position) {
    row_.placement.place(tiling_.rows, position, 1);
    region_.columns.empty() ? map() : reduce();
  }

 private:
  /// A run of columns, with the axes along which its elements follow each other.
  struct Segment {
    Index column;
    Index holds;
    Axis outer;
    Axis inner;
    std::optional<Index> slot;  // in a shared array that holds the main segment
  };

  void declare_axes() {
    schedule::Kernel& kernel = builder_.kernel;
    const Tiling& t = tiling_;
    side_block_ = builder_.axis(kernel.grid, "side_block", ceil_div(t.side.length(), t.side_threads * t.side_vector));
    block_ =
        builder_.axis(kernel.grid, "block", ceil_div(length_of(t.rows), t.row_threads * t.row_vector * t.row_unroll));
    part_ = builder_.axis(kernel.grid, "part", t.cluster);
    kernel.cluster = t.cluster;
    if (!t.columns_fastest) column_thread_ = builder_.axis(kernel.threads, "column_thread", t.column_threads);
    side_thread_ = builder_.axis(kernel.threads, "side_thread", t.side_threads);
    row_thread_ = builder_.axis(kernel.threads, region_.columns.empty() ? "thread" : "row_thread", t.row_threads);
    if (t.columns_fastest) column_thread_ = builder_.axis(kernel.threads, "column_thread", t.column_threads);
    row_unroll_ = builder_.axis(kernel.registers, "i", t.row_unroll);
    column_unroll_ = builder_.axis(kernel.registers, "u", t.column_unroll);
    side_vector_ = builder_.axis(kernel.registers, "s", t.side_vector);
    row_vector_ = builder_.axis(kernel.registers, "j", t.row_vector);
    column_vector_ = builder_.axis(kernel.registers, "v", t.column_vector);
  }

  void place_rows() {
    row_.placement.place({tiling_.side}, position_in({side_block_, side_thread_, side_vector_}));
    side_only_ = row_.placement;
    const Index vector = position_in({block_, row_unroll_, row_thread_});
    row_.placement.place(tiling_.rows, vector * row_vector_.extent + row_vector_.index(),
                         less(vector, length_of(tiling_.rows) / row_vector_.extent));
  }

  void map() {
    const auto emit = [&](Emitter& emitter) {
      emitter.load_first(region_.stored_terms());
      emitter.store_all();
    };
    if (volume(region_.rows) == 1 && volume(builder_.kernel.registers) == 1) {
      // Only one thread reads, so the result may go where an input was.
      Emitter alone(region_, builder_, {row_.placement.values});
      return builder_.when(row_.placement.all_guards(), [&] { emit(alone); });
    }
    if (tiling_.stage_side) stage_side();
    emit(row_);
    const Index left_over = length_of(tiling_.rows) % row_vector_.extent;
    builder_.when(both(less(block_.index(), 1), less(row_thread_.index(), left_over)), [&] {
      Emitter tail(region_, builder_, side_only_);
      tail.placement.place(tiling_.rows, row_thread_.index() + (length_of(tiling_.rows) - left_over), 1);
      emit(tail);
    });
  }

  /// A thread's piece of a staged row is rotated by the thread's number, so that neighbours read different banks.
  void stage_side() {
    const Terms& terms = region_.terms;
    const int64_t rows = row_thread_.extent * row_vector_.extent;
    const int64_t width = side_thread_.extent * side_vector_.extent;
    const int64_t threads = volume(builder_.kernel.threads);
    std::vector<TermId> direct;
    for (const TermId id : terms.needed_by(region_.stored_terms())) {
      if (!is_direct_load(terms, id)) continue;
      const int64_t run = builder_.vector_of(terms[id].dtype);
      const Access access{0, terms[id].index};
      direct.push_back(id);
      if (access.stride(tiling_.side) != 1 || access.stride(tiling_.rows.back()) == 0 || width % run != 0 ||
          rows * width % (threads * run) != 0)
        continue;
      const auto place = [&](const Index& row, const Index& column) {
        return row * width + (column / run + row / row_vector_.extent) % (width / run) * run + column % run;
      };
      const Axis round = builder_.axis(builder_.kernel.registers, "round", rows * width / run / threads);
      const Axis within = builder_.axis(builder_.kernel.registers, "k", run);
      const Index element = position_in(Axes{round} + builder_.kernel.threads + Axes{within});
      Emitter copier(region_, builder_, {});
      copier.placement.place({tiling_.side}, side_block_.index() * width + element % width);
      copier.placement.place(tiling_.rows, block_.index() * rows + element / width);
      const schedule::Load load = copier.load_of(id);
      if (load.vector.axis != within.name || load.vector.width != run) continue;
      const schedule::Array array = builder_.shared(load.from.buffer + "_tile", terms[id].dtype, rows * width);
      builder_.add(
          schedule::Copy{{array.name, place(element / width, element % width)}, load.from, load.vector, load.guard});
      const Index own = place(position_in({row_thread_, row_vector_}), position_in({side_thread_, side_vector_}));
      staged_[id] = {{}, {array.name, own}, builder_.widest(array, own, 1)};
      direct.pop_back();
    }
    if (staged_.empty()) return;
    builder_.add(schedule::CommitCopies{});
    row_.load_first(direct);
    builder_.add(schedule::AwaitCopies{});
    builder_.add(schedule::Barrier{});
    for (const auto& [id, load] : staged_) row_.known[id] = builder_.define(load.from.buffer, load);
  }

  void reduce() {
    find_body();
    const int last = *std::ranges::max_element(levels_);
    std::vector<std::vector<const Region::Store*>> stores(last + 1);
    for (size_t n = 0; n < region_.stores.size(); ++n) {
      if (per_column_[n]) stores[levels_[region_.stores[n].value]].push_back(&region_.stores[n]);
    }
    if (tiling_.hold_in_shared) hold_rows(stores[last]);
    for (size_t n = 0; tiling_.loads_ahead && n < region_.stores.size(); ++n) {
      if (!per_column_[n]) row_.load_first(region_.stores[n].sources());
    }
    for (int level = 0; level <= last; ++level) pass(level, stores[level]);
    for (size_t n = 0; n < region_.stores.size(); ++n) {
      if (!per_column_[n]) row_.store(region_.stores[n], both(less(column_thread_.index(), 1), less(part_.index(), 1)));
    }
  }

  /// The body is the run of whole, aligned vectors. In a row of odd length, single elements lie before and after it.
  void find_body() {
    const Index length = length_of(tiling_.columns);
    const int64_t vector = column_vector_.extent;
    const Index offset = accesses_of(region_)[0].offset;
    const Axis& column = tiling_.columns[0];
    if (tiling_.columns.size() == 1 && column.extent >= 2 * vector && offset.factor_of(column.name) == 1 &&
        strides_of(offset, region_.rows + region_.columns)) {
      head_ = -row_(offset - column.index()) % vector;
    }
    vectors_ = max(length - head_, 0) / vector;
    steps_ = ceil_div(length / vector, part_.extent * column_unroll_.extent * column_thread_.extent);
    if (steps_.range().high == 1) steps_ = 1;
    if (!head_.is(0) || !divisible(length, vector)) {
      edge_ = builder_.axis(builder_.kernel.registers, "e", ceil_div(vector - 1, column_thread_.extent));
    }
  }

  Segment body_segment(const Index& step) const {
    const Index round = step * column_unroll_.extent + column_unroll_.index();
    const Index vector =
        (part_.index() * steps_ * column_unroll_.extent + round) * column_thread_.extent + column_thread_.index();
    const Index slot =
        (round * volume(builder_.kernel.threads) + position_in(builder_.kernel.threads)) * column_vector_.extent;
    return {head_ + vector * column_vector_.extent + column_vector_.index(), less(vector, vectors_), column_unroll_,
            column_vector_, slot + column_vector_.index()};
  }

  void for_each_segment(const std::function<void(const Segment&)>& visit) {
    const Index element = position_in({edge_, column_thread_});
    const auto visit_edge = [&](const Index& start, const Index& count) {
      if (!count.is(0)) visit({start + element, both(less(element, count), less(part_.index(), 1)), edge_});
    };
    const Index length = length_of(tiling_.columns);
    visit_edge(0, min(head_, length));
    const auto visit_body = [&](const Index& step) {
      // A thread reads only what it copied, so it needs no barrier, and can start on a step once that has arrived.
      if (arriving_)
        builder_.add(schedule::AwaitCopies{
            steps_.is_constant() ? min(steps_ - 1 - step, schedule::AwaitCopies::kMostPending) : 0});
      visit(body_segment(step));
    };
    const bool unrolls =
        arriving_ && steps_.is_constant() && steps_.constant() <= schedule::AwaitCopies::kMostPending + 1;
    if (!steps_.is(0))
      builder_.loop("step", steps_, visit_body, unrolls ? static_cast<int>(steps_.constant()) : tiling_.loop_unroll);
    arriving_ = false;
    visit_edge(head_ + vectors_ * column_vector_.extent, max(length - head_, 0) % column_vector_.extent);
  }

  Emitter emitter_for(const Segment& segment) const {
    Emitter emitter = row_;
    emitter.placement.place(tiling_.columns, segment.column, segment.holds);
    return emitter;
  }

  /// The terms that are computed anew for each column on the way to `roots`, and the row's terms that they use.
  std::vector<TermId> column_work(const std::vector<TermId>& roots) const {
    return region_.terms.needed_by(roots, [&](TermId id) { return !varies_[id] || !region_.terms[id].own.empty(); });
  }

  void hold_rows(const std::vector<const Region::Store*>& final_stores) {
    std::vector<TermId> later_roots;
    for (const Region::Store* store : final_stores) later_roots.push_back(store->value);
    for (TermId id = 0; id < region_.terms.size(); ++id) {
      if (region_.terms[id].reduces_columns() && levels_[id] > 1) later_roots.push_back(region_.terms[id].operands[0]);
    }
    builder_.loop("step", steps_, [&](const Index& step) {
      const Segment segment = body_segment(step);
      Emitter emitter = emitter_for(segment);
      for (const TermId id : column_work(later_roots)) {
        const Term& term = region_.terms[id];
        if (!is_direct_load(region_.terms, id) || !varies_[id] ||
            region_.tensors[term.tensor].span() < volume(region_.rows + region_.columns))
          continue;
        const schedule::Load load = emitter.load_of(id);
        if (load.vector.axis != column_vector_.name ||
            load.vector.width * size_of(term.dtype) < schedule::Copy::kLeastBytes)
          continue;
        held_[id] = builder_.shared(load.from.buffer + "_held", term.dtype, segment.slot->range().high + 1);
        builder_.add(schedule::Copy{{held_[id].name, *segment.slot}, load.from, load.vector, load.guard});
      }
      builder_.add(schedule::CommitCopies{});
    });
    arriving_ = true;
  }

  /// A reduction that is the same for several of a thread's rows has one state for them all. A nested one is made
  /// for each row, and so is whatever uses it.
  schedule::Names state_axes(TermId reduction) const {
    const auto is_per_row = [&](TermId id) {
      return region_.terms[id].kind == Kind::Scan || !region_.terms[id].own.empty();
    };
    const bool for_each_row = std::ranges::any_of(region_.terms.needed_by({reduction}), is_per_row);
    schedule::Names names;
    for (const Axis& axis : {row_unroll_, side_vector_, row_vector_}) {
      if (axis.extent == 1) continue;
      Axes moved = region_.rows;
      std::erase_if(moved, [&](const Axis& row) { return !row_.placement.values.at(row.name).uses(axis.name); });
      if (for_each_row || row_.placement.all_guards().uses(axis.name) ||
          region_.terms.varying(moved, region_.columns)[reduction])
        names.push_back(axis.name);
    }
    return names;
  }

  /// Walks the columns once: for the reductions of the next level, and the scans and stores of this one.
  void pass(int level, const std::vector<const Region::Store*>& stores) {
    const Terms& terms = region_.terms;
    std::vector<TermId> roots;
    std::vector<TermId> results;
    States states{terms};
    for (TermId id = 0; id < terms.size(); ++id) {
      if (!terms[id].reduces_columns() || levels_[id] != level + (terms[id].kind == Kind::Reduce ? 1 : 0)) continue;
      results.push_back(id);
      if (states.find(id) != nullptr) continue;
      states.all.emplace_back(id, row_.add_state(terms[id], state_axes(id)));
      std::ranges::copy(terms.sources(id), std::back_inserter(roots));
    }
    for (const Region::Store* store : stores) roots.push_back(store->value);
    if (roots.empty()) return;
    for (const TermId id : column_work(roots)) {
      if (!varies_[id]) row_(id);
    }

    for_each_segment([&](const Segment& segment) { walk(segment, roots, states, stores); });
    for (const auto& [id, state] : states.all) {
      if (terms[id].kind == Kind::Scan || column_thread_.extent * part_.extent == 1) continue;
      builder_.add(schedule::Combine{state, column_thread_.name, part_.extent > 1});
    }
    for (const TermId id : results) {
      if (terms[id].kind == Kind::Reduce) row_.known[id] = row_.field(terms[id], *states.find(id));
    }
  }

  void walk(const Segment& segment, const std::vector<TermId>& roots, const States& states,
            const std::vector<const Region::Store*>& stores) {
    const Terms& terms = region_.terms;
    std::map<std::string, schedule::Names> scanned;
    Emitter emitter = emitter_for(segment);
    emitter.provide = [&](Emitter& self, TermId id) -> std::optional<std::string> {
      if (segment.slot && held_.contains(id)) {
        const schedule::Array& array = held_[id];
        return builder_.define(
            array.name, schedule::Load{{}, {array.name, *segment.slot}, builder_.widest(array, *segment.slot, 1)});
      }
      if (terms[id].kind != Kind::Scan) return row_.provide ? row_.provide(self, id) : std::nullopt;
      const std::string& state = *states.find(id);
      if (!scanned.contains(state)) {
        schedule::Scan scan{{},
                            state,
                            self(terms[id].operands[0]),
                            segment.outer.name,
                            column_thread_.name,
                            segment.inner.name,
                            self(terms[id].index),
                            both(self(terms[id].guard), segment.holds)};
        for (const std::string_view field : info(terms[id].reducer).fields) {
          scan.names.push_back(builder_.fresh("running_" + std::string(field)));
        }
        scanned[state] = scan.names;
        builder_.add(std::move(scan));
      }
      return scanned[state][terms[id].field];
    };
    emitter.load_first(roots);
    for (const Region::Store* store : stores) emitter.store(*store);
    for (const auto& [id, state] : states.all) {
      if (terms[id].kind == Kind::Reduce) emitter.accumulate(terms[id], state, {segment.outer, segment.inner});
    }
  }

  Parameters parameters() const {
    const Tiling& t = tiling_;
    Parameters p;
    const auto tile = [&](const std::string& name, int64_t threads, int64_t unroll, int64_t vector,
                          const std::string& lead) {
      p.add(name + "_threads", threads, lead + " {0} thread{s}").add(name + "_vector", vector, " x {0}");
      if (unroll > 1) p.add(name + "_unroll", unroll, ", {0} times over");
    };
    tile("row", t.row_threads, t.row_unroll, t.row_vector, "");
    if (t.rows.size() > 1) p.add("rows_along", t.rows.back().name, " along {0}");
    if (t.side.extent > 1) {
      tile("side", t.side_threads, 1, t.side_vector, " by");
      p.add("side", t.side.name, " along {0}");
    }
    if (!region_.columns.empty()) {
      tile("column", t.column_threads, t.column_unroll, t.column_vector, " of the rows, and of the columns");
      if (!t.columns_fastest && t.column_threads > 1) p.flag("rows_first", ", rows first");
      if (steps_.range().high > 1) p.add("steps", usual(steps_), ", in {0} steps");
    }
    if (!staged_.empty()) p.flag("stage_side", "; the transposed tile passes through shared memory");
    if (t.cluster > 1) p.add("cluster", t.cluster, "; a cluster of {0} shares a row");
    if (t.hold_in_shared) p.flag("hold_in_shared", "; the row is held in shared memory");
    if (t.loop_unroll > 1) p.flag("unrolled", "; the steps are unrolled");
    return p;
  }

  const Region& region_;
  const Tiling& tiling_;
  Builder& builder_;
  Emitter row_;
  Placement side_only_;
  std::vector<int> levels_;
  std::vector<bool> varies_;
  std::vector<bool> per_column_;
  Axis side_block_, block_, part_;
  Axis side_thread_, row_thread_, column_thread_;
  Axis row_unroll_, side_vector_, row_vector_, column_unroll_, column_vector_, edge_;
  Index head_;
  Index vectors_;
  Index steps_ = 1;
  bool arriving_ = false;  // the copies of the held row
  std::map<TermId, schedule::Array> held_;
  std::map<TermId, schedule::Load> staged_;
};

}  // namespace

void Tiling::set_side(const Axis& axis) {
  side = axis;
  std::erase(rows, axis);
}

Tiling in_memory_order(const Region& region) {
  const std::vector<Access> accesses = accesses_of(region);
  return {.rows = by_stride(region.rows, accesses),
          .columns = region.has(Kind::Scan) ? region.columns : by_stride(region.columns, accesses)};
}

Plan tiled_plan(const Region& region, const Tiling& tiling, const Context& context) {
  Builder builder(region.tensors, context);
  return TiledKernel(region, tiling, builder).build();
}

void add_row(const Region& region, const Index& position, Builder& builder) {
  const Tiling one_thread{.rows = region.rows, .columns = in_memory_order(region).columns};
  TiledKernel(region, one_thread, builder).add_row(position);
}

}  // namespace warpsmith::strategy
