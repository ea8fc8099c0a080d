#include <algorithm>

#include "compiler/megakernel/footprints.h"
#include "compiler/megakernel/tables.h"
#include "compiler/schedule/scope.h"

namespace warpsmith::megakernel {
namespace {

constexpr int kMostResidentBlocks = 16;  // on the GPUs that hold the fewest

class Validator {
 public:
  Validator(const Chain& chain, const Schedule& schedule, const Footprints& footprints, const Target& target)
      : chain_(chain), schedule_(schedule), target_(target), footprints_(footprints), tasks_(numbered_tasks(chain)) {}

  void run() {
    check_threads();
    check_numbers();
    check_residency();
    check_blocks();
    check_counts();
    play();
    check_order();
  }

 private:
  template <class... Args>
  [[noreturn]] void refuse(const Numbered& at, fmt::format_string<Args...> message, Args&&... args) const {
    fail("{}{} {}", schedule::place_text(schedule_.origin, at.task->position), name(at),
         fmt::format(message, std::forward<Args>(args)...));
  }

  static std::string name(const Numbered& at) { return fmt::format("task {} of queue {}", at.place, at.queue); }

  void check_threads() const {
    const int threads = chain_.threads;
    if (threads < 32 || threads > 1024 || threads % 32 != 0)
      fail("{}: a queue has {} threads; it must be a multiple of 32, up to 1024", schedule_.origin, threads);
    for (const int n : footprints_.kernels_of(chain_)) {
      const int64_t own = volume(schedule_.kernels[n].threads);
      if (own > threads || (own % 32 != 0 && footprints_.meets(n))) {
        fail("{}: {} has {} threads and a queue has {}; a task has no more, and whole warps if its threads meet",
             schedule_.origin, schedule_.kernels[n].name, own, threads);
      }
    }
  }

  void check_numbers() const {
    if (chain_.counters < 0 || chain_.counters > std::ssize(tasks_))
      fail("{}: there are {} counters for {} tasks", schedule_.origin, chain_.counters, tasks_.size());
    for (const Numbered& at : tasks_) {
      const Task& task = *at.task;
      if (task.launch < chain_.first || task.launch >= chain_.end)
        refuse(at, "is of launch {}, and its megakernel has launches[{}: {}]", task.launch, chain_.first, chain_.end);
      const int blocks = footprints_.blocks_of(task.launch);
      if (task.first < 0 || task.blocks < 1 || task.blocks > blocks - task.first)
        refuse(at, "runs {} blocks from {}, and its launch has {}", task.blocks, task.first, blocks);
      if (task.signals >= chain_.counters) refuse(at, "signals counter {}, which is not there", task.signals);
      for (const Wait& wait : task.waits) {
        if (wait.counter < 0 || wait.counter >= chain_.counters)
          refuse(at, "waits for counter {}, which is not there", wait.counter);
      }
      for (const Prefetch& prefetch : task.prefetches) check(at, prefetch);
    }
  }

  void check(const Numbered& at, const Prefetch& prefetch) const {
    if (prefetch.buffer < 0 || prefetch.buffer >= std::ssize(schedule_.buffers))
      refuse(at, "prefetches from a buffer that is not there");
    const schedule::Buffer& buffer = schedule_.buffers[prefetch.buffer];
    if (prefetch.first < 0 || prefetch.elements < 1 || prefetch.elements > buffer.spec.span() - prefetch.first)
      refuse(at, "prefetches outside the {} elements of {}", buffer.spec.span(), buffer.name);
    if (buffer.spec.alignment < 16) refuse(at, "prefetches {}, which is not aligned to 16", buffer.name);
  }

  /// A queue that has not started can't signal, so all must fit at once. The launch bounds see to the registers.
  void check_residency() const {
    const Tables tables(chain_, schedule_, footprints_);
    const int64_t shared = tables.shared_bytes + target_.memories().reserved_shared_bytes;
    const int64_t each =
        std::min<int64_t>({kMostResidentBlocks, target_.threads_per_multiprocessor / chain_.threads,
                           (target_.shared_bytes_per_block + target_.memories().reserved_shared_bytes) / shared});
    if (chain_.queues.empty() || std::ssize(chain_.queues) > each * target_.multiprocessors) {
      fail("{}: {} queues of {} threads and {} bytes of shared memory can't be resident at once; the {} holds {}",
           schedule_.origin, chain_.queues.size(), chain_.threads, tables.shared_bytes, target_.name,
           each * target_.multiprocessors);
    }
    if (tables.buffers.size() >= Executable::kMaxArguments) {
      fail("{}: the tasks use {} buffers, and one launch takes at most {}", schedule_.origin, tables.buffers.size(),
           Executable::kMaxArguments - 1);
    }
  }

  void check_blocks() const {
    std::vector<std::vector<const Numbered*>> by_launch(schedule_.launches.size());
    for (const Numbered& at : tasks_) by_launch[at.task->launch].push_back(&at);
    for (int launch = chain_.first; launch < chain_.end; ++launch) {
      std::ranges::sort(by_launch[launch], {}, [](const Numbered* at) { return at->task->first; });
      int next = 0;
      for (const Numbered* at : by_launch[launch]) {
        if (at->task->first < next) refuse(*at, "runs block {} of launch {} a second time", at->task->first, launch);
        if (at->task->first > next) break;
        next += at->task->blocks;
      }
      if (next < footprints_.blocks_of(launch))
        fail("{}: no task runs block {} of launch {}", schedule_.origin, next, launch);
    }
  }

  /// A counter does not say who added to it, so a wait proves something only if it is for all who do.
  void check_counts() {
    missing_.assign(chain_.counters, 0);
    for (const Numbered& at : tasks_) {
      if (at.task->signals >= 0) ++missing_[at.task->signals];
    }
    for (const Numbered& at : tasks_) {
      for (const Wait& wait : at.task->waits) {
        if (wait.count == missing_[wait.counter]) continue;
        refuse(at, "waits for counter {} to reach {}, which {}; wait for the {} tasks that signal it", wait.counter,
               wait.count,
               wait.count > missing_[wait.counter] ? "it never does" : "does not say which tasks have ended",
               missing_[wait.counter]);
      }
    }
  }

  /// Counters only rise, so if one order of the tasks reaches the end, all do.
  void play() {
    const size_t queues = chain_.queues.size();
    std::vector<Clock> reached(chain_.counters, Clock(queues));
    std::vector<std::vector<int>> blocked(chain_.counters);
    std::vector<int> ready;
    clocks_.resize(tasks_.size());
    for (int n = 0; n < std::ssize(tasks_); ++n) {
      if (tasks_[n].place == 0) ready.push_back(n);
    }
    const auto unmet = [&](const Task& task) {
      return std::ranges::find_if(task.waits, [&](const Wait& wait) { return missing_[wait.counter] > 0; });
    };
    while (!ready.empty()) {
      const int n = ready.back();
      ready.pop_back();
      const auto& [task, queue, place] = tasks_[n];
      if (const auto wait = unmet(*task); wait != task->waits.end()) {
        blocked[wait->counter].push_back(n);
        continue;
      }
      Clock& clock = clocks_[n] = place == 0 ? Clock(queues) : clocks_[n - 1];
      for (const Wait& wait : task->waits) advance(clock, reached[wait.counter]);
      clock[queue] = place + 1;
      if (place + 1 < std::ssize(chain_.queues[queue])) ready.push_back(n + 1);
      if (task->signals < 0) continue;
      advance(reached[task->signals], clock);
      if (--missing_[task->signals] == 0) std::ranges::copy(blocked[task->signals], std::back_inserter(ready));
    }
    for (size_t n = 0; n < tasks_.size(); ++n) {
      if (!clocks_[n].empty()) continue;
      refuse(tasks_[n],
             "waits for ever for counter {}: a task that signals it is held up by a cycle of waits and queues",
             unmet(*tasks_[n].task)->counter);
    }
  }

  void check_order() const {
    std::vector<std::vector<std::pair<int, Touch>>> by_buffer(schedule_.buffers.size());
    for (int n = 0; n < std::ssize(tasks_); ++n) {
      const Task& task = *tasks_[n].task;
      for (const Touch& touch : footprints_.of(task.launch, task.first, task.blocks))
        by_buffer[touch.buffer].emplace_back(n, touch);
    }
    for (const auto& touches : by_buffer) {
      for (const auto& write : touches) {
        if (!write.second.writes) continue;
        for (const auto& other : touches) {
          if (write.second.conflicts(other.second)) require_order(write, other);
        }
      }
    }
  }

  void require_order(const std::pair<int, Touch>& a, const std::pair<int, Touch>& b) const {
    const int gap = tasks_[b.first].task->launch - tasks_[a.first].task->launch;
    const auto& [earlier, before] = gap > 0 ? a : b;
    const auto& [later, after] = gap > 0 ? b : a;
    if (gap == 0 || clocks_[later][tasks_[earlier].queue] > tasks_[earlier].place) return;
    refuse(tasks_[later], "may {} {}[{}] before {} has {} it; wait for a counter that it signals",
           after.writes ? "write" : "read", schedule_.buffers[after.buffer].name,
           std::max(before.elements.low, after.elements.low), name(tasks_[earlier]),
           before.writes ? "written" : "read");
  }

  const Chain& chain_;
  const Schedule& schedule_;
  const Target& target_;
  const Footprints& footprints_;
  const std::vector<Numbered> tasks_;
  std::vector<int> missing_;   // signals that each counter has yet to get
  std::vector<Clock> clocks_;  // as each task ends
};

}  // namespace

void validate(const Megakernel& megakernel, const Footprints& footprints, const Target& target) {
  for (const Chain& chain : megakernel.chains) Validator(chain, megakernel.schedule, footprints, target).run();
}

void validate(const Megakernel& megakernel, const Target& target) {
  validate(megakernel, Footprints(megakernel, target), target);
}

}  // namespace warpsmith::megakernel
