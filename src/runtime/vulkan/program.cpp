// An executable on a Vulkan device.
#include <cstring>
#include <list>

#include "ir/support/parallel.h"
#include "ir/support/text.h"
#include "runtime/device/diagnosis.h"
#include "runtime/vulkan/placement.h"
#include "runtime/vulkan/recording.h"

namespace warpsmith::vulkan {
namespace {

constexpr size_t kMostRecordings = 8;
/// Of one submission, which a long loop would otherwise make as long.
constexpr size_t kMostCommands = 4096;

std::array<uint32_t, 3> in_rows(std::array<uint32_t, 3> grid) {
  constexpr uint32_t kRow = Executable::kVulkanGridRow;
  if (grid[0] <= kRow) return grid;
  const uint32_t rows = (grid[0] - 1) / kRow + 1;
  return {(grid[0] - 1) / rows + 1, rows, 1};
}

/// Code that does not say what it writes may write anything.
bool may_write(const Executable::Launch& launch, const Executable::Buffer& buffer) {
  return launch.written.empty() || std::ranges::count(launch.written, buffer) > 0;
}

class VulkanProgram final : public Program {
 public:
  VulkanProgram(std::shared_ptr<VulkanDevice> device, Compiled code)
      : Program(std::move(code)),
        device_(std::move(device)),
        launches_(pack_launches(compiled())),
        pipelines_(compiled().binaries.size()),
        written_inputs_(executable().inputs.size()) {
    parallel_for(pipelines_.size(), [&](size_t n) { pipelines_[n] = device_->pipeline(*compiled().binaries[n]); });
    for (const Executable::Launch& launch : executable().launches) {
      check_launch(launch);
      for (const Executable::Argument& argument : launch.arguments) {
        const auto* buffer = std::get_if<Executable::Buffer>(&argument);
        if (buffer != nullptr && buffer->kind == Executable::Buffer::Kind::Input && may_write(launch, *buffer))
          written_inputs_[buffer->index] = true;
      }
    }
  }

  void run(InputPointers inputs, OutputPointers outputs, void* workspace, Stream stream) const override {
    const RunPointers pointers = {inputs, outputs, workspace};
    check_pointers(executable(), pointers);
    const std::lock_guard lock(device_->context().mutex);
    Placement placement(*device_, executable(), pointers, written_inputs_);
    if (stream != nullptr) return add_all(pointers, placement, *static_cast<Batch*>(stream));
    Batch batch;
    const auto launch = [&](size_t n, const RunPointers& now) {
      add(launches_[n], now, placement, batch);
      if (batch.commands.size() >= kMostCommands) submit(batch);
    };
    const auto holds = [&](const char* condition) {
      submit(batch);
      char value = 0;
      device_->read(&value, placement.of(condition), 1);
      return value != 0;
    };
    run_launches(executable(), launches_, pointers, launch, holds);
    submit(batch);
    placement.finish();
  }

 private:
  void check_launch(const Executable::Launch& launch) const {
    if (const std::array<uint32_t, 3>& own = pipelines_[launch.source]->facts.block; own != launch.block) {
      fail_with({.symptoms = {Symptom::LaunchLine}}, "{} is launched with blocks of {}, and its local size is {}",
                launch.kernel, join(launch.block, " x "), join(own, " x "));
    }
    const bool is_flat = launch.grid[1] == 1 && launch.grid[2] == 1;
    if (std::ranges::max(is_flat ? in_rows(launch.grid) : launch.grid) > Executable::kVulkanGridRow) {
      fail_with({.symptoms = {Symptom::Oversized}}, "{} has a grid of {}, and Vulkan allows {} along an axis",
                launch.kernel, join(launch.grid, " x "), Executable::kVulkanGridRow);
    }
  }

  void add(const PackedLaunch& packed, const RunPointers& now, const Placement& placement, Batch& batch) const {
    for (const auto& [address, bytes] : packed.clears) {
      if (bytes == 0) continue;
      const Place place = placement.of(address.in(now));
      const int64_t whole_words = ceil_div(bytes, 4) * 4;
      const Touch touch{place.address(), place.address() + whole_words, true};
      batch.commands.push_back({.after_barrier = batch.dependencies.needs_barrier({&touch, 1}),
                                .cleared = place.buffer->handle,
                                .offset = place.offset,
                                .bytes = whole_words});
    }
    const Executable::Launch& launch = executable().launches[packed.index];
    const Pipeline& pipeline = *pipelines_[launch.source];
    const auto unit =
        static_cast<int64_t>(device_->context().adapter.properties.limits.minUniformBufferOffsetAlignment);
    const size_t first = ceil_div(std::ssize(batch.table), unit) * unit;
    batch.table.resize(first + (packed.arguments.empty() ? 0 : std::ranges::max(pipeline.facts.offsets) + 8));
    std::vector<Touch> touches;
    for (size_t n = 0; n < packed.arguments.size(); ++n) {
      uint64_t bits = packed.arguments[n].bits;
      const auto* buffer = std::get_if<Executable::Buffer>(&launch.arguments[n]);
      if (const int64_t bytes = buffer != nullptr ? executable().spec(*buffer).bytes() : 0; bytes > 0) {
        const Address& address = packed.arguments[n].address;
        const char* whole = Address{address.kind, address.index, address.offset - buffer->offset}.in(now);
        const uint64_t start = placement.of(whole).address();
        bits = start + (address.in(now)-whole);
        touches.push_back({start, start + bytes, may_write(launch, *buffer)});
      } else if (buffer != nullptr) {
        bits = device_->temporary(0, 0).address;  // a faulty index into it is read as 0
      }
      std::memcpy(&batch.table[first + pipeline.facts.offsets[n]], &bits, pipeline.facts.parameters[n].bytes);
    }
    batch.commands.push_back({.after_barrier = batch.dependencies.needs_barrier(touches),
                              .pipeline = pipeline.handle.get(),
                              .grid = in_rows(launch.grid),
                              .arguments = static_cast<uint32_t>(first)});
  }

  /// As on a stream, a call starts when the one before has ended.
  void add_all(const RunPointers& pointers, const Placement& placement, Batch& batch) const {
    if (executable().waits() || !placement.is_all_on_device())
      fail<Undecided>("work that needs the host can't be captured");
    const size_t first = batch.commands.size();
    const auto launch = [&](size_t n, const RunPointers& now) { add(launches_[n], now, placement, batch); };
    run_launches(executable(), launches_, pointers, launch, [](const char* /*condition*/) { return false; });
    if (first > 0 && first < batch.commands.size()) batch.commands[first].after_barrier = true;
  }

  void submit(Batch& batch) const {
    if (batch.commands.empty()) return;
    const auto known = std::ranges::find(recordings_, batch.commands, &Recording::commands);
    if (known != recordings_.end()) {
      recordings_.splice(recordings_.begin(), recordings_, known);
    } else {
      if (recordings_.size() == kMostRecordings) recordings_.pop_back();
      recordings_.emplace_front(device_->context(), std::move(batch.commands), std::ssize(batch.table));
    }
    recordings_.front().run(batch.table);
    batch = {};
  }

  std::shared_ptr<VulkanDevice> device_;
  std::vector<PackedLaunch> launches_;
  std::vector<std::shared_ptr<const Pipeline>> pipelines_;
  std::vector<bool> written_inputs_;
  mutable std::list<Recording> recordings_;  // the last used first
};

}  // namespace

std::unique_ptr<Program> VulkanDevice::load(Compiled compiled) {
  return std::make_unique<VulkanProgram>(shared_from_this(), std::move(compiled));
}

}  // namespace warpsmith::vulkan
