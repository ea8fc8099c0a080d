#include "verify/judge/arena.h"

#include <algorithm>

#include "ir/support/error.h"
#include "verify/judge/jobs.h"
#include "verify/judge/kernels/inputs.cuh"

namespace warpsmith {
namespace {

constexpr int64_t kGuardBytes = 2048;
constexpr size_t kFirstOutputGuard = 0xa1;

/// A tensor that promises less than 16 bytes of alignment gets no more than it promises.
int64_t lead_of(const TensorSpec& spec) { return kGuardBytes + spec.alignment % 16; }
int64_t slot_bytes(const TensorSpec& spec) { return ceil_div(lead_of(spec) + spec.bytes() + kGuardBytes, 512) * 512; }

}  // namespace

int64_t Arena::bytes_for(const Signature& signature) {
  int64_t total = 0;
  for (size_t i = 0; i < signature.inputs.size(); ++i)
    total += signature.lends(i) ? 0 : slot_bytes(signature.inputs[i]);
  for (const TensorSpec& spec : signature.outputs) total += slot_bytes(spec);
  return total;
}

Arena::Arena(Device& device, Signature signature, Memory memory)
    : device_(&device),
      signature_(std::move(signature)),
      bytes_(bytes_for(signature_)),
      memory_(memory ? std::move(memory) : device.allocate(bytes_)) {
  char* slot = static_cast<char*>(memory_.get());
  const auto place = [&](const std::vector<TensorSpec>& specs, std::vector<void*>& pointers) {
    for (const TensorSpec& spec : specs) {
      const bool lent = &pointers == &inputs_ && signature_.lends(inputs_.size());
      pointers.push_back(lent ? const_cast<void*>(signature_.rules[inputs_.size()].data) : slot + lead_of(spec));
      slot += lent ? 0 : slot_bytes(spec);
    }
  };
  place(signature_.inputs, inputs_);
  place(signature_.outputs, outputs_);
}

std::vector<Arena::Guard> Arena::guards(uint8_t poison) const {
  std::vector<Guard> zones;
  for (size_t t = 0; t < inputs_.size() + outputs_.size(); ++t) {
    if (signature_.lends(t)) continue;
    const bool is_input = t < inputs_.size();
    const TensorSpec& spec = is_input ? signature_.inputs[t] : signature_.outputs[t - inputs_.size()];
    char* start = static_cast<char*>(is_input ? inputs_[t] : outputs_[t - inputs_.size()]);
    for (const bool after : {true, false}) {
      const auto byte = static_cast<uint8_t>(is_input ? poison : kFirstOutputGuard + zones.size() % 32);
      zones.push_back({&spec, after ? start + spec.bytes() : start - kGuardBytes, after, byte});
    }
  }
  return zones;
}

void Arena::poison(uint8_t byte) const {
  device_->fill(data(), byte, bytes_);
  for (const Guard& guard : guards(byte)) {
    if (guard.byte != byte) device_->fill(guard.start, guard.byte, kGuardBytes);
  }
}

std::optional<std::string> Arena::broken_guard(uint8_t byte) const {
  std::vector<uint8_t> zone(kGuardBytes);
  for (const Guard& guard : guards(byte)) {
    device_->download(zone.data(), guard.start, kGuardBytes);
    const auto found = std::ranges::find_if(zone, [&](uint8_t value) { return value != guard.byte; });
    if (found == zone.end()) continue;
    return guard.after ? fmt::format("{} bytes past the end of {}", found - zone.begin(), guard.tensor->name)
                       : fmt::format("{} bytes before the start of {}", zone.end() - found, guard.tensor->name);
  }
  return std::nullopt;
}

uint64_t checksum(Device& device, const void* data, const TensorSpec& spec) {
  return sweep(device, checksum_code(), sweeps::Checksum{array_of(data, spec.dtype), layout_of(spec)}, spec.numel())
      .sum;
}

}  // namespace warpsmith
