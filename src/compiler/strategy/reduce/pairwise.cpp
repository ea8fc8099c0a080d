// Reductions over every pair of a row of one tensor and a row of another that the tensor cores can't take: distances,
// GEMMs in other semirings, and those of float64 or wide integers. They are tiled as a GEMM is. A block's rows pass
// through shared memory, and each thread reduces a tile of pairs, so that a load serves several of them.

#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/copy_ring.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

constexpr Strategy kPairwise = {"pairwise", "pairwise"};
constexpr int64_t kSideThreads = 16;
constexpr int64_t kPairwiseStages = 3;

/// The rows, by which of the two tensors moves along them.
struct Pairs {
  Axes batch, down, across, depth;
  int element_bytes = 0;
};

std::optional<Pairs> find_pairs(const Region& region) {
  const std::vector<int> levels = reduction_levels(region);
  const auto nests = [&](TermId id) { return levels[id] > 1 || !region.terms[id].own.empty(); };
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (nests(id) || region.terms[id].kind == Term::Kind::Scan) return std::nullopt;
  }
  std::vector<Access> loads = accesses_of(region);
  std::erase_if(loads, [&](const Access& each) { return each.stores || !uses_any(each.offset, region.columns); });
  if (stores_columns(region)) return std::nullopt;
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

class Pairwise {
 public:
  Pairwise(const Region& region, const Pairs& pairs, int64_t rows, int64_t columns, const Context& context)
      : region_(region),
        pairs_(pairs),
        builder_(region.tensors, context),
        tile_(region, builder_, pairs.batch, {pairs.down, rows * kSideThreads},
              {pairs.across, columns * kSideThreads}) {
    schedule::Kernel& kernel = builder_.kernel;
    row_thread_ = builder_.axis(kernel.threads, "row_thread", kSideThreads);
    column_thread_ = builder_.axis(kernel.threads, "column_thread", kSideThreads);
    row_ = builder_.axis(kernel.registers, "i", rows);
    column_ = builder_.axis(kernel.registers, "j", columns);
    run_ =
        builder_.axis(kernel.registers, "k", std::min(context.target.memories().vector_bytes / pairs.element_bytes, 4));
  }

  Plan build() {
    Emitter result = tile_.at(own_row(), own_column());
    States states{region_.terms};
    std::vector<TermId> elements;
    for (TermId id = 0; id < region_.terms.size(); ++id) {
      if (!region_.terms[id].reduces_columns() || states.find(id) != nullptr) continue;
      states.all.emplace_back(id, result.add_state(region_.terms[id], {row_.name, column_.name}));
      std::ranges::copy(region_.terms.sources(id), std::back_inserter(elements));
    }
    walk_depth(states, elements);
    for (TermId id = 0; id < region_.terms.size(); ++id) {
      if (region_.terms[id].reduces_columns()) result.known[id] = result.field(region_.terms[id], *states.find(id));
    }
    result.store_all();
    Parameters parameters;
    parameters.add("rows", tile_.rows.count, ", in tiles of {0}").add("columns", tile_.columns.count, " x {0}");
    return builder_.finish(info(region_.terms[states.all[0].first].reducer).name, region_, kPairwise, parameters);
  }

 private:
  Index own_row() const { return position_in({row_, row_thread_}); }
  Index own_column() const { return position_in({column_, column_thread_}); }

  void walk_depth(const States& states, const std::vector<TermId>& elements) {
    const Target& target = builder_.target;
    const Memories& memories = target.memories();
    int64_t line = memories.line_bytes;
    // Two stages must fit, with their padding.
    const int64_t lines = 2 * (tile_.rows.count + tile_.columns.count);
    while (line > memories.vector_bytes && lines * (line + memories.vector_bytes) > target.shared_bytes_per_block)
      line /= 2;
    const int64_t depth =
        std::min(line / pairs_.element_bytes, std::max(run_.extent, next_power_of_two(volume(pairs_.depth))));
    CopyRing ring(tile_, pairs_.depth, {.depth = depth, .run = run_.extent, .readers = 1});
    ring.add(elements, own_row(), own_column());
    ring.start(kPairwiseStages, target.shared_bytes_per_block / 2);
    // NVIDIA's Vulkan driver unrolls a loop wholly or not at all. A software driver takes seconds to compile that.
    const int unrolled_runs =
        target.features().glsl && target.features().ieee ? static_cast<int>(depth / run_.extent) : 2;
    builder_.loop("step", ring.steps(), [&](const Index& step) {
      ring.advance(step);
      const auto reduce_run = [&](const Index& run) {
        Emitter emitter = tile_.at(own_row(), own_column());
        const Index own = run * run_.extent + run_.index();
        emitter.placement.place(pairs_.depth, step * depth + own);
        ring.read(step, own, emitter);
        emitter.load_first(elements);
        for (const auto& [id, state] : states.all) emitter.accumulate(region_.terms[id], state, {run_});
      };
      builder_.loop("run", depth / run_.extent, reduce_run, unrolled_runs);
    });
  }

  const Region& region_;
  const Pairs& pairs_;
  Builder builder_;
  BlockTile tile_;
  Axis row_thread_, column_thread_, row_, column_, run_;
};

}  // namespace

void offer_pairwise(const Region& region, const Context& context, Plans& plans) {
  if (region.columns.empty() || !region.has(Term::Kind::Reduce)) return;
  const std::optional<Pairs> pairs = find_pairs(region);
  for (TermId id = 0; pairs && id < region.terms.size(); ++id) {
    const DType type = region.terms[id].dtype;
    if (is_gemm(region, id) && is_float(type) && context.target.features().has_mma(type)) return;
  }
  for (const auto& [rows, columns] : {std::pair<int64_t, int64_t>{8, 8}, {8, 4}, {4, 4}, {2, 2}}) {
    if (pairs && rows * columns * region.terms.size() <= kMostUnrolledTerms / 4)
      offer(Pairwise(region, *pairs, rows, columns, context).build(), context, plans);
  }
}

}  // namespace warpsmith::strategy
