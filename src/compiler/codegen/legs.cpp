#include "compiler/codegen/legs.h"

#include <algorithm>
#include <map>
#include <span>

#include "compiler/codegen/lives.h"

namespace warpsmith {
namespace {

using BufferKind = Executable::Buffer::Kind;

template <class Change>
void change_buffers(Executable::Launch& launch, const Change& change) {
  for (Executable::Argument& argument : launch.arguments) {
    if (auto* buffer = std::get_if<Executable::Buffer>(&argument)) change(*buffer);
    if (auto* map = std::get_if<Executable::TensorMap>(&argument)) change(map->buffer);
  }
  std::ranges::for_each(launch.written, change);
}

class LegCutter {
 public:
  LegCutter(const Executable& whole, const std::vector<bool>& expiring) : whole_(whole), lives_(whole, expiring) {}

  std::vector<Leg> cut(int64_t least_saving) const {
    const int64_t fullest = std::ranges::max(lives_.held_at_each());
    const int64_t allowed = fullest + slack_of(fullest);
    if (lives_.held_uncut() - allowed < least_saving) return {};

    std::vector<Leg> legs;
    const auto launches = static_cast<int>(whole_.launches.size());
    for (int first = 0; first < launches;) {
      int last = first;
      while (last + 1 < launches && lives_.held(first, last + 1) <= allowed) ++last;
      legs.push_back(leg(first, last));
      first = last + 1;
    }
    return legs;
  }

 private:
  bool is_written(size_t slot, int first, int last) const {
    return std::ranges::any_of(std::span(whole_.launches).subspan(first, last - first + 1), [&](const auto& launch) {
      return std::ranges::any_of(launch.written,
                                 [&](const Executable::Buffer& buffer) { return lives_.slot_of(buffer) == slot; });
    });
  }

  Leg leg(int first, int last) const {
    Leg leg{{.sources = whole_.sources}};
    Executable& part = leg.executable;
    std::map<size_t, Executable::Buffer> buffers;
    std::vector<size_t> continued;
    for (size_t n = 0; n < lives_.slots().size(); ++n) {
      const Lives::Slot& slot = lives_.slots()[n];
      if (last < slot.first || slot.last < first) continue;
      const TensorSpec& spec = *slot.spec;
      if (slot.kind == BufferKind::Input || slot.first < first) {
        buffers[n] = {BufferKind::Input, static_cast<int>(part.inputs.size())};
        part.inputs.push_back(spec);
        leg.inputs.push_back(n);
        if (slot.last <= last) leg.ended.push_back(n);
        if (is_written(n, first, last)) continued.push_back(n);
      } else if (slot.last > last) {
        buffers[n] = {BufferKind::Output, static_cast<int>(part.outputs.size())};
        part.outputs.push_back(spec);
        leg.outputs.push_back(n);
      } else {
        buffers[n] = {BufferKind::Scratch, static_cast<int>(part.scratch.size())};
        part.scratch.push_back(whole_.scratch[n - whole_.inputs.size() - whole_.outputs.size()]);
      }
    }
    for (const size_t n : continued) {
      part.outputs.emplace_back(*lives_.slots()[n].spec).name += ".new";
      leg.outputs.push_back(n);
    }
    part.launches.assign(whole_.launches.begin() + first, whole_.launches.begin() + last + 1);
    const auto renumber = [&](Executable::Buffer& buffer) { buffer = buffers.at(lives_.slot_of(buffer)); };
    for (Executable::Launch& launch : part.launches) {
      change_buffers(launch, renumber);
      launch.may_overwrite.clear();
    }
    plan_workspace(part);
    return leg;
  }

  const Executable& whole_;
  Lives lives_;
};

}  // namespace

std::vector<Leg> cut_into_legs(const Executable& whole, const std::vector<bool>& expiring, int64_t least_saving) {
  return has_plain_lives(whole) ? LegCutter(whole, expiring).cut(least_saving) : std::vector<Leg>();
}

std::vector<size_t> overwrite_inputs(Executable& whole, const std::vector<bool>& expiring) {
  if (!has_plain_lives(whole)) return {};
  const Lives lives(whole, expiring);
  const std::vector<int64_t> apart = lives.held_at_each();
  const int64_t least = std::ranges::max(lives.held_with_overwrites());
  std::vector<size_t> inputs;
  for (const Lives::Overwrite& overwrite : lives.overwrites()) {
    if (apart[overwrite.launch] <= least + slack_of(least)) continue;
    inputs.push_back(overwrite.input);
    for (Executable::Launch& launch : std::span(whole.launches).subspan(overwrite.launch)) {
      change_buffers(launch, [&](Executable::Buffer& buffer) {
        if (buffer == Executable::Buffer{BufferKind::Scratch, overwrite.scratch})
          buffer = {BufferKind::Input, overwrite.input};
      });
    }
  }
  return inputs;
}

}  // namespace warpsmith
