// Chains that run all the steps of a loop.
#include <algorithm>
#include <map>

#include "compiler/megakernel/footprints.h"

namespace warpsmith::megakernel {

const schedule::Loop* loop_of(const Chain& chain, const Schedule& schedule) {
  const auto loop = std::ranges::find_if(
      schedule.loops, [&](const schedule::Loop& each) { return each.first == chain.first && each.end == chain.end; });
  return loop == schedule.loops.end() ? nullptr : &*loop;
}

bool can_be_chained(const schedule::Loop& loop, const Schedule& schedule) {
  const auto meets = [&](const schedule::Loop& other) { return other.first < loop.end && loop.first < other.end; };
  return loop.condition.empty() && std::ranges::count_if(schedule.loops, meets) == 1;
}

bool has_independent_queues(const Chain& chain, const Schedule& schedule, const Footprints& footprints) {
  const std::vector<bool> written = footprints.written_by(chain);
  std::map<int, std::vector<std::pair<int, Touch>>> by_buffer;  // with their queues
  std::map<std::string, int64_t> periods;                       // by which the slices of each buffer move
  for (int launch = chain.first; launch < chain.end; ++launch) {
    for (const int argument : footprints.arguments_of(launch)) {
      const schedule::Buffer& buffer = schedule.buffers[argument];
      if (!buffer.steps.empty()) periods[buffer.whole] = std::abs(buffer.steps[0]);
    }
  }
  for (const auto& [task, queue, place] : numbered_tasks(chain)) {
    if (!task->waits.empty()) return false;
    for (Touch touch : footprints.of(task->launch, task->first, task->blocks)) {
      if (!written[touch.buffer]) continue;
      // Two ranges that move together meet at some pair of steps only if they do so within one period.
      if (const int64_t period = periods[schedule.buffers[touch.buffer].name]; period > 0) {
        const auto [low, high] = touch.elements;
        touch.elements = low / period == high / period ? Range{low % period, high % period} : Range{0, period - 1};
      }
      for (const auto& [other_queue, other] : by_buffer[touch.buffer]) {
        if (other_queue != queue && touch.conflicts(other)) return false;
      }
      by_buffer[touch.buffer].emplace_back(queue, touch);
    }
  }
  return true;
}

}  // namespace warpsmith::megakernel
