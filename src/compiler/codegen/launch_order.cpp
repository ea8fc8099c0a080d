#include "compiler/codegen/launch_order.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "compiler/codegen/lives.h"

namespace warpsmith {
namespace {

constexpr int kMostMoves = 64;
constexpr size_t kMostBuffersTried = 16;  // for each move

/// Each move takes a buffer out of the fullest launch: its first launch goes later, or its last one earlier.
class LaunchMover {
 public:
  LaunchMover(const Executable& whole, const std::vector<bool>& expiring) : whole_(whole), lives_(whole, expiring) {}

  std::vector<int> improve(std::vector<int> order, int64_t least_saving) {
    std::vector<int> kept = order;
    int64_t kept_peak = std::ranges::max(lives_.held_with_overwrites());
    int64_t peak = kept_peak;
    const std::vector<int> listed = order;
    for (int move = 0; move < kMostMoves && move_once(order, peak); ++move) {
      if (kept_peak - peak > slack_of(kept_peak)) std::tie(kept, kept_peak) = std::tie(order, peak);
    }
    return lives_.held_uncut() - kept_peak - slack_of(kept_peak) < least_saving ? listed : kept;
  }

 private:
  /// The peak, and how far all the launches rise above `level`. Several may be about as full.
  std::pair<int64_t, int64_t> fullness(const std::vector<int>& order, int64_t level) {
    lives_.run_in(order);
    const std::vector<int64_t> held = lives_.held_with_overwrites();
    int64_t excess = 0;
    for (const int64_t bytes : held) excess += std::max<int64_t>(bytes - level, 0);
    return {std::ranges::max(held), excess};
  }

  bool move_once(std::vector<int>& order, int64_t& peak) {
    const int64_t level = peak - slack_of(peak);
    const std::vector<int> before = order;
    auto least = fullness(before, level);
    for (const auto& [from, to] : moves(slack_of(peak))) {
      std::vector<int> tried = moved(before, from, to);
      if (const auto found = fullness(tried, level); found < least) {
        least = found;
        order = std::move(tried);
      }
    }
    peak = least.first;
    return order != before;
  }

  /// Places from which and to which to move a launch, for the largest buffers of the fullest one.
  std::vector<std::pair<int, int>> moves(int64_t least_bytes) const {
    const std::vector<int64_t> held = lives_.held_with_overwrites();
    const auto fullest = static_cast<int>(std::ranges::max_element(held) - held.begin());
    const int end = static_cast<int>(held.size()) - 1;
    std::vector<Lives::Slot> slots = lives_.slots();
    std::erase_if(slots, [&](const Lives::Slot& slot) {
      return slot.first > fullest || slot.last < fullest || slot.bytes <= least_bytes / 4;
    });
    // Only a neighbour can end a saved tensor early, so those that end soon come first among equals.
    std::ranges::stable_sort(slots, {}, [](const Lives::Slot& slot) { return std::pair(-slot.bytes, slot.last); });
    slots.resize(std::min(slots.size(), kMostBuffersTried));
    std::vector<std::pair<int, int>> found;
    for (const Lives::Slot& slot : slots) {
      if (slot.last > fullest && slot.last <= end) found.emplace_back(slot.last, fullest);
      if (slot.kind == Executable::Buffer::Kind::Input) continue;
      for (int past = 0; fullest + past < end; past = 4 * past + 1) found.emplace_back(slot.first, fullest + past);
      found.emplace_back(slot.first, end);
    }
    return found;
  }

  /// The launch at `from` passes those up to the one at `to`, and takes along the ones that it may not pass.
  std::vector<int> moved(std::vector<int> order, int from, int to) const {
    std::vector<bool> touched(lives_.slots().size());
    std::vector<bool> written(touched.size());
    std::vector<int> taken;
    const int step = from <= to ? 1 : -1;
    int place = from;
    for (int n = from; n != to + step; n += step) {
      const Executable::Launch& launch = whole_.launches[order[n]];
      const auto is_touched = [&](const Executable::Buffer& buffer) -> bool { return touched[lives_.slot_of(buffer)]; };
      const auto is_written = [&](const Executable::Argument& argument) {
        const auto* buffer = std::get_if<Executable::Buffer>(&argument);
        return buffer != nullptr && written[lives_.slot_of(*buffer)];
      };
      if (n != from && std::ranges::none_of(launch.written, is_touched) &&
          std::ranges::none_of(launch.arguments, is_written)) {
        order[std::exchange(place, place + step)] = order[n];
        continue;
      }
      taken.push_back(order[n]);
      for (const Executable::Buffer& buffer : launch.written) written[lives_.slot_of(buffer)] = true;
      for (const Executable::Argument& argument : launch.arguments) {
        if (const auto* buffer = std::get_if<Executable::Buffer>(&argument)) touched[lives_.slot_of(*buffer)] = true;
      }
    }
    for (const int launch : taken) order[std::exchange(place, place + step)] = launch;
    return order;
  }

  const Executable& whole_;
  Lives lives_;
};

}  // namespace

std::vector<int> order_for_memory(const Executable& whole, const std::vector<bool>& expiring, int64_t least_saving) {
  std::vector<int> order(whole.launches.size());
  std::iota(order.begin(), order.end(), 0);
  if (!has_plain_lives(whole)) return order;
  return LaunchMover(whole, expiring).improve(std::move(order), least_saving);
}

}  // namespace warpsmith
