// Reductions along both axes in one pass, as a norm's backward pass has them. Persistent blocks take rows in turn, each
// in registers, and keep a sum for each column as they go. A second launch adds the blocks' sums in a fixed order.
#include "compiler/strategy/reduce/column_sums.h"

#include <algorithm>
#include <utility>

#include "compiler/strategy/reduce/partials.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

constexpr Strategy kColumnSums = {"column_sums", "persistent blocks also sum each column over their rows, with"};
constexpr int64_t kMostSummedVectors = 4;
constexpr int64_t kFewestRounds = 4;  // or the blocks' sums are nearly as large as what they sum

struct SumsTiling {
  int64_t column_threads;
  int64_t unroll;
  int64_t vector;
  int64_t row_threads;
  int resident;
  int64_t blocks;
  int64_t stages;  // of a ring of rows on their way to shared memory; 1 for none
};

class SummingKernel {
 public:
  /// Each row of threads has a slot of `partials`.
  SummingKernel(const Region& region, const std::vector<SizedTensor>& tensors, const Partials& partials,
                const SumsTiling& tiling, const Context& context)
      : region_(region),
        partials_(partials),
        tiling_(tiling),
        order_(in_memory_order(region)),
        builder_(tensors, context),
        varies_(region.terms.varying(region.columns, region.columns)) {}

  Plan build() {
    schedule::Kernel& kernel = builder_.kernel;
    kernel.resident = tiling_.resident;
    block_ = builder_.axis(kernel.grid, "block", tiling_.blocks);
    row_thread_ = builder_.axis(kernel.threads, "row_thread", tiling_.row_threads);
    column_thread_ = builder_.axis(kernel.threads, "column_thread", tiling_.column_threads);
    unroll_ = builder_.axis(kernel.registers, "u", tiling_.unroll);
    vector_ = builder_.axis(kernel.registers, "v", tiling_.vector);
    rounds_ = ceil_div(volume(region_.rows), tiling_.blocks * tiling_.row_threads);
    for (const Partials::Reduction& each : partials_.reductions()) {
      const DType type = region_.terms[each.value].dtype;
      sums_.push_back(builder_.state("column_sum", Reducer::Sum, type, {unroll_.name, vector_.name}));
    }
    start_ring();
    load_weights();
    builder_.loop("round", rounds_, [&](const Index& round) { take_row(round); });
    store_sums();

    Parameters p;
    p.add("column_threads", tiling_.column_threads, " {0} thread{s}").add("column_vector", tiling_.vector, " x {0}");
    if (tiling_.unroll > 1) p.add("column_unroll", tiling_.unroll, ", {0} times over,");
    p.add("resident", tiling_.resident, " for a row and {0} block{s} on a multiprocessor");
    if (!ring_.empty()) p.add("stages", tiling_.stages, "; rows come through {0} stages of cp.async");
    return builder_.finish("sums", region_, kColumnSums, p);
  }

 private:
  Index column_vector() const { return position_in({unroll_, column_thread_}); }
  Index column() const { return column_vector() * vector_.extent + vector_.index(); }
  Index has_column() const { return less(column_vector(), volume(region_.columns) / vector_.extent); }

  Emitter at_row(const Index& round) {
    Emitter row(region_, builder_, {});
    row.placement.place(order_.rows, round * tiling_.blocks * tiling_.row_threads + position_in({block_, row_thread_}));
    return row;
  }

  Emitter at_columns(Emitter row) const {
    row.placement.place(order_.columns, column(), has_column());
    return row;
  }

  Index slot(TermId load, const Index& round) const {
    const Axes& threads = builder_.kernel.threads;
    const Axes stage = varies_[load] ? Axes{unroll_} + threads + Axes{vector_} : threads;
    return round % tiling_.stages * volume(stage) + position_in(stage);
  }

  /// A row's reductions would otherwise leave memory idle. A thread reads only what it copied, so it needs no barrier.
  void start_ring() {
    const Terms& terms = region_.terms;
    Emitter probe = at_columns(at_row(Index::axis("(round)", rounds_ + tiling_.stages)));
    for (TermId id = 0; id < terms.size() && tiling_.stages > 1; ++id) {
      if (!is_direct_load(terms, id) || !uses_any(terms[id].index, region_.rows)) continue;
      const schedule::Load load = probe.load_of(id);
      if (load.vector.axis != (varies_[id] ? vector_.name : "") ||
          load.vector.width * size_of(terms[id].dtype) < schedule::Copy::kLeastBytes)
        continue;
      const int64_t elements = slot(id, tiling_.stages - 1).range().high + 1;
      ring_[id] = builder_.shared(load.from.buffer + "_ring", terms[id].dtype, elements);
    }
    if (!ring_.empty()) builder_.loop("first_round", tiling_.stages - 1, [&](const Index& round) { fill(round); });
  }

  void fill(const Index& round) {
    Emitter emitter = at_columns(at_row(round));
    for (const auto& [id, array] : ring_) {
      const schedule::Load load = emitter.load_of(id);
      builder_.add(schedule::Copy{{array.name, slot(id, round)}, load.from, load.vector, load.guard});
    }
    builder_.add(schedule::CommitCopies{});
  }

  void load_weights() {
    Emitter columns = at_columns(Emitter(region_, builder_, {}));
    const std::vector<bool> by_row = region_.terms.varying(region_.rows, region_.columns);
    for (TermId id = 0; id < region_.terms.size(); ++id) {
      if (is_direct_load(region_.terms, id) && !by_row[id]) columns(id);
    }
  }

  void take_row(const Index& round) {
    const Terms& terms = region_.terms;
    if (!ring_.empty()) fill(round + tiling_.stages - 1);
    Emitter row = at_row(round);
    Emitter each = at_columns(row);
    for (TermId id = 0; id < terms.size(); ++id) {
      if (is_direct_load(terms, id) && !ring_.contains(id)) each(id);
    }
    if (!ring_.empty()) builder_.add(schedule::AwaitCopies{tiling_.stages - 1});
    for (const auto& [id, array] : ring_) {
      const Index own = slot(id, round);
      each.known[id] =
          builder_.define(array.name, schedule::Load{{}, {array.name, own}, builder_.widest(array, own, 1)});
      if (!varies_[id]) row.known[id] = each.known[id];
    }
    reduce(row, each);

    const std::vector<bool> per_column = column_stores(region_);
    auto sum = sums_.begin();
    for (const Partials::Reduction& total : partials_.reductions())
      builder_.add(schedule::Accumulate{*sum++, {each(total.value)}, {}, 0, row.placement.all_guards()});
    for (size_t n = 0; n < region_.stores.size(); ++n) {
      const Region::Store& store = region_.stores[n];
      if (store.total) continue;
      if (per_column[n]) {
        each.store(store);
      } else {
        row.store(store, less(column_thread_.index(), 1));
      }
    }
  }

  void reduce(Emitter& row, Emitter& each) {
    const Terms& terms = region_.terms;
    const std::vector<int> levels = reduction_levels(region_);
    States states{terms};
    for (int level = 1; level <= std::ranges::max(levels); ++level) {
      const size_t first = states.all.size();
      for (TermId id = 0; id < terms.size(); ++id) {
        if (!terms[id].reduces_columns() || levels[id] != level || states.find(id) != nullptr) continue;
        states.all.emplace_back(id, each.add_state(terms[id], {}));
        each.accumulate(terms[id], states.all.back().second, {unroll_, vector_});
      }
      for (size_t n = first; n < states.all.size() && column_thread_.extent > 1; ++n)
        builder_.add(schedule::Combine{states.all[n].second, column_thread_.name});
      for (TermId id = 0; id < terms.size(); ++id) {
        if (terms[id].reduces_columns() && levels[id] == level)
          row.known[id] = each.known[id] = row.field(terms[id], *states.find(id));
      }
    }
  }

  void store_sums() {
    auto sum = sums_.begin();
    for (const Partials::Reduction& each : partials_.reductions())
      partials_.store(builder_, each, *sum++, position_in({block_, row_thread_}), column(), has_column());
  }

  const Region& region_;
  const Partials& partials_;
  SumsTiling tiling_;
  Tiling order_;
  Builder builder_;
  std::vector<bool> varies_;
  Axis block_, row_thread_, column_thread_, unroll_, vector_;
  int64_t rounds_ = 1;
  std::vector<std::string> sums_;
  std::map<TermId, schedule::Array> ring_;
};

void offer_sums(const Region& region, SumsTiling tiling, const Context& context, Plans& plans) {
  const int64_t threads = tiling.column_threads * tiling.row_threads;
  // Beside the sums and a row, a thread has room for little at more than half of a multiprocessor's threads.
  for (const int share : {2, 3, 4}) {
    tiling.resident =
        static_cast<int>(std::max<int64_t>(context.target.threads_per_multiprocessor / share / threads, 1));
    tiling.blocks = std::clamp<int64_t>(volume(region.rows) / (kFewestRounds * tiling.row_threads), 1,
                                        int64_t{context.target.multiprocessors} * tiling.resident);
    std::vector<SizedTensor> tensors = region.tensors;
    const Partials partials(region, in_memory_order(region).columns, tiling.blocks * tiling.row_threads, tensors);
    const Plan::Step last = partials.merging(context);
    for (const int stages : {3, 2, 1}) {
      tiling.stages = stages;
      if (stages > 1 && !context.target.features().async_copies) continue;
      Plan plan = SummingKernel(region, tensors, partials, tiling, context).build();
      plan.steps.push_back(last);
      plan.scratch = partials.scratch();
      offer(std::move(plan), context, plans);
    }
  }
}

}  // namespace

Plans plans_with_column_sums(const Region& region, const Context& context) {
  const ThreadLimits& limits = context.target.features().threads;
  const int64_t vector = dividing_vector(in_memory_order(region).columns.back().length(),
                                         vector_length(accesses_of(region), context.target));
  const int64_t vectors = volume(region.columns) / vector;
  Plans plans;
  int64_t previous = 0;
  for (int64_t unroll = 1; unroll <= kMostSummedVectors; ++unroll) {
    const int64_t needed = ceil_div(vectors, unroll);
    const int64_t threads = needed <= limits.subgroup ? next_power_of_two(needed) : round_up(needed, limits.subgroup);
    if (threads > limits.block || threads == std::exchange(previous, threads)) continue;
    if (unroll > 1 && unroll * vector * region.terms.size() > kMostUnrolledTerms) break;
    offer_sums(region, {threads, unroll, vector, std::max<int64_t>(kSmallBlock / threads, 1)}, context, plans);
  }
  rank(plans);
  return plans;
}

}  // namespace warpsmith::strategy
