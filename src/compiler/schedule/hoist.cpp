#include "compiler/schedule/hoist.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace warpsmith::schedule {
namespace {

class LaunchHoister {
 public:
  explicit LaunchHoister(Schedule& schedule) : schedule_(schedule), order_(schedule.launches.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    for (const Buffer& buffer : schedule.buffers) buffers_[buffer.name] = &buffer;
    for (const Kernel& kernel : schedule.kernels) parameters_[kernel.name] = kernel.parameters();
  }

  /// Inner loops come first, so that a launch can leave several.
  std::vector<size_t> run() {
    for (size_t n = schedule_.loops.size(); n-- > 0;) {
      Loop& loop = schedule_.loops[n];
      for (int launch = loop.first; launch < loop.end && loop.end - loop.first > 1; ++launch) {
        const auto has_it = [&](const Loop& inner) { return inner.has(launch); };
        const std::span later = std::span(schedule_.loops).subspan(n + 1);
        if (!loop.condition.empty() || std::ranges::any_of(later, has_it) || !is_invariant(launch, loop)) continue;
        move_ahead(schedule_.launches, loop.first, launch);
        move_ahead(order_, loop.first, launch);
        for (Loop& inner : later) {
          if (inner.first < launch) ++inner.first, ++inner.end;
        }
        ++loop.first;
      }
    }
    return std::move(order_);
  }

 private:
  template <class Item>
  static void move_ahead(std::vector<Item>& items, int to, int from) {
    std::rotate(items.begin() + to, items.begin() + from, items.begin() + from + 1);
  }

  bool writes(const Launch& launch, size_t argument) const {
    return parameters_.at(launch.kernel)[argument].space == Array::Space::Written;
  }

  /// The writes to a buffer's memory by the launches from `first` to just before `end`.
  int writes_to(const Buffer& buffer, int64_t first, int64_t end) const {
    int count = 0;
    for (const Launch& launch : std::span(schedule_.launches).subspan(first, end - first)) {
      for (size_t n = 0; n < launch.arguments.size(); ++n)
        count += writes(launch, n) && buffers_.at(launch.arguments[n])->memory() == buffer.memory() ? 1 : 0;
    }
    return count;
  }

  bool is_invariant(int place, const Loop& loop) const {
    const Launch& launch = schedule_.launches[place];
    for (size_t n = 0; n < launch.arguments.size(); ++n) {
      const Buffer& buffer = *buffers_.at(launch.arguments[n]);
      const bool stays = writes(launch, n) ? buffer.kind == Buffer::Kind::Scratch &&
                                                 writes_to(buffer, 0, std::ssize(schedule_.launches)) == 1
                                           : buffer.steps.empty() && writes_to(buffer, loop.first, loop.end) == 0;
      if (!stays) return false;
    }
    return true;
  }

  Schedule& schedule_;
  std::vector<size_t> order_;
  std::map<std::string, const Buffer*> buffers_;
  std::map<std::string, std::vector<Array>> parameters_;
};

}  // namespace

std::vector<size_t> hoist_invariant_launches(Schedule& schedule) { return LaunchHoister(schedule).run(); }

}  // namespace warpsmith::schedule
