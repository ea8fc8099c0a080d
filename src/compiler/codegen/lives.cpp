#include "compiler/codegen/lives.h"

#include <algorithm>
#include <numeric>

namespace warpsmith {

bool has_plain_lives(const Executable& executable) {
  // What is left of a loop once one launch runs it all.
  const auto is_slice = [](const Executable::Argument& argument) {
    const auto* buffer = std::get_if<Executable::Buffer>(&argument);
    return buffer != nullptr && buffer->offset != 0;
  };
  const auto has_slice = [&](const Executable::Launch& each) { return std::ranges::any_of(each.arguments, is_slice); };
  return !executable.launches.empty() && executable.loops.empty() &&
         std::ranges::none_of(executable.launches, has_slice);
}

Lives::Lives(const Executable& executable, const std::vector<bool>& expiring) : executable_(executable) {
  using Kind = Executable::Buffer::Kind;
  const auto launches = static_cast<int>(executable.launches.size());
  for (size_t n = 0; n < executable.inputs.size(); ++n) {
    // Views of one tensor each span all of it.
    const TensorSpec& spec = executable.inputs[n];
    const int64_t bytes = std::min(spec.bytes(), spec.numel() * size_of(spec.dtype));
    unused_.push_back({Kind::Input, &spec, expiring.at(n) ? bytes : 0, 0, 0});
  }
  for (const TensorSpec& spec : executable.outputs)
    unused_.push_back({Kind::Output, &spec, spec.bytes(), launches - 1, launches});
  for (const auto& [input, output] : updates_in_place(executable))
    unused_[executable.inputs.size() + output] = {Kind::Output, &executable.outputs[output]};
  for (const Executable::Scratch& each : executable.scratch)
    unused_.push_back({Kind::Scratch, &each.spec, each.spec.bytes()});
  std::vector<int> order(launches);
  std::iota(order.begin(), order.end(), 0);
  run_in(order);
}

void Lives::run_in(std::span<const int> order) {
  slots_ = unused_;
  for (int n = 0; n < std::ssize(order); ++n) {
    for (const Executable::Argument& argument : executable_.launches[order[n]].arguments) {
      const auto* buffer = std::get_if<Executable::Buffer>(&argument);
      if (buffer == nullptr) continue;
      Slot& slot = slots_[slot_of(*buffer)];
      slot.first = std::min(slot.first, n);
      slot.last = std::max(slot.last, n);
    }
  }
  overwrites_.clear();
  for (int n = 0; n < std::ssize(order); ++n) find_overwrites(executable_.launches[order[n]], n);
}

void Lives::find_overwrites(const Executable::Launch& launch, int place) {
  const size_t known = overwrites_.size();
  for (const auto& [input, scratch] : launch.may_overwrite) {
    const Overwrite found{place, input, scratch};
    const auto clashes = [&](const Overwrite& x) { return x.input == found.input || x.scratch == found.scratch; };
    const Slot& from = slots_[input];
    const Slot& to = slots_[slot_of({Executable::Buffer::Kind::Scratch, scratch})];
    if (from.last == place && to.first == place && from.bytes == to.bytes &&
        from.spec->alignment >= to.spec->alignment &&
        std::ranges::none_of(std::span(overwrites_).subspan(known), clashes))
      overwrites_.push_back(found);
  }
}

size_t Lives::slot_of(const Executable::Buffer& buffer) const {
  using Kind = Executable::Buffer::Kind;
  return buffer.index + (buffer.kind > Kind::Input ? executable_.inputs.size() : 0) +
         (buffer.kind > Kind::Output ? executable_.outputs.size() : 0);
}

int64_t Lives::held(int first, int last) const {
  int64_t bytes = 0;
  for (const Slot& slot : slots_) bytes += slot.first <= last && first <= slot.last ? slot.bytes : 0;
  return bytes;
}

std::vector<int64_t> Lives::held_at_each() const {
  std::vector<int64_t> bytes(executable_.launches.size());
  for (const Slot& slot : slots_) {
    if (slot.first > slot.last) continue;
    bytes[slot.first] += slot.bytes;
    if (slot.last + 1 < std::ssize(bytes)) bytes[slot.last + 1] -= slot.bytes;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return bytes;
}

std::vector<int64_t> Lives::held_with_overwrites() const {
  std::vector<int64_t> bytes = held_at_each();
  for (const Overwrite& overwrite : overwrites_) bytes[overwrite.launch] -= slots_[overwrite.input].bytes;
  return bytes;
}

int64_t Lives::held_uncut() const {
  int64_t bytes = executable_.workspace_bytes;
  for (const Slot& slot : slots_) bytes += slot.kind == Executable::Buffer::Kind::Scratch ? 0 : slot.bytes;
  return bytes;
}

}  // namespace warpsmith
