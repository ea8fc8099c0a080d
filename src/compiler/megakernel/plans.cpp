#include "compiler/megakernel/plans.h"

#include "compiler/fuse/digits.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::megakernel {
namespace {

using namespace strategy;

constexpr double kLatencyBoundMicroseconds = 10;
constexpr double kRoundMicroseconds = 2;
constexpr int64_t kMostSharingRows = 8;
constexpr int64_t kMostHeldElements = 128;
/// Beside 16 single bytes, a wider operand takes many registers, so half as many are tried too.
constexpr int64_t kShortestNarrowVector = 8;

class TaskPlans {
 public:
  TaskPlans(const Region& region, const Target& target)
      : region_(with_digit_axes(region)), context_{target}, accesses_(accesses_of(region_)) {}

  Plans run() {
    Tiling plain = in_memory_order(region_);
    plain.row_threads = kQueueThreads;
    offer(tiled_plan(region_, plain, context_), context_, plans_);
    if (!region_.columns.empty() && !region_.has(Term::Kind::Scan)) offer_reductions(plain);
    rank(plans_);
    prefer_one_round();
    return std::move(plans_);
  }

 private:
  /// A queue runs its blocks one after another, which neither the cost model nor a race of launches sees. Where
  /// latency is most of the time, that decides.
  void prefer_one_round() {
    const auto takes_rounds = [&](const Plan& plan) {
      return volume(plan.steps[0].kernel.grid) > context_.target.multiprocessors;
    };
    const auto single = std::ranges::find_if_not(plans_, takes_rounds);
    if (single != plans_.end() && single->estimate < plans_[0].estimate + kRoundMicroseconds) {
      if (plans_[0].estimate < kLatencyBoundMicroseconds) std::erase_if(plans_, takes_rounds);
    }
  }

  /// Rows that read the same elements of the largest operand, as the heads of a group do, may share a thread.
  void offer_reductions(const Tiling& plain) {
    const auto largest = std::ranges::find(accesses_, false, &Access::stores);
    if (largest == accesses_.end()) return;
    offer_vectors(plain, *largest);
    for (const Axis& axis : plain.rows) {
      if (largest->offset.uses(axis.name) || axis.extent > kMostSharingRows || plain.rows.size() == 1) continue;
      Tiling shared = plain;
      shared.set_side(axis);
      shared.side_vector = axis.extent;
      offer_vectors(shared, *largest);
    }
  }

  void offer_vectors(Tiling tiling, const Access& largest) {
    const int64_t most = context_.target.memories().vector_bytes / largest.element_bytes;
    const std::optional<Axis> densest = largest.densest(region_.rows + region_.columns);
    if (!densest || find_axis(region_.columns, densest->name) != nullptr) {
      tiling.columns_fastest = true;
      for (int64_t vector = most; vector >= std::min(most, kShortestNarrowVector); vector /= 2) {
        tiling.column_vector = dividing_vector(tiling.columns.back().length(), vector);
        // Several rows to a thread share the loads of a vector that a matrix multiplies.
        for (const int64_t rows : {1, 2, 4}) {
          tiling.row_unroll = rows;
          if (rows == 1 || volume(tiling.rows) >= rows * context_.target.multiprocessors) offer_threads(tiling);
        }
      }
      return;
    }
    const int64_t widest = dividing_vector(tiling.rows.back().length(), most);
    for (const int64_t vector : {widest, std::max<int64_t>(widest / 4, 1)}) {
      tiling.row_vector = vector;
      for (const bool fastest : {false, true}) {
        tiling.columns_fastest = fastest;
        offer_threads(tiling);
      }
    }
  }

  void offer_threads(Tiling tiling) {
    const int64_t vectors = volume(region_.columns) / tiling.column_vector;
    const int64_t each = tiling.row_unroll * tiling.row_vector * tiling.side_vector * tiling.column_vector;
    for (int64_t threads = 2; threads <= kQueueThreads && threads < 2 * vectors; threads *= 2) {
      if (tiling.column_vector > 1 && threads < std::min<int64_t>(context_.target.subgroup_size(), vectors / 4))
        continue;
      tiling.column_threads = threads;
      tiling.row_threads = kQueueThreads / threads;
      for (const int64_t unroll : {2, 4, 8, 16}) {
        tiling.column_unroll = std::min(unroll, ceil_div(vectors, threads));
        if (tiling.column_unroll * each <= kMostHeldElements) offer_unless_stalling(tiling);
      }
    }
  }

  /// A queue has no other block to keep loads in flight while its warps meet, so they must not meet after every row.
  void offer_unless_stalling(const Tiling& tiling) {
    const bool warps_share_a_row = tiling.column_vector > 1 && tiling.column_threads > context_.target.subgroup_size();
    const int64_t blocks = ceil_div(volume(tiling.rows), tiling.row_threads * tiling.row_unroll);
    if (!warps_share_a_row || blocks <= context_.target.multiprocessors)
      offer(tiled_plan(region_, tiling, context_), context_, plans_);
  }

  const Region region_;
  const Context context_;
  const std::vector<Access> accesses_;
  Plans plans_;
};

}  // namespace

Planning plan_tasks(Fusion fusion, const Target& target) {
  Planning planning = plan_regions(std::move(fusion), target);
  for (Planning::Task& task : planning.tasks) task.plans = TaskPlans(planning.region(task), target).run();
  return planning;
}

}  // namespace warpsmith::megakernel
