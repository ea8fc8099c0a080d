#include "compiler/codegen/legs.h"

#include <algorithm>
#include <climits>
#include <map>
#include <span>

namespace warpsmith {
namespace {

using BufferKind = Executable::Buffer::Kind;

/// A leg may hold this fraction more than the fullest launch does.
constexpr int64_t kSlackDivisor = 128;

struct Slot {
  BufferKind kind = BufferKind::Input;
  const TensorSpec* spec = nullptr;
  int64_t bytes = 0;    // that the caller's timing decides on
  int first = INT_MAX;  // the launches over which it is held
  int last = -1;
};

class LegCutter {
 public:
  LegCutter(const Executable& whole, const std::vector<bool>& expiring)
      : whole_(whole), launches_(static_cast<int>(whole.launches.size())) {
    for (int n = 0; n < std::ssize(whole.inputs); ++n) {
      // Views of one tensor each span all of it.
      const TensorSpec& spec = whole.inputs[n];
      const int64_t bytes = std::min(spec.bytes(), spec.numel() * size_of(spec.dtype));
      slots_.push_back({BufferKind::Input, &spec, expiring.at(n) ? bytes : 0, 0, 0});
    }
    for (int n = 0; n < std::ssize(whole.outputs); ++n)
      slots_.push_back({BufferKind::Output, &whole.outputs[n], whole.outputs[n].bytes(), launches_ - 1, launches_});
    for (int n = 0; n < std::ssize(whole.scratch); ++n)
      slots_.push_back({BufferKind::Scratch, &whole.scratch[n].spec, whole.scratch[n].spec.bytes()});
    for (int n = 0; n < launches_; ++n) {
      for (const Executable::Argument& argument : whole.launches[n].arguments) {
        const auto* buffer = std::get_if<Executable::Buffer>(&argument);
        if (buffer == nullptr) continue;
        Slot& slot = slots_[slot_of(*buffer)];
        slot.first = std::min(slot.first, n);
        slot.last = std::max(slot.last, n);
      }
    }
  }

  std::vector<Leg> cut(int64_t least_saving) const {
    int64_t fullest = 0;
    for (int n = 0; n < launches_; ++n) fullest = std::max(fullest, held(n, n));
    const int64_t allowed = fullest + fullest / kSlackDivisor;
    int64_t uncut = whole_.workspace_bytes;
    for (const Slot& slot : slots_) uncut += slot.kind == BufferKind::Scratch ? 0 : slot.bytes;
    if (uncut - allowed < least_saving) return {};

    std::vector<Leg> legs;
    for (int first = 0; first < launches_;) {
      int last = first;
      while (last + 1 < launches_ && held(first, last + 1) <= allowed) ++last;
      legs.push_back(leg(first, last));
      first = last + 1;
    }
    return legs;
  }

 private:
  size_t slot_of(const Executable::Buffer& buffer) const {
    return buffer.index + (buffer.kind > BufferKind::Input ? whole_.inputs.size() : 0) +
           (buffer.kind > BufferKind::Output ? whole_.outputs.size() : 0);
  }

  int64_t held(int first, int last) const {
    int64_t bytes = 0;
    for (const Slot& slot : slots_) bytes += slot.first <= last && first <= slot.last ? slot.bytes : 0;
    return bytes;
  }

  bool is_written(size_t slot, int first, int last) const {
    return std::ranges::any_of(std::span(whole_.launches).subspan(first, last - first + 1), [&](const auto& launch) {
      return std::ranges::any_of(launch.written,
                                 [&](const Executable::Buffer& buffer) { return slot_of(buffer) == slot; });
    });
  }

  Leg leg(int first, int last) const {
    Leg leg{{.sources = whole_.sources}};
    Executable& part = leg.executable;
    std::map<size_t, Executable::Buffer> buffers;
    std::vector<size_t> continued;
    for (size_t n = 0; n < slots_.size(); ++n) {
      const Slot& slot = slots_[n];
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
        part.scratch.push_back({spec});
      }
    }
    for (const size_t n : continued) {
      part.outputs.emplace_back(*slots_[n].spec).name += ".new";
      leg.outputs.push_back(n);
    }
    part.launches.assign(whole_.launches.begin() + first, whole_.launches.begin() + last + 1);
    const auto renumber = [&](Executable::Buffer& buffer) { buffer = buffers.at(slot_of(buffer)); };
    for (Executable::Launch& launch : part.launches) {
      for (Executable::Argument& argument : launch.arguments) {
        if (auto* buffer = std::get_if<Executable::Buffer>(&argument)) renumber(*buffer);
        if (auto* map = std::get_if<Executable::TensorMap>(&argument)) renumber(map->buffer);
      }
      std::ranges::for_each(launch.written, renumber);
    }
    plan_workspace(part);
    return leg;
  }

  const Executable& whole_;
  int launches_;
  std::vector<Slot> slots_;
};

/// What is left of a loop, too, once one launch runs it all.
bool has_slices(const Executable& executable) {
  const auto is_slice = [](const Executable::Argument& argument) {
    const auto* buffer = std::get_if<Executable::Buffer>(&argument);
    return buffer != nullptr && buffer->offset != 0;
  };
  return !executable.loops.empty() || std::ranges::any_of(executable.launches, [&](const Executable::Launch& launch) {
    return std::ranges::any_of(launch.arguments, is_slice);
  });
}

}  // namespace

std::vector<Leg> cut_into_legs(const Executable& whole, const std::vector<bool>& expiring, int64_t least_saving) {
  if (has_slices(whole)) return {};
  return LegCutter(whole, expiring).cut(least_saving);
}

}  // namespace warpsmith
