// Finding a member, and growing one around the sizes of a call. cover.cpp makes them for declared ranges.
#include "tune/family/family.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tune/default_reference.h"

namespace warpsmith {
namespace {

using family::Box;
using family::Irregular;
using family::Span;

constexpr int64_t kReach = 4;  // a member serves sizes up to this factor on either side of the one that it is tuned for
constexpr int64_t kReachWhileGrowing = 16;
constexpr int64_t kLongestReach = 256;
constexpr int64_t kSmallSize = 16;
constexpr int64_t kUsualInteger = 1024;
constexpr int64_t kLargestSize = int64_t{1} << 48;
constexpr double kTinySteps = 3e6;  // element steps below which a GPU's time is all launch
constexpr double kStepsWorthWidening = kTinySteps / 16;

}  // namespace

int64_t Family::wanted_unit(size_t size, int64_t value, double steps) const {
  return steps > kStepsWorthWidening && sizes_[size].dense && value > 0 && value % kVectorUnit == 0 ? kVectorUnit : 1;
}

Tuned Family::load(const family::Member& member, const Extents& values) const {
  Tuned tuned = member.tuned;
  tuned.program = device_->load(member.at(values));
  return tuned;
}

std::optional<Tuned> Family::find(const Extents& values) const {
  for (const family::Member& member : members_) {
    if (!member.holds(values)) continue;
    const double steps = element_steps(member.graph_at(values));
    bool suits = true;
    for (size_t n = 0; suits && n < values.size(); ++n) {
      const Span& span = member.served[n];
      suits = span.low == span.high || span.unit % wanted_unit(n, values[n], steps) == 0;
    }
    if (suits) return load(member, values);
  }
  return std::nullopt;
}

Span Family::span_around(size_t size, int64_t value, Reach reach, double steps) const {
  if (value < -kLargestSize || value > kLargestSize) return {value, value};
  const bool is_length = sizes_[size].is_length && value > 0;
  const int64_t magnitude = is_length ? value : std::max(std::abs(value), kUsualInteger);
  const auto centre = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(magnitude)));
  Range range{value, centre * reach.up};
  if (reach.down > 0 && !is_length) range.low = value < 0 ? -range.high : 0;
  if (reach.down > 0 && is_length) range.low = reach.up > kReach || centre <= kSmallSize ? 1 : centre / reach.down;
  return Span::through(value, range, wanted_unit(size, value, steps));
}

/// While a program is tiny, one schedule is as good as another. A size that has outgrown a member will grow on.
int64_t Family::first_reach(const Extents& values, double steps) const {
  const double room = kTinySteps / std::max(steps, 1.0);
  const auto lengths = static_cast<double>(std::ranges::count_if(sizes_, &Size::is_length));
  const auto most = std::bit_floor(static_cast<uint64_t>(std::pow(room, 1 / std::max(lengths, 1.0))));
  bool grows = false;
  for (size_t n = 0; n < values.size() && !members_.empty(); ++n)
    grows = grows || members_.back().served[n].high + 1 == values[n];
  return std::clamp(static_cast<int64_t>(most), grows ? kReachWhileGrowing : kReach, kLongestReach);
}

std::pair<Box, Graph> Family::widest_box(const family::Source& source, const Extents& values) const {
  const double steps = element_steps(source.graph_for(to_shape(values)));
  const Reach reaches[] = {{kReach, first_reach(values, steps)}, {kReach, 2}, {kReach, 1}, {0, kReach}, {0, 1}};
  std::string reason = "its guards allow no other sizes";
  std::optional<std::pair<Box, Graph>> best;
  // Widens some sizes of the best box so far, as far as the graph stays well formed.
  const auto widen = [&](size_t first, size_t end) {
    Box box;
    for (const int64_t value : values) box.push_back(best ? best->first[box.size()] : Span{value, value});
    for (const Reach& reach : reaches) {
      for (size_t n = first; n < end; ++n) box[n] = span_around(n, values[n], reach, steps);
      box = source.domain.narrowed(box, values);
      if (std::ranges::all_of(box, [](const Span& span) { return span.low == span.high; })) continue;
      try {
        best = {box, graph_over(source, box)};
        return;
      } catch (const InputError& error) {
        reason = error.what();
      }
    }
  };
  widen(0, values.size());
  if (!best && values.size() > 1) {
    for (size_t n = 0; n < values.size(); ++n) widen(n, n + 1);
  }
  if (!best) throw Irregular(reason);
  return std::move(*best);
}

Tuned Family::grow(const family::Source& source, const Extents& values) {
  if (rejection_) throw Irregular(*rejection_);
  const auto [box, graph] = widest_box(source, values);
  try {
    return load(members_.emplace_back(make_member(source, graph, box, box, values, device_, options_)), values);
  } catch (const InputError& error) {
    throw Irregular(*(rejection_ = error.what()));
  }
}

Family family_of(const Graph& graph, std::shared_ptr<Device> device, TuneOptions options) {
  std::vector<Family::Size> sizes;
  for (const auto& [name, size] : graph.sizes()) {
    const auto has_rows = [&, &name = name](const Port& port) {
      return std::ranges::any_of(port.strides,
                                 [&](const Index& x) { return x.uses(name) && !divisible(x, Family::kVectorUnit); });
    };
    sizes.push_back({name, std::ranges::any_of(graph.inputs(), has_rows)});
  }
  return {std::move(sizes), std::move(device), std::move(options)};
}

}  // namespace warpsmith
