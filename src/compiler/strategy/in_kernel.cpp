#include "compiler/strategy/in_kernel.h"

#include <algorithm>
#include <numeric>

#include "compiler/fuse/ragged.h"
#include "compiler/strategy/builder.h"
#include "compiler/strategy/tiling.h"
#include "ir/support/ranges.h"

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
    for (size_t part = first; part < end; ++part) regions_.push_back(over_whole_tensors(part));
    find_periods();
    for (Region& region : regions_) order_rows(region);
    blocks_ = count_blocks();
  }

  /// Whether it needs no step of the loops around it, and has anything to store.
  bool stands_alone() const { return stands_alone_; }
  bool is_empty() const { return periods_.empty(); }

  Plan::Step build() && {
    int64_t most_rows = 1;
    for (const Region& region : regions_) most_rows = std::max(most_rows, ceil_div(volume(region.rows), blocks_));
    const int64_t warp = builder_.target.subgroup_size();
    block_ = builder_.axis(builder_.kernel.grid, "block", blocks_);
    thread_ =
        builder_.axis(builder_.kernel.threads, "thread", std::min(ceil_div(most_rows, warp) * warp, kMostLoopThreads));
    for (const auto& [whole, period] : periods_) builder_.parameter(whole, true);
    const std::string holds = builder_.define("holds", schedule::Load{{}, {builder_.parameter(condition_).name, 0}});
    const schedule::Lookup taken{{}, builder_.apply(Op::Cast, {holds}, DType::I32), 2};
    builder_.when(less(0, Index::axis(builder_.define("taken", taken), 2)),
                  [&] { add_parts(first_, end_, first_loop_, {}); });
    builder_.kernel.note = "a branch that is rarely taken: " + summary(regions_.back());
    return builder_.finish(end_ - first_ > 1 ? "rare_loop" : "rare");
  }

 private:
  Index step_of(size_t loop) const { return Index::axis(fmt::format("(step{})", loop), fusion_.loops[loop].count); }

  int whole_of(int tensor) const { return fusion_.slices.contains(tensor) ? fusion_.slices.at(tensor).whole : tensor; }

  Index start_of(int tensor, size_t part) {
    if (!fusion_.slices.contains(tensor)) return 0;
    const Fusion::Slice& slice = fusion_.slices.at(tensor);
    Index start = slice.offset;
    for (size_t loop = 0, level = 0; level < slice.steps.size(); ++loop) {
      if (!fusion_.loops[loop].has(part)) continue;
      stands_alone_ = stands_alone_ && (loop >= first_loop_ || slice.steps[level] == 0);
      start = start + step_of(loop) * slice.steps[level++];
    }
    return start;
  }

  /// It leaves the condition as it is, for the kernels that follow.
  Region over_whole_tensors(size_t place) {
    const Fusion::Part& part = fusion_.parts[place];
    Region region{.rows = part.region.rows, .columns = part.region.columns, .tensors = fusion_.tensors};
    const auto move = [&](int& tensor, Index& offset) {
      offset = offset + start_of(part.tensors[tensor], place);
      tensor = whole_of(part.tensors[tensor]);
    };
    TermCopier copy(part.region.terms, region.terms, {}, [&](TermId, Term& term) {
      if (term.kind == Term::Kind::Load) move(term.tensor, term.index);
      return std::nullopt;
    });
    for (const Region::Store& store : part.region.stores) {
      if (part.tensors[store.tensor] == condition_) continue;
      Region::Store& moved = region.stores.emplace_back(copy(store));
      move(moved.tensor, moved.offset);
    }
    for (const auto& [read, written] : part.region.overwrites)
      region.overwrites[whole_of(part.tensors[read])] = whole_of(part.tensors[written]);
    return region;
  }

  /// Memory that is written is shared out anew in each run of its smallest slice.
  void find_periods() {
    for (const Region& region : regions_) {
      for (const Region::Store& store : region.stores) periods_[store.tensor] = fusion_.tensors[store.tensor].span();
    }
    for (size_t part = first_; part < end_; ++part) {
      for (const int tensor : fusion_.parts[part].tensors) {
        const auto period = periods_.find(whole_of(tensor));
        if (period != periods_.end())
          period->second = std::clamp<int64_t>(fusion_.tensors[tensor].span(), 1, period->second);
      }
    }
  }

  /// Puts the axes that decide whose an element is ahead of those that run over several periods.
  void order_rows(Region& region) const {
    if (region.stores.empty()) return;
    const Index within_period = region.stores[0].offset % periods_.at(region.stores[0].tensor);
    region.rows = by_stride(region.rows, {{0, region.stores[0].offset}});
    std::ranges::stable_partition(region.rows, [&](const Axis& axis) { return within_period.uses(axis.name); });
  }

  /// Whether, with an equal run of each region's rows, a block touches only its own run of each period.
  bool keeps_blocks_apart(const Region& region, int64_t blocks) const {
    const int64_t rows = volume(region.rows);
    if (region.stores.empty()) return true;
    if (rows % blocks != 0) return false;
    const Index block = Index::axis("(block)", blocks);
    const Bindings point = point_at(region.rows, block * (rows / blocks) + Index::axis("(row)", rows / blocks));
    return std::ranges::all_of(accesses_of(region), [&](const Access& access) {
      if (!periods_.contains(access.tensor)) return true;
      const int64_t period = periods_.at(access.tensor);
      return period % blocks == 0 && access.offset.substitute(point) % period / (period / blocks) == block;
    });
  }

  int64_t count_blocks() const {
    int64_t blocks = kMostLoopBlocksToAMultiprocessor * builder_.target.multiprocessors;
    if (!repeats()) return std::min(blocks, ceil_div(volume(regions_[0].rows), kMostLoopThreads));
    const auto are_apart = [&](const Region& region) { return keeps_blocks_apart(region, blocks); };
    while (blocks > 1 && !std::ranges::all_of(regions_, are_apart)) --blocks;
    return blocks;
  }

  bool repeats() const { return first_loop_ < fusion_.loops.size() && fusion_.loops[first_loop_].first == first_; }

  void add_parts(size_t part, size_t end, size_t loop, const Bindings& steps) {
    while (part < end) {
      while (loop < fusion_.loops.size() && fusion_.loops[loop].first < part) ++loop;
      if (loop == fusion_.loops.size() || fusion_.loops[loop].first > part) {
        add_region(regions_[part++ - first_], steps);
        continue;
      }
      const Fusion::Loop& inner = fusion_.loops[loop];
      builder_.loop("step", inner.count, [&](const Index& step) {
        Bindings more = steps;
        more[fmt::format("(step{})", loop)] = step;
        add_parts(inner.first, inner.end, loop + 1, more);
      });
      part = inner.end;
    }
  }

  void add_region(const Region& general, const Bindings& steps) {
    if (general.stores.empty()) return;
    const Region region = rebound(general, general.rows, general.columns, steps);
    const int64_t rows = ceil_div(volume(region.rows), blocks_);
    builder_.loop("round", ceil_div(rows, thread_.extent), [&](const Index& round) {
      const Index own = round * thread_.extent + thread_.index();
      const Index row = block_.index() * rows + own;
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
  std::map<int, int64_t> periods_;  // of each whole tensor that is written
  bool stands_alone_ = true;
  int64_t blocks_ = 1;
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
