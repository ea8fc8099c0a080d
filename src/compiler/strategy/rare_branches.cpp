#include "compiler/strategy/rare_branches.h"

#include <algorithm>

#include "compiler/fuse/loops_in_kernels.h"
#include "compiler/fuse/ragged.h"
#include "compiler/strategy/block_shares.h"
#include "compiler/strategy/builder.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kMostLoopThreads = 512;
constexpr int64_t kMostLoopBlocksToAMultiprocessor = 4;

/// The parts from `first` to just before `end` as one kernel, with the fusion's loops from `first_loop` on.
class OneKernel {
 public:
  OneKernel(const Fusion& fusion, size_t first, size_t end, size_t first_loop, int condition, const Target& target)
      : fusion_(fusion),
        first_(first),
        end_(end),
        first_loop_(first_loop),
        condition_(condition),
        builder_(fusion.tensors, {target}) {
    for (size_t part = first; part < end; ++part) {
      std::optional<Region> region = over_whole_tensors(fusion, part, first_loop);
      stands_alone_ = stands_alone_ && region;
      if (!region) continue;
      // The condition must last for the kernels that follow.
      std::erase_if(region->stores, [&](const Region::Store& store) { return store.tensor == condition; });
      if (region->stores.empty()) continue;
      region->rows = by_stride(region->rows, {{0, region->stores[0].offset}});
      places_[part] = regions_.size();
      regions_.push_back(std::move(*region));
    }
  }

  /// Whether it needs no step of the loops around it.
  bool stands_alone() const { return stands_alone_; }
  bool is_empty() const { return regions_.empty(); }

  Plan::Step build() && {
    shares_ = find_shares();
    int64_t most_rows = 1;
    for (size_t place = 0; place < regions_.size(); ++place) {
      most_rows = std::max(most_rows, own_rows(place));
      for (const Region::Store& store : regions_[place].stores) builder_.parameter(store.tensor, true);
    }
    const int64_t warp = builder_.target.subgroup_size();
    block_ = builder_.axis(builder_.kernel.grid, "block", shares_.blocks);
    thread_ =
        builder_.axis(builder_.kernel.threads, "thread", std::min(ceil_div(most_rows, warp) * warp, kMostLoopThreads));
    const std::string holds = builder_.define("holds", schedule::Load{{}, {builder_.parameter(condition_).name, 0}});
    const schedule::Lookup taken{{}, builder_.apply(Op::Cast, {holds}, DType::I32), 2};
    builder_.when(less(0, Index::axis(builder_.define("taken", taken), 2)),
                  [&] { add_parts(first_, end_, first_loop_, {}); });
    builder_.kernel.note =
        "in a branch that is rarely taken, " + (repeats() ? "all the steps of a loop" : "a " + summary(regions_[0]));
    return builder_.finish(repeats() ? "rare_loop" : "rare");
  }

 private:
  BlockShares find_shares() const {
    const int64_t most = kMostLoopBlocksToAMultiprocessor * builder_.target.multiprocessors;
    if (repeats()) return share_among_blocks(regions_, most);
    return {std::clamp<int64_t>(volume(regions_[0].rows) / kMostLoopThreads, 1, most), {kMostLoopThreads}};
  }

  /// Of one block, counting any past the region's last.
  int64_t own_rows(size_t place) const {
    const int64_t rows = volume(regions_[place].rows);
    return std::min(rows, ceil_div(rows, shares_.blocks * shares_.runs[place]) * shares_.runs[place]);
  }

  bool repeats() const { return first_loop_ < fusion_.loops.size() && fusion_.loops[first_loop_].first == first_; }

  void add_parts(size_t part, size_t end, size_t loop, const Bindings& steps) {
    while (part < end) {
      while (loop < fusion_.loops.size() && fusion_.loops[loop].first < part) ++loop;
      if (loop == fusion_.loops.size() || fusion_.loops[loop].first > part) {
        if (places_.contains(part)) add_region(places_.at(part), steps);
        ++part;
        continue;
      }
      const Fusion::Loop& inner = fusion_.loops[loop];
      builder_.loop("step", inner.count, [&](const Index& step) {
        Bindings more = steps;
        more[step_axis(fusion_, loop).name] = step;
        add_parts(inner.first, inner.end, loop + 1, more);
      });
      part = inner.end;
    }
  }

  void add_region(size_t place, const Bindings& steps) {
    const Region region = rebound(regions_[place], regions_[place].rows, regions_[place].columns, steps);
    const int64_t rows = own_rows(place);
    builder_.loop("round", ceil_div(rows, thread_.extent), [&](const Index& round) {
      const Index own = round * thread_.extent + thread_.index();
      const Index row = shares_.row(place, block_.index(), own);
      // It is a block of its own even if all threads have a row, so that no later region reuses what this one loaded.
      builder_.add(schedule::If{both(less(own, rows), less(row, volume(region.rows))),
                                builder_.block([&] { add_row(region, row, builder_); })});
    });
    if (repeats()) builder_.add(schedule::Barrier{});
  }

  const Fusion& fusion_;
  const size_t first_;
  const size_t end_;
  const size_t first_loop_;
  const int condition_;
  Builder builder_;
  std::vector<Region> regions_;
  std::map<size_t, size_t> places_;  // among those, of each part that stores anything
  bool stands_alone_ = true;
  BlockShares shares_;
  Axis block_, thread_;
};

bool suits_a_thread_for_each_row(const Region& region, const Target& target) {
  return !sort_in(region) && !region.has_totals() && !ragged_span(region) &&
         plain_plan(region, target).steps.size() == 1;
}

}  // namespace

std::optional<std::vector<Plan::Step>> rare_branch_kernels(const Fusion& fusion, size_t branch, const Target& target) {
  const Fusion::Loop& whole = fusion.loops[branch];
  const auto waits = [&](const Fusion::Loop& loop) { return whole.has(loop.first) && loop.condition >= 0; };
  const auto suits = [&](const Fusion::Part& part) { return suits_a_thread_for_each_row(part.region, target); };
  if (std::ranges::any_of(std::span(fusion.loops).subspan(branch + 1), waits) ||
      !std::ranges::all_of(std::span(fusion.parts).subspan(whole.first, whole.end - whole.first), suits))
    return {};
  std::vector<Plan::Step> kernels;
  size_t loop = branch + 1;
  for (size_t first = whole.first, end = 0; first < whole.end; first = end) {
    while (loop < fusion.loops.size() && fusion.loops[loop].first < first) ++loop;
    end = loop < fusion.loops.size() && fusion.loops[loop].first == first ? fusion.loops[loop].end : first + 1;
    OneKernel kernel(fusion, first, end, loop, whole.condition, target);
    if (!kernel.stands_alone()) return {};
    if (!kernel.is_empty()) kernels.push_back(std::move(kernel).build());
  }
  return kernels;
}

}  // namespace warpsmith::strategy
