#include "runtime/device/replay.h"

#include <map>
#include <mutex>

#include "runtime/device/gpu.h"

namespace warpsmith {
namespace {

class ReplayedProgram final : public Program {
 public:
  ReplayedProgram(std::shared_ptr<const Program> program, Recorder recorder)
      : Program(program->compiled()), program_(std::move(program)), recorder_(std::move(recorder)) {}

  void run(InputPointers inputs, OutputPointers outputs, void* workspace, Stream stream) const override {
    const StreamWork launches = [&](Stream on) { program_->run(inputs, outputs, workspace, on); };
    if (recorder_.is_capturing(stream)) return launches(stream);

    Addresses addresses(inputs.begin(), inputs.end());
    addresses.insert(addresses.end(), outputs.begin(), outputs.end());
    addresses.push_back(workspace);
    const std::lock_guard lock(mutex_);
    if (graphs_.size() >= kMostGraphs && !graphs_.contains(addresses)) graphs_.clear();
    const auto [entry, is_new] = graphs_.try_emplace(std::move(addresses));
    if (is_new) return launches(stream);
    if (!entry->second) entry->second = recorder_.capture(launches);
    entry->second(stream);
  }

 private:
  using Addresses = std::vector<const void*>;
  /// Enough for the layers of a model that share one compiled block.
  static constexpr size_t kMostGraphs = 512;

  std::shared_ptr<const Program> program_;
  Recorder recorder_;
  mutable std::mutex mutex_;
  mutable std::map<Addresses, StreamWork> graphs_;  // empty for addresses that were seen once
};

}  // namespace

Recorder recorder_of(Device& gpu) {
  cuda::Handle context = dynamic_cast<Gpu&>(gpu).context();
  const auto capture = [&gpu, context](const StreamWork& work) -> StreamWork {
    return [context, launch = gpu.stopwatch()->capture(work)](Stream stream) {
      const cuda::ContextScope scope(context);
      launch(stream);
    };
  };
  const auto is_capturing = [context](Stream stream) {
    const cuda::ContextScope scope(context);
    return cuda::is_capturing(stream);
  };
  return {capture, is_capturing};
}

std::shared_ptr<const Program> replaying(std::shared_ptr<const Program> program, Recorder recorder) {
  // One launch costs the host no more than a graph does.
  const Executable& executable = program->executable();
  if (executable.launches.size() < 2 && executable.loops.empty()) return program;
  return std::make_shared<ReplayedProgram>(std::move(program), std::move(recorder));
}

}  // namespace warpsmith
