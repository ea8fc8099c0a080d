#include "verify/sim/hazard/clock.h"

#include <algorithm>

namespace warpsmith::sim {

/// A persistent map from cluster to Times. The bits of the cluster's number plus one, lowest first, are the path.
struct History::Tree {
  std::shared_ptr<const Times> times;
  std::array<std::shared_ptr<const Tree>, 2> children;
};

namespace {

using TimesPointer = std::shared_ptr<const Times>;
using TreePointer = std::shared_ptr<const History::Tree>;

bool by_agent(const Stamp& a, const Stamp& b) { return a.agent < b.agent; }

TimesPointer join_times(const TimesPointer& a, const TimesPointer& b) {
  if (a == b || !b) return a;
  if (!a || b->covers(*a)) return b;
  if (a->covers(*b)) return a;
  auto both = std::make_shared<Times>(*a);
  both->add(*b);
  return both;
}

TreePointer join_trees(const TreePointer& a, const TreePointer& b) {
  if (a == b || !b) return a;
  if (!a) return b;
  History::Tree both{join_times(a->times, b->times),
                     {join_trees(a->children[0], b->children[0]), join_trees(a->children[1], b->children[1])}};
  if (both.times == b->times && both.children == b->children) return b;
  if (both.times == a->times && both.children == a->children) return a;
  return std::make_shared<History::Tree>(std::move(both));
}

TreePointer tree_of_one(uint64_t path, const TimesPointer& times) {
  auto tree = std::make_shared<History::Tree>();
  if (path == 1) {
    tree->times = times;
  } else {
    tree->children[path & 1] = tree_of_one(path >> 1, times);
  }
  return tree;
}

const History::Tree* find_cluster(const History::Tree* tree, uint32_t cluster) {
  for (uint64_t path = uint64_t{cluster} + 1; tree && path > 1; path >>= 1) tree = tree->children[path & 1].get();
  return tree;
}

}  // namespace

Mask Times::reached_ahead(const Stamp& stamp) const {
  Mask lanes = 0;
  auto entry = std::lower_bound(ahead_.begin(), ahead_.end(), stamp, by_agent);
  for (; entry != ahead_.end() && entry->agent == stamp.agent; ++entry) {
    if (entry->time >= stamp.time) lanes |= entry->lanes;
  }
  return lanes & stamp.lanes;
}

bool Times::covers(const Times& other) const {
  for (size_t agent = 0; agent < other.all_.size(); ++agent) {
    if (other.all_[agent] > (agent < all_.size() ? all_[agent] : 0)) return false;
  }
  return std::all_of(other.ahead_.begin(), other.ahead_.end(),
                     [&](const Stamp& stamp) { return reached(stamp) == stamp.lanes; });
}

void Times::add(Stamp stamp) {
  stamp.lanes &= ~reached(stamp);
  if (stamp.lanes == 0 || stamp.time == 0) return;
  if (stamp.agent >= all_.size()) all_.resize(stamp.agent + 1);

  auto [first, last] = std::equal_range(ahead_.begin(), ahead_.end(), stamp, by_agent);
  Mask lanes_ahead = stamp.lanes;
  uint32_t slowest = stamp.time;
  for (auto entry = first; entry != last; ++entry) {
    if (entry->time == stamp.time) stamp.lanes |= entry->lanes;
    lanes_ahead |= entry->lanes;
    entry->lanes &= ~stamp.lanes;
    if (entry->lanes != 0) slowest = std::min(slowest, entry->time);
  }
  uint32_t& common = all_[stamp.agent];
  if (lanes_ahead == kAllLanes) common = slowest;
  auto end = std::remove_if(first, last, [&](const Stamp& entry) { return entry.lanes == 0 || entry.time <= common; });
  end = ahead_.erase(end, last);
  if (stamp.time > common) ahead_.insert(end, stamp);
}

void Times::add(const Times& other) {
  if (all_.size() < other.all_.size()) all_.resize(other.all_.size());
  for (size_t agent = 0; agent < other.all_.size(); ++agent) all_[agent] = std::max(all_[agent], other.all_[agent]);
  std::erase_if(ahead_, [&](const Stamp& entry) { return entry.time <= all_[entry.agent]; });
  for (const Stamp& stamp : other.ahead_) add(stamp);
}

Mask History::reached_in(uint32_t cluster, const Stamp& stamp) const {
  const Tree* tree = find_cluster(others_.get(), cluster);
  return tree && tree->times ? tree->times->reached(stamp) : 0;
}

History History::with(const Stamp& stamp) const {
  if (stamp.time == 0 || reached(stamp) == stamp.lanes) return *this;
  auto times = own_ ? std::make_shared<Times>(*own_) : std::make_shared<Times>();
  times->add(stamp);
  History more;
  more.own_ = std::move(times);
  more.others_ = others_;
  return more;
}

History History::with(const History& other) const {
  History both;
  both.own_ = join_times(own_, other.own_);
  both.others_ = join_trees(others_, other.others_);
  return both;
}

History History::exported(uint32_t own_cluster) const {
  History portable;
  portable.others_ = own_ ? join_trees(others_, tree_of_one(uint64_t{own_cluster} + 1, own_)) : others_;
  return portable;
}

History History::imported(uint32_t own_cluster) const {
  History local = *this;
  if (const Tree* tree = find_cluster(others_.get(), own_cluster)) local.own_ = tree->times;
  return local;
}

void BlockHistories::set(uint32_t rank, History history) {
  if (history.empty()) return;
  if (by_rank_.size() <= rank) by_rank_.resize(rank + 1);
  by_rank_[rank] = std::move(history);
}

BlockHistories BlockHistories::with(const BlockHistories& other) const {
  BlockHistories both = *this;
  for (uint32_t rank = 0; rank < other.by_rank_.size(); ++rank) both.set(rank, both[rank].with(other[rank]));
  return both;
}

Narrow Narrow::with(const Narrow& other) const {
  return {inits.with(other.inits),
          finished.with(other.finished),
          shared.with(other.shared),
          shared_in.with(other.shared_in),
          fenced_in.with(other.fenced_in),
          maps_released.with(other.maps_released),
          maps_acquired.with(other.maps_acquired)};
}

Clock Clock::with(const Clock& other) const {
  Clock both{seen.with(other.seen),       fenced.with(other.fenced),     fenced_global.with(other.fenced_global),
             flushed.with(other.flushed), glimpsed.with(other.glimpsed), narrow ? narrow : other.narrow};
  return other.narrow && other.narrow != both.narrow ? both.with(*other.narrow) : both;
}

Clock Clock::with(const Narrow& more) const {
  Narrow joined = narrow ? narrow->with(more) : more;
  Clock both = *this;
  if (narrow ? joined != *narrow : joined != Narrow{}) both.narrow = std::make_shared<const Narrow>(std::move(joined));
  return both;
}

Clock Clock::for_shared_memory(std::optional<uint32_t> rank, bool orders_reads) const {
  const Narrow all = narrow ? *narrow : Narrow{};
  Narrow left{.inits = all.inits, .fenced_in = all.fenced_in};
  if (orders_reads) left.finished = all.finished.with(seen);
  if (rank) {
    left.shared_in.set(*rank, all.shared_in[*rank].with(all.shared).with(seen));
  } else {
    left.shared = all.shared.with(seen);
    left.shared_in = all.shared_in;
  }
  return Clock{.fenced = fenced}.with(left);
}

Mask Clock::reached_in_shared(uint32_t rank, const Stamp& stamp) const {
  return seen.reached(stamp) | (narrow ? narrow->shared.reached(stamp) | narrow->shared_in[rank].reached(stamp) : 0);
}

Clock Clock::for_global_memory(History (History::*convert)(uint32_t) const, uint32_t cluster) const {
  Clock part{.seen = (seen.*convert)(cluster), .fenced_global = (fenced_global.*convert)(cluster)};
  return narrow ? part.with(Narrow{.maps_released = (narrow->maps_released.*convert)(cluster)}) : part;
}

bool Clock::operator==(const Clock& other) const {
  return seen == other.seen && fenced == other.fenced && fenced_global == other.fenced_global &&
         flushed == other.flushed && glimpsed == other.glimpsed &&
         (narrow == other.narrow || (narrow && other.narrow && *narrow == *other.narrow));
}

Clock LaneClocks::joined(Mask lanes) const {
  Clock all;
  for (const Group& group : groups_) {
    if (group.lanes & lanes) all = all.with(group.clock);
  }
  return all;
}

void LaneClocks::set(Mask lanes, Clock clock) {
  for (Group& group : groups_) {
    if (group.clock == clock) lanes |= group.lanes;
    group.lanes &= ~lanes;
  }
  std::erase_if(groups_, [](const Group& group) { return group.lanes == 0; });
  groups_.push_back({lanes, std::move(clock)});
}

void LaneClocks::join(Mask lanes, const Clock& clock) {
  if (clock.empty()) return;
  while (lanes != 0) {
    auto group = std::find_if(groups_.begin(), groups_.end(), [&](const Group& other) { return other.lanes & lanes; });
    Mask part = group->lanes & lanes;
    lanes &= ~part;
    set(part, group->clock.with(clock));
  }
}

}  // namespace warpsmith::sim
