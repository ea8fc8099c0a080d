#include "runtime/vulkan/placement.h"

#include <algorithm>

namespace warpsmith::vulkan {
namespace {

/// Tensors share buffers of up to this size, since a device may allow as few as 4,096 allocations.
constexpr int64_t kSharedBufferBytes = int64_t{256} << 20;
constexpr int64_t kTensorAlignment = 256;

}  // namespace

Placement::Placement(VulkanDevice& device, const Executable& executable, const RunPointers& run,
                     const std::vector<bool>& written)
    : device_(device) {
  std::vector<Span> spans;
  const auto add = [&](const void* pointer, int64_t bytes, bool is_written, bool is_workspace = false) {
    const auto* start = static_cast<const char*>(pointer);
    if (bytes == 0 || device.own_place(start)) return;
    spans.push_back({start, start + bytes, is_written, is_workspace});
    if (is_written && !is_workspace) results_.push_back(spans.back());
  };
  for (size_t n = 0; n < run.inputs.size(); ++n) add(run.inputs[n], executable.inputs[n].bytes(), written[n]);
  for (size_t n = 0; n < run.outputs.size(); ++n) add(run.outputs[n], executable.outputs[n].bytes(), true);
  add(run.workspace, executable.workspace_bytes, true, true);

  // Tensors that overlap on the host do so on the device too.
  std::ranges::sort(spans, {}, &Span::start);
  for (const Span& span : spans) {
    if (host_spans_.empty() || span.start >= host_spans_.back().end) host_spans_.push_back(span);
    Span& joined = host_spans_.back();
    joined.end = std::max(joined.end, span.end);
    joined.is_written = joined.is_written || span.is_written;
  }

  std::vector<int64_t> filled = {0};  // bytes of each buffer
  std::vector<std::pair<Span*, size_t>> copied;
  for (Span& span : host_spans_) {
    const int64_t bytes = span.end - span.start;
    if (const auto kept = span.is_written ? std::nullopt : device.kept_place(span.start, bytes)) {
      span.place = *kept;
      continue;
    }
    if (filled.back() > 0 && filled.back() + bytes > kSharedBufferBytes) filled.push_back(0);
    span.place.offset = ceil_div(filled.back(), kTensorAlignment) * kTensorAlignment +
                        static_cast<int64_t>(reinterpret_cast<uintptr_t>(span.start) % kTensorAlignment);
    filled.back() = span.place.offset + bytes;
    copied.emplace_back(&span, filled.size() - 1);
  }
  // An output is copied in too, as the launches may write only a part of it.
  for (const auto& [span, number] : copied) {
    span->place.buffer = &device.temporary(number, filled[number]);
    if (!span->is_workspace) device.write(span->place, span->start, span->end - span->start);
  }
}

Place Placement::of(const char* pointer) const {
  if (const std::optional<Place> own = device_.own_place(pointer)) return *own;
  const Span& span = *std::prev(std::ranges::upper_bound(host_spans_, pointer, {}, &Span::start));
  return {span.place.buffer, span.place.offset + (pointer - span.start)};
}

void Placement::finish() {
  for (const Span& span : results_) device_.read(const_cast<char*>(span.start), of(span.start), span.end - span.start);
}

}  // namespace warpsmith::vulkan
