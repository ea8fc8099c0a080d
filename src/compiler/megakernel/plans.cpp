#include "compiler/megakernel/plans.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/ragged.h"
#include "compiler/fuse/recomputing.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/tiling.h"
#include "ir/support/parallel.h"
#include "ir/support/target_model.h"

namespace warpsmith::megakernel {
namespace {

using namespace strategy;

constexpr double kLatencyBoundMicroseconds = 10;
constexpr double kRoundMicroseconds = 2;
/// A region is a task unless that takes longer than this many times its own launch does, and a round more.
constexpr double kMostTaskSlowdown = 1.25;
constexpr size_t kFewestLaunches = 8;
constexpr double kLeastLaunchShare = 0.15;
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

bool can_be_task(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (!region.terms[id].own.empty()) return false;
  }
  return !ragged_span(region);
}

/// Makes the cut that leaves the fewest waits: little is nested, and small reductions are computed where they are read.
Fusion fuse_for_tasks(const Graph& graph, const Target& target, bool all) {
  std::map<std::string, bool> nests;
  Fusion fusion = fuse(graph, [&](const Region& nested, const std::vector<Region>& apart) {
    const auto [answer, is_new] = nests.try_emplace(signature(nested));
    if (is_new && !all)
      answer->second = pays_to_nest(nested, apart, target) &&
                       plans_for(nested, target)[0].estimate > kLatencyBoundMicroseconds;
    return answer->second;
  });
  std::map<std::string, double> estimates;
  const auto estimate = [&](const Region& region) {
    const auto [known, is_new] = estimates.try_emplace(signature(region));
    if (is_new) known->second = TaskPlans(region, target).run()[0].estimate;
    return known->second;
  };
  recompute_reductions(fusion, [&](const Region& merged, const Region& reader, const Region& producer) {
    if (!all && has_gemm(merged) && estimate(merged) > kLatencyBoundMicroseconds) return false;
    return estimate(merged) <= estimate(reader) + estimate(producer);
  });
  join_small_maps(fusion);
  return fusion;
}

int64_t bytes_of(const Region& region) {
  int64_t bytes = 0;
  for (const SizedTensor& tensor : region.tensors)
    bytes += std::min(tensor.span(), 2 * volume(region.rows + region.columns)) * size_of(tensor.dtype);
  return bytes;
}

/// Neighbouring regions that need nothing from each other run side by side, as a layer's projections do. Each gets
/// the share of the queues that it has of their bytes.
std::vector<int> queues_for_parts(const Fusion& fusion, int queues) {
  std::vector<int> shares;
  for (size_t first = 0, end = 0; first < fusion.parts.size(); first = end) {
    std::set<int> written;
    int64_t bytes = 1;
    for (; end < fusion.parts.size(); ++end) {
      const Fusion::Part& part = fusion.parts[end];
      if (std::ranges::any_of(part.tensors, [&](int tensor) { return written.contains(tensor); })) break;
      for (const Region::Store& store : part.region.stores) written.insert(part.tensors[store.tensor]);
      bytes += bytes_of(part.region);
    }
    for (size_t n = first; n < end; ++n)
      shares.push_back(static_cast<int>(std::max<int64_t>(ceil_div(queues * bytes_of(fusion.parts[n].region), bytes), 1)));
  }
  return shares;
}

double estimate_of(const Planning& planning) {
  double total = 0;
  for (const Planning::Task& task : planning.tasks) total += task.plans[0].estimate * task.count;
  return total;
}

Target share_of(Target target, int multiprocessors) {
  target.bytes_per_second *= static_cast<double>(multiprocessors) / target.multiprocessors;
  target.multiprocessors = multiprocessors;
  return target;
}

}  // namespace

TaskPlanning plan_tasks(const Graph& graph, const Target& target, bool all) {
  Planning planning = plan_regions(fuse_for_tasks(graph, target, all), target);
  const std::vector<int> shares = queues_for_parts(planning.fusion, target.multiprocessors);
  std::vector<uint8_t> queued(planning.tasks.size());
  parallel_for(planning.tasks.size(), [&](size_t n) {
    Planning::Task& task = planning.tasks[n];
    const Region& region = planning.region(task);
    if (!can_be_task(region)) return;
    Plans plans = TaskPlans(region, target).run();
    if (!all && plans[0].estimate > kMostTaskSlowdown * task.plans[0].estimate + kRoundMicroseconds) return;
    const int share = plans[0].estimate < kLatencyBoundMicroseconds ? shares[task.part] : target.multiprocessors;
    task.plans = share < target.multiprocessors ? TaskPlans(region, share_of(target, share)).run() : std::move(plans);
    task.signature += fmt::format("as tasks on {} queues\n", share);
    queued[n] = 1;
  });
  return {std::move(planning), {queued.begin(), queued.end()}};
}

std::vector<bool> TaskPlanning::chained() const {
  const std::vector<int>& tasks = planning.task_of_part;
  const auto is_queued = [&](size_t part) { return part < tasks.size() && queued[tasks[part]]; };
  std::vector<bool> launches;
  for (size_t part = 0; part < tasks.size(); ++part) {
    const Planning::Task& task = planning.tasks[tasks[part]];
    const bool has_company = tasks.size() == 1 || is_queued(part - 1) || is_queued(part + 1);
    launches.insert(launches.end(), task.plans[task.chosen].steps.size(), is_queued(part) && has_company);
  }
  return launches;
}

bool TaskPlanning::promises_more_than(const Planning& usual, const Target& target) const {
  const auto tasks = static_cast<double>(std::ranges::count(chained(), true));
  return tasks > 1 && estimate_of(planning) - tasks * target.costs().launch_microseconds < estimate_of(usual);
}

bool is_launch_bound(const Planning& planning, const Target& target) {
  size_t launches = 0;
  for (const Planning::Task& task : planning.tasks) launches += task.plans[0].steps.size() * task.count;
  return launches >= kFewestLaunches &&
         static_cast<double>(launches) * target.costs().launch_microseconds >= kLeastLaunchShare * estimate_of(planning);
}

std::vector<Prefetching> ways_to_prefetch(const Target& target) {
  const int64_t usual = usual_prefetching(target).window;
  std::vector<Prefetching> ways;
  for (const int64_t step : {usual, usual * 3 / 4, usual / 2, usual * 3 / 8}) {
    for (const int64_t steps : {1, 2, 3}) ways.push_back({step, steps * step, true});
  }
  ways.insert(ways.end(), {{usual, usual}, {}});
  return ways;
}

}  // namespace warpsmith::megakernel
