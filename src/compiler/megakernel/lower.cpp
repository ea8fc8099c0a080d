#include <algorithm>
#include <map>
#include <set>

#include "compiler/megakernel/footprints.h"

namespace warpsmith::megakernel {
namespace {

/// Past this many counters for one launch, polling them costs more than starting early gains.
constexpr size_t kMostCountersToALaunch = 32;

/// Deals tasks out launch after launch, so every wait is for an earlier launch, and no cycle can form.
class Lowering {
 public:
  Lowering(Chain& chain, const Footprints& footprints, const Target& target)
      : chain_(chain), footprints_(footprints), written_(footprints.written_by(chain)), history_(written_.size()) {
    int queues = 1;
    for (int launch = chain.first; launch < chain.end; ++launch)
      queues = std::max(queues, footprints_.blocks_of(launch));
    chain.queues.resize(std::min(queues, target.multiprocessors));
    clocks_.assign(chain.queues.size(), Clock(chain.queues.size()));
  }

  void run() {
    std::vector<int> firsts;
    for (int launch = chain_.first; launch < chain_.end; ++launch) {
      firsts.push_back(static_cast<int>(dealt_.size()));
      deal(launch);
    }
    firsts.push_back(static_cast<int>(dealt_.size()));
    for (size_t n = 1; n < firsts.size(); ++n) join(firsts[n - 1], firsts[n]);
  }

 private:
  struct Dealt {
    int queue;
    int place;
    Clock clock;
    std::vector<int> awaited_by;
    std::vector<int> needed_in_queue;
  };

  Task& task(int n) { return chain_.queues[dealt_[n].queue][dealt_[n].place]; }

  /// A launch starts at the queue after the last one used, so that small launches run side by side.
  void deal(int launch) {
    const int queues = static_cast<int>(chain_.queues.size());
    const int64_t blocks = footprints_.blocks_of(launch);
    const int64_t tasks = std::min<int64_t>(blocks, queues);
    std::vector<std::pair<int, Touch>> touched;
    for (int64_t n = 0; n < tasks; ++n, next_queue_ = (next_queue_ + 1) % queues) {
      const int first = static_cast<int>(blocks * n / tasks);
      const int count = static_cast<int>(blocks * (n + 1) / tasks) - first;
      const std::vector<Touch> touches = footprints_.of(launch, first, count);
      for (const Touch& touch : touches) {
        if (written_[touch.buffer]) touched.emplace_back(dealt_.size(), touch);
      }
      add({launch, first, count}, touches);
    }
    for (const auto& entry : touched) history_[entry.second.buffer].push_back(entry);
  }

  /// The latest conflicts come first, since waiting for those usually implies the rest.
  void add(const Task& made, const std::vector<Touch>& touches) {
    const int number = static_cast<int>(dealt_.size());
    Clock& clock = clocks_[next_queue_];
    const auto has_ended = [&](int n) { return clock[dealt_[n].queue] > dealt_[n].place; };
    std::vector<int> conflicts;
    for (const Touch& touch : touches) {
      for (const auto& [earlier, other] : history_[touch.buffer]) {
        if (!touch.conflicts(other)) continue;
        if (!has_ended(earlier)) conflicts.push_back(earlier);
        if (dealt_[earlier].queue == next_queue_) dealt_[earlier].needed_in_queue.push_back(number);
      }
    }
    std::ranges::sort(conflicts, std::greater{});
    Queue& queue = chain_.queues[next_queue_];
    for (const int earlier : conflicts) {
      if (has_ended(earlier)) continue;
      dealt_[earlier].awaited_by.push_back(number);
      advance(clock, dealt_[earlier].clock);
    }
    queue.push_back(made);
    clock[next_queue_] = static_cast<int>(queue.size());
    dealt_.push_back({next_queue_, static_cast<int>(queue.size()) - 1, clock});
  }

  /// Tasks of one launch that the same tasks need share a counter. It does not set a task apart that one of those
  /// follows it in its queue, and so need not wait.
  void join(int first, int end) {
    std::set<int> waiting;
    for (int n = first; n < end; ++n) waiting.insert(dealt_[n].awaited_by.begin(), dealt_[n].awaited_by.end());
    std::map<std::set<int>, std::vector<int>> groups;
    std::vector<int> awaited;
    for (int n = first; n < end; ++n) {
      if (dealt_[n].awaited_by.empty()) continue;
      std::set<int> after(dealt_[n].awaited_by.begin(), dealt_[n].awaited_by.end());
      for (const int other : dealt_[n].needed_in_queue) {
        if (waiting.contains(other)) after.insert(other);
      }
      groups[after].push_back(n);
      awaited.push_back(n);
    }
    if (groups.size() > kMostCountersToALaunch) return share_counter(awaited);
    for (const auto& entry : groups) share_counter(entry.second);
  }

  void share_counter(const std::vector<int>& signalling) {
    const int counter = chain_.counters++;
    std::set<int> waiting;
    for (const int n : signalling) {
      task(n).signals = counter;
      waiting.insert(dealt_[n].awaited_by.begin(), dealt_[n].awaited_by.end());
    }
    for (const int n : waiting) task(n).waits.push_back({counter, static_cast<int>(signalling.size())});
  }

  Chain& chain_;
  const Footprints& footprints_;
  const std::vector<bool> written_;
  std::vector<std::vector<std::pair<int, Touch>>> history_;  // of each buffer that is written
  std::vector<Clock> clocks_;                                // at the end of each queue
  std::vector<Dealt> dealt_;
  int next_queue_ = 0;
};

std::vector<Chain> chains_of(const Schedule& schedule, const std::vector<bool>& as_task, const Footprints& footprints) {
  std::vector<Chain> chains;
  std::set<int> buffers;
  for (int launch = 0; launch < std::ssize(as_task); ++launch) {
    if (!as_task[launch]) continue;
    const std::vector<int>& own = footprints.arguments_of(launch);
    buffers.insert(own.begin(), own.end());
    const auto has_edge = [&](const schedule::Loop& loop) { return loop.first == launch || loop.end == launch; };
    if (chains.empty() || chains.back().end < launch || std::ranges::any_of(schedule.loops, has_edge) ||
        buffers.size() >= Executable::kMaxArguments) {
      chains.push_back({.first = launch});
      buffers = {own.begin(), own.end()};
    }
    chains.back().end = launch + 1;
  }
  std::erase_if(chains, [&](const Chain& chain) {
    const schedule::Loop* own = loop_of(chain, schedule);
    const auto has_it = [&](const schedule::Loop& loop) { return loop.has(chain.first); };
    return own != nullptr ? !can_be_chained(*own, schedule) : std::ranges::any_of(schedule.loops, has_it);
  });
  return chains;
}

}  // namespace

Megakernel lower(Schedule schedule, const Target& target, std::vector<bool> as_task, int least_threads) {
  if (as_task.empty()) as_task.assign(schedule.launches.size(), true);
  const Footprints footprints(schedule, target, as_task);
  std::vector<Chain> chains = chains_of(schedule, as_task, footprints);
  for (Chain& chain : chains) {
    chain.threads = least_threads;
    for (const int kernel : footprints.kernels_of(chain))
      chain.threads = std::max(chain.threads, static_cast<int>(volume(schedule.kernels[kernel].threads)));
    Lowering(chain, footprints, target).run();
  }
  return {std::move(schedule), std::move(chains)};
}

}  // namespace warpsmith::megakernel
