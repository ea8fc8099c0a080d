// Folds over every pair of a row of one tensor and a row of another that the tensor cores can't take: distances,
// products in other semirings, and those of float64 or wide integers. They are tiled as a matrix product is. A block's
// rows pass through shared memory, and each thread folds a tile of pairs, so that a load serves several of them.

#include <algorithm>
#include <bit>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/copy_ring.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

constexpr Strategy kPairwise = {"pairwise", "pairwise"};
constexpr int64_t kSideThreads = 16;
constexpr int64_t kStageLineBytes = 128;

/// The rows, by which of the two tensors moves along them.
struct Pairs {
  Axes batch, down, across, depth;
  int element_bytes = 0;
};

std::optional<Pairs> find_pairs(const Region& region) {
  const std::vector<int> levels = fold_levels(region);
  const auto nests = [&](TermId id) { return levels[id] > 1 || !region.terms[id].own.empty(); };
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (nests(id) || region.terms[id].kind == Term::Kind::Scan) return std::nullopt;
  }
  std::vector<Access> loads = accesses_of(region);
  std::erase_if(loads, [&](const Access& each) { return each.stores || !uses_any(each.offset, region.columns); });
  if (std::ranges::count(column_stores(region), true) > 0) return std::nullopt;
  const Tiling order = in_memory_order(region);
  for (const Access& other : loads) {
    Pairs pairs{.depth = order.columns, .element_bytes = std::max(loads[0].element_bytes, other.element_bytes)};
    for (const Axis& axis : by_stride(region.rows, {{0, region.stores[0].offset}})) {
      const bool first = loads[0].offset.uses(axis.name);
      (first == other.offset.uses(axis.name) ? pairs.batch : first ? pairs.down : pairs.across).push_back(axis);
    }
    if (volume(pairs.down) < kSideThreads || volume(pairs.across) < kSideThreads) continue;
    const Access store{0, region.stores[0].offset};
    if (store.stride(pairs.down.back()) < store.stride(pairs.across.back())) std::swap(pairs.down, pairs.across);
    return pairs;
  }
  return std::nullopt;
}

class PairFold {
 public:
  PairFold(const Region& region, const Pairs& pairs, int64_t rows, int64_t columns, const Context& context)
      : region_(region), pairs_(pairs), builder_(region.tensors), shared_bytes_(context.target.shared_bytes_per_block) {
    schedule::Kernel& kernel = builder_.kernel;
    kernel.approximate = context.approximate;
    batch_ = builder_.axis(kernel.grid, "batch", length_of(pairs.batch));
    row_block_ = builder_.axis(kernel.grid, "row_block", ceil_div(length_of(pairs.down), rows * kSideThreads));
    column_block_ =
        builder_.axis(kernel.grid, "column_block", ceil_div(length_of(pairs.across), columns * kSideThreads));
    row_thread_ = builder_.axis(kernel.threads, "row_thread", kSideThreads);
    column_thread_ = builder_.axis(kernel.threads, "column_thread", kSideThreads);
    row_ = builder_.axis(kernel.registers, "i", rows);
    column_ = builder_.axis(kernel.registers, "j", columns);
    run_ = builder_.axis(kernel.registers, "k", std::min(16 / pairs.element_bytes, 4));
  }

  Plan build() {
    Emitter result = emitter_at(own_row(), own_column());
    std::vector<std::pair<TermId, std::string>> states;
    std::vector<TermId> elements;
    const auto state_of = [&](TermId id) {
      return std::ranges::find_if(
          states, [&](const auto& each) { return same_state(region_.terms[each.first], region_.terms[id]); });
    };
    for (TermId id = 0; id < region_.terms.size(); ++id) {
      if (!region_.terms[id].folds_columns() || state_of(id) != states.end()) continue;
      const schedule::State state = result.state_for(region_.terms[id], {row_.name, column_.name});
      builder_.add(state);
      states.emplace_back(id, state.name);
      std::ranges::copy(region_.terms.sources(id), std::back_inserter(elements));
    }
    walk_depth(states, elements);
    for (TermId id = 0; id < region_.terms.size(); ++id) {
      if (region_.terms[id].folds_columns()) result.known[id] = result.field(region_.terms[id], state_of(id)->second);
    }
    for (const Region::Store& store : region_.stores) result.store(store);
    Parameters parameters;
    parameters.add("rows", lines(row_), ", in tiles of {0}").add("columns", lines(column_), " x {0}");
    return builder_.finish(info(region_.terms[states[0].first].reducer).name, region_, kPairwise, parameters);
  }

 private:
  static int64_t lines(const Axis& own) { return own.extent * kSideThreads; }
  Index own_row() const { return position_in({row_, row_thread_}); }
  Index own_column() const { return position_in({column_, column_thread_}); }

  Emitter emitter_at(const Index& row, const Index& column) {
    Emitter emitter(region_, builder_, {});
    emitter.placement.place(pairs_.batch, batch_.index(), 1);
    emitter.placement.place(pairs_.down, row_block_.index() * lines(row_) + row);
    emitter.placement.place(pairs_.across, column_block_.index() * lines(column_) + column);
    return emitter;
  }

  void walk_depth(const std::vector<std::pair<TermId, std::string>>& states, const std::vector<TermId>& elements) {
    const int64_t depth =
        std::min<int64_t>(kStageLineBytes / pairs_.element_bytes,
                          std::max<int64_t>(run_.extent, std::bit_ceil(uint64_t(volume(pairs_.depth)))));
    const Index steps = ceil_div(length_of(pairs_.depth), depth);
    CopyRing ring(builder_, {depth, run_.extent, 1}, steps);
    for (const TermId id : region_.terms.needed_by(elements)) {
      ring.add(region_, id, pairs_.depth, {pairs_.down, lines(row_), own_row()},
               {pairs_.across, lines(column_), own_column()},
               [this](const Index& row, const Index& column) { return emitter_at(row, column); });
    }
    ring.start(3, shared_bytes_ / 2);
    builder_.loop("step", steps, [&](const Index& step) {
      ring.advance(step);
      const auto fold_run = [&](const Index& run) {
        Emitter emitter = emitter_at(own_row(), own_column());
        const Index own = run * run_.extent + run_.index();
        emitter.placement.place(pairs_.depth, step * depth + own);
        ring.read(step, own, emitter);
        emitter.load_first(elements);
        for (const auto& [id, state] : states) emitter.accumulate(region_.terms[id], state, {run_});
      };
      builder_.loop("run", depth / run_.extent, fold_run, 2);
    });
  }

  const Region& region_;
  const Pairs& pairs_;
  Builder builder_;
  int64_t shared_bytes_;
  Axis batch_, row_block_, column_block_, row_thread_, column_thread_, row_, column_, run_;
};

}  // namespace

void offer_pair_folds(const Region& region, const Context& context, Plans& plans) {
  if (region.columns.empty() || !region.has(Term::Kind::Reduce)) return;
  const std::optional<Pairs> pairs = find_pairs(region);
  for (TermId id = 0; pairs && id < region.terms.size(); ++id) {
    const DType type = region.terms[id].dtype;
    if (is_contraction(region, id) && is_float(type) && context.target.features().has_mma(type)) return;
  }
  for (const auto& [rows, columns] : {std::pair<int64_t, int64_t>{8, 8}, {8, 4}, {4, 4}, {2, 2}}) {
    if (pairs && rows * columns * region.terms.size() <= 1024)
      offer(PairFold(region, *pairs, rows, columns, context).build(), context, plans);
  }
}

}  // namespace warpsmith::strategy
