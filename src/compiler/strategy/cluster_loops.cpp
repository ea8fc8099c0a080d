#include "compiler/strategy/cluster_loops.h"

#include <algorithm>
#include <bit>

#include "compiler/fuse/loops_in_kernels.h"
#include "compiler/strategy/block_shares.h"
#include "compiler/strategy/emitter.h"
#include "ir/support/ranges.h"
#include "ir/support/text.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kClusterLoopThreads = 256;  // which may each have all 255 registers
constexpr int64_t kMostWeightRegisters = 160;
constexpr int64_t kMostLoadsInStep = 400;  // of a thread, with its weights
constexpr int kLargestPortableCluster = 8;
constexpr int64_t kFewestClusterSteps = 16;  // that repay loading the weights
constexpr int64_t kMostClusterWaves = 2;

/// Regions of a step that read or write what one of them writes, and how threads share them out.
struct Team {
  std::vector<Region> regions;
  BlockShares shares;  // among the clusters
  int cluster = 1;
  int64_t lanes = 1;  // that share a row's columns

  int64_t rows_in_block(size_t n) const { return ceil_div(volume(regions[n].rows) / shares.blocks, cluster); }
  int64_t row_threads(size_t n) const { return kClusterLoopThreads / (regions[n].columns.empty() ? 1 : lanes); }
  int64_t own_rows(size_t n) const { return ceil_div(rows_in_block(n), row_threads(n)); }
  int64_t own_columns(size_t n) const { return ceil_div(volume(regions[n].columns), lanes); }

  bool is_fixed(const Region& region, TermId id, const Axis& step) const {
    const Term& load = region.terms[id];
    return is_direct_load(region.terms, id) && !load.index.uses(step.name) &&
           std::ranges::none_of(regions, [&](const Region& each) { return each.writes(load.tensor); });
  }
};

bool shares_written(const Region& a, const Region& b) {
  const auto meets = [](const Region& writer, const Region& other) {
    return std::ranges::any_of(writer.stores, [&](const Region::Store& store) { return touches(other, store.tensor); });
  };
  return meets(a, b) || meets(b, a);
}

std::vector<Team> teams_of(const std::vector<Region>& regions) {
  std::vector<size_t> leaders(regions.size());
  for (size_t n = 0; n < regions.size(); ++n) {
    leaders[n] = n;
    for (size_t earlier = 0; earlier < n; ++earlier) {
      if (shares_written(regions[earlier], regions[n])) std::ranges::replace(leaders, size_t{leaders[earlier]}, n);
    }
  }
  std::map<size_t, Team> teams;
  for (size_t n = 0; n < regions.size(); ++n) teams[leaders[n]].regions.push_back(regions[n]);
  return transformed(teams, [](const auto& each) { return each.second; });
}

/// With the smallest cluster that holds the weights, if it has any and one does.
bool share_out(Team& team, const Axis& step, const Target& target) {
  if (std::ranges::any_of(team.regions, [](const Region& region) { return !region.overwrites.empty(); })) return false;
  team.shares = share_among_blocks(team.regions, target.multiprocessors);
  const size_t widest =
      std::ranges::max_element(team.regions, {}, [](const Region& region) { return volume(region.columns); }) -
      team.regions.begin();
  for (team.cluster = 1; team.cluster <= (target.features().clusters ? kLargestPortableCluster : 1);
       team.cluster *= 2) {
    const auto spare = static_cast<uint64_t>(std::max<int64_t>(kClusterLoopThreads / team.rows_in_block(widest), 1));
    team.lanes = std::min<int64_t>(static_cast<int64_t>(std::bit_floor(spare)), target.subgroup_size());
    int64_t weights = 0;
    int64_t fixed = 0;
    int64_t loads = 0;
    for (size_t n = 0; n < team.regions.size(); ++n) {
      const Region& region = team.regions[n];
      for (TermId id = 0; id < region.terms.size(); ++id) {
        const Term& load = region.terms[id];
        if (load.kind != Term::Kind::Load) continue;
        const bool has_columns = uses_any(load.index, region.columns);
        const int64_t words =
            team.own_rows(n) * (has_columns ? team.own_columns(n) : 1) * ceil_div(size_of(load.dtype), 4);
        loads += words;
        fixed += team.is_fixed(region, id, step) ? words : 0;
        weights += team.is_fixed(region, id, step) && has_columns ? words : 0;
      }
    }
    if (weights > 0 && fixed <= kMostWeightRegisters && loads <= kMostLoadsInStep)
      return team.shares.blocks * team.cluster <= kMostClusterWaves * target.multiprocessors;
  }
  return false;
}

std::optional<std::vector<Team>> teams_for(const Fusion& fusion, size_t loop, const Target& target) {
  const std::optional<std::vector<Region>> regions = plain_step(fusion, loop);
  if (!regions || fusion.loops[loop].count < kFewestClusterSteps) return {};
  std::vector<Team> teams = teams_of(*regions);
  const auto fits = [&](Team& team) { return share_out(team, step_axis(fusion, loop), target); };
  return std::ranges::all_of(teams, fits) ? std::optional(teams) : std::nullopt;
}

class ClusterLoop {
 public:
  ClusterLoop(const Team& team, Axis step, const Target& target)
      : team_(team), step_(std::move(step)), builder_(team.regions[0].tensors, {target}) {}

  Plan::Step build() && {
    schedule::Kernel& kernel = builder_.kernel;
    share_ = builder_.axis(kernel.grid, "share", team_.shares.blocks);
    block_ = builder_.axis(kernel.grid, "block", team_.cluster);
    kernel.cluster = team_.cluster;
    row_thread_ = builder_.axis(kernel.threads, "row_thread", kClusterLoopThreads / team_.lanes);
    lane_ = builder_.axis(kernel.threads, "lane", team_.lanes);
    for (const Region& region : team_.regions) {
      for (const Region::Store& store : region.stores) builder_.parameter(store.tensor, true);
    }
    std::vector<Placed> placed;
    for (size_t n = 0; n < team_.regions.size(); ++n) placed.push_back(with_weights(n));
    builder_.loop("step", step_.extent, [&](const Index& step) {
      for (const Placed& each : placed) {
        // A block of its own, so that no later region takes its loads for current.
        for (schedule::Statement& statement : builder_.block([&] { add_step(each, step); }))
          builder_.add(std::move(statement.action));
        builder_.add(schedule::Barrier{.cluster = team_.cluster > 1});
      }
    });
    kernel.note = fmt::format("{}, for {} steps; blocks keep the weights in registers",
                              join(team_.regions, " and ", summary), step_.extent);
    return builder_.finish("loop");
  }

 private:
  struct Placed {
    Emitter emitter;
    Axis rows;
    Axes columns;
  };

  Placed with_weights(size_t n) {
    const Region& region = team_.regions[n];
    Axes& registers = builder_.kernel.registers;
    Placed placed{{region, builder_, {}}, builder_.axis(registers, "own_row", team_.own_rows(n))};
    const Index thread = region.columns.empty() ? position_in({row_thread_, lane_}) : row_thread_.index();
    const Index in_block = placed.rows.index() * team_.row_threads(n) + thread;
    const Index own = block_.index() * team_.rows_in_block(n) + in_block;
    const Index exists =
        both(less(in_block, team_.rows_in_block(n)), less(own, volume(region.rows) / team_.shares.blocks));
    placed.emitter.placement.place(region.rows, team_.shares.row(n, share_.index(), own), exists);
    if (!region.columns.empty()) {
      const int64_t run = dividing_vector(team_.own_columns(n), builder_.vector_of(DType::F32));
      placed.columns = {builder_.axis(registers, "round", team_.own_columns(n) / run),
                        builder_.axis(registers, "run", run)};
      placed.emitter.placement.place(region.columns, position_in({placed.columns[0], lane_, placed.columns[1]}));
    }
    for (TermId id = 0; id < region.terms.size(); ++id) {
      if (team_.is_fixed(region, id, step_)) placed.emitter(id);
    }
    return placed;
  }

  void add_step(const Placed& placed, const Index& step) {
    Emitter emitter = placed.emitter;
    const Region& region = emitter.region();
    emitter.placement.place({step_}, step, 1);
    for (TermId id = 0; id < region.terms.size(); ++id) {
      if (is_direct_load(region.terms, id)) emitter(id);
    }
    States sums{region.terms};
    for (TermId id = 0; id < region.terms.size(); ++id) {
      const Term& term = region.terms[id];
      if (!term.reduces_columns()) continue;
      if (sums.find(id) == nullptr) {
        const schedule::Names axes = placed.rows.extent > 1 ? schedule::Names{placed.rows.name} : schedule::Names();
        const std::string& state = sums.all.emplace_back(id, emitter.add_state(term, axes)).second;
        emitter.accumulate(term, state, placed.columns);
        if (team_.lanes > 1) builder_.add(schedule::Combine{state, lane_.name});
      }
      emitter.known[id] = emitter.field(term, *sums.find(id));
    }
    for (const Region::Store& store : region.stores) {
      Emitter storing = emitter;
      const bool by_rows = !region.columns.empty() && !region.per_column(store);
      std::erase_if(storing.placement.guards,
                    [&](const Placement::Guard& each) { return by_rows && each.axes == region.columns; });
      storing.known[store.value] = emitter(store.value);
      storing.store(store, by_rows ? less(lane_.index(), 1) : 1);
    }
  }

  const Team& team_;
  const Axis step_;
  Builder builder_;
  Axis share_, block_, row_thread_, lane_;
};

}  // namespace

void mark_loops_in_clusters(Fusion& fusion, const Target& target) {
  for (size_t n = 0; n < fusion.loops.size(); ++n) {
    if (fusion.runs_of(fusion.loops[n].first) > 0 && teams_for(fusion, n, target))
      fusion.loops[n].form = Fusion::Loop::Form::InClusters;
  }
}

std::vector<Plan::Step> cluster_loop_kernels(const Fusion& fusion, size_t loop, const Target& target) {
  return transformed(teams_for(fusion, loop, target).value(),
                     [&](const Team& team) { return ClusterLoop(team, step_axis(fusion, loop), target).build(); });
}

}  // namespace warpsmith::strategy
