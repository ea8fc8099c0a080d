#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kMostHeldElements = 64;    // in one thread's registers
constexpr int64_t kLeastClusterShare = 512;  // vectors of a row for each block, to pay for the cluster's barriers
constexpr int64_t kMostWarpShare = 1024;     // vectors that one warp walks alone
constexpr int64_t kFewRows = 1024;
constexpr int64_t kMostHeldVectors = 16;
constexpr int kManyTerms = 32;

class RowReductions {
 public:
  RowReductions(const Region& region, const Context& context, Plans& plans)
      : region_(region), context_(context), plans_(plans), base_(in_memory_order(region)) {
    base_.columns_fastest = true;
    base_.column_vector = vector_length(accesses_of(region), context.target);
    const Axis& inner = base_.columns.back();
    if (base_.columns.size() > 1 || inner.extent < 8 * base_.column_vector) {
      base_.column_vector = dividing_vector(inner.length(), base_.column_vector);
    }
    vectors_ = volume(region.columns) / base_.column_vector;

    const std::vector<int> levels = reduction_levels(region);
    const std::vector<bool> per_column = column_stores(region);
    revisits_ = *std::ranges::max_element(levels) > 1;
    for (size_t n = 0; n < per_column.size(); ++n)
      revisits_ = revisits_ || (per_column[n] && levels[region.stores[n].value] > 0);
  }

  void offer_all() {
    for (int cluster = 1; cluster <= limits_.cluster_blocks; cluster *= 2) {
      const int64_t share = ceil_div(vectors_, cluster);
      const bool needed = revisits_ || volume(region_.rows) * cluster <= 8 * context_.target.multiprocessors;
      if (cluster > 1 && (!context_.target.features().clusters || region_.has(Term::Kind::Scan) ||
                          share < kLeastClusterShare || !needed))
        break;
      offer_in_registers(cluster, ceil_div(length_of(region_.columns).range().high / base_.column_vector, cluster));
      offer_looping(cluster, share);
    }
  }

 private:
  void offer_tiling(Tiling tiling) {
    if (tiling.column_unroll > 1 &&
        tiling.column_unroll * tiling.column_vector * region_.terms.size() > kMostUnrolledTerms)
      return;
    tiling.row_threads = std::max<int64_t>(1, kSmallBlock / tiling.column_threads);
    offer(tiled_plan(region_, tiling, context_), context_, plans_);
  }

  /// The threads hold the whole row, so each element is read once however many times it is used.
  void offer_in_registers(int cluster, int64_t share) {
    Tiling tiling = base_;
    tiling.cluster = cluster;
    for (int64_t unroll = 1; unroll <= kMostHeldVectors && unroll * tiling.column_vector <= kMostHeldElements;
         unroll *= 2) {
      const int64_t needed = ceil_div(share, unroll);
      tiling.column_threads =
          needed <= limits_.subgroup ? next_power_of_two(needed) : round_up(needed, limits_.subgroup);
      tiling.column_unroll = ceil_div(share, tiling.column_threads);
      if (tiling.column_threads <= limits_.block) offer_tiling(tiling);
    }
  }

  void offer_looping(int cluster, int64_t share) {
    Tiling tiling = base_;
    tiling.cluster = cluster;
    const int64_t bytes = share * context_.target.memories().vector_bytes;
    for (const int64_t threads : {limits_.subgroup, 128, 256, 512, 1024}) {
      if (threads == limits_.subgroup && (share > kMostWarpShare || cluster > 1)) continue;
      tiling.column_threads = threads;
      for (const int64_t unroll : {1, 2, 4}) {
        // A loop takes two steps or more, and with little work for an element it keeps several loads in flight.
        if (share < 2 * threads * unroll || (unroll == 1 && region_.terms.size() < kManyTerms)) continue;
        tiling.column_unroll = unroll;
        tiling.hold_in_shared = false;
        if (!revisits_ || cluster == 1 || bytes > context_.target.shared_bytes_per_block) offer_tiling(tiling);
        tiling.hold_in_shared = true;
        if (revisits_ && unroll <= 2 && bytes <= context_.target.shared_bytes_per_block) offer_tiling(tiling);
      }
    }
  }

  const Region& region_;
  const Context& context_;
  const ThreadLimits& limits_ = context_.target.features().threads;
  Plans& plans_;
  Tiling base_;
  int64_t vectors_ = 0;
  bool revisits_ = false;
};

}  // namespace

void offer_row_reductions(const Region& region, const Context& context, Plans& plans) {
  if (region.columns.empty()) return;
  // They pay where some large operand is dense along the columns, or where there are too few rows to go round.
  const std::vector<Access> accesses = accesses_of(region);
  const auto dense_along_columns = [&](const Access& access) {
    const std::optional<Axis> densest = access.densest(region.rows + region.columns);
    return access.bytes * 4 >= accesses[0].bytes && densest && find_axis(region.columns, densest->name) != nullptr;
  };
  if (volume(region.rows) < kFewRows || std::ranges::any_of(accesses, dense_along_columns)) {
    RowReductions(region, context, plans).offer_all();
  }
}

}  // namespace warpsmith::strategy
