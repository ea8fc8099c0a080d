#include <algorithm>

#include "ir/support/parallel.h"
#include "ir/support/ranges.h"
#include "runtime/device/worker.h"

namespace warpsmith {
namespace {

constexpr int64_t kRotatedBytes = int64_t{256} << 20;
constexpr int64_t kMostSets = 32;

int64_t padded_bytes(const TensorSpec& spec) { return ceil_div(spec.bytes() + spec.alignment % 16, 512) * 512; }

int64_t sets_for(int64_t bytes) {
  if (bytes >= kRotatedBytes) return 1;
  return std::clamp<int64_t>(ceil_div(kRotatedBytes, std::max<int64_t>(bytes, 1)), 2, kMostSets);
}

/// Copies of a problem's tensors that together overflow L2, so that a call finds none of its inputs there.
class RotatingSets {
 public:
  RotatingSets(Device& device, const Executable& executable, const std::vector<InputRule>& rules) {
    const std::vector<TensorSpec>& inputs = executable.inputs;
    const std::vector<TensorSpec>& outputs = executable.outputs;
    const int64_t input_bytes = sum_over(inputs, padded_bytes);
    const int64_t output_bytes = sum_over(outputs, padded_bytes);
    inputs_.resize(device.is_timed() ? sets_for(input_bytes) : 1);
    outputs_.resize(std::min<int64_t>(count(), sets_for(output_bytes)));
    memory_ = device.allocate_private(inputs_.size() * input_bytes + outputs_.size() * output_bytes);
    char* next = static_cast<char*>(memory_.get());
    const auto place = [&](std::vector<std::vector<void*>>& sets, const std::vector<TensorSpec>& specs) {
      for (std::vector<void*>& set : sets) {
        for (const TensorSpec& spec : specs) {
          set.push_back(next + spec.alignment % 16);
          next += padded_bytes(spec);
        }
      }
    };
    place(inputs_, inputs);
    place(outputs_, outputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      random_fill(device, inputs_[0][i], inputs[i], i < rules.size() ? rules[i] : InputRule{}, Pattern::Signed, i);
      for (int set = 1; set < count(); ++set) device.copy(inputs_[set][i], inputs_[0][i], inputs[i].bytes());
    }
    device.synchronize();
  }

  int count() const { return static_cast<int>(inputs_.size()); }

  void run(const Program& program, int set, void* workspace, Stream stream) const {
    const std::vector<void*>& inputs = inputs_[set % inputs_.size()];
    program.run({inputs.data(), inputs.size()}, outputs_[set % outputs_.size()], workspace, stream);
  }

 private:
  Memory memory_;
  std::vector<std::vector<void*>> inputs_;
  std::vector<std::vector<void*>> outputs_;
};

/// An integer that each call moves on, such as a cache's length, would leave its range over many calls.
bool can_repeat(const Executable& executable) {
  const auto counts = [&](const auto& update) { return is_integer(executable.inputs[update.first].dtype); };
  return std::ranges::none_of(updates_in_place(executable), counts);
}

}  // namespace

std::vector<Measurement> race_here(Device& device, std::vector<Compiled> candidates, const RaceOptions& options,
                                   const std::function<void(size_t)>& starting) {
  if (candidates.empty()) return {};
  const RotatingSets sets(device, candidates[0].executable, options.rules);
  std::vector<std::unique_ptr<Program>> programs(candidates.size());
  Memory workspace;
  int64_t workspace_bytes = 0;
  const auto prepare = [&](size_t c) {
    starting(c);
    if (programs[c]) return;
    programs[c] = device.load(std::move(candidates[c]));
    if (const int64_t bytes = programs[c]->executable().workspace_bytes; bytes > workspace_bytes) {
      workspace = device.allocate_private(bytes);
      workspace_bytes = bytes;
    }
  };
  // A Vulkan driver compiles as it loads. What fails here fails again in its turn, and is reported then.
  std::vector<std::unique_ptr<Program>> ahead(device.target().features().glsl ? candidates.size() : 0);
  parallel_for(ahead.size(), [&](size_t c) {
    try {
      ahead[c] = device.load(candidates[c]);
    } catch (const Error&) {
    }
  });
  const auto call = [&](size_t c, Stream stream, int set) { sets.run(*programs[c], set, workspace.get(), stream); };

  if (!device.is_timed() || !can_repeat(candidates[0].executable)) {
    std::vector<Measurement> results(candidates.size());
    for (size_t c = 0; c < results.size(); ++c) {
      try {
        prepare(c);
        call(c, nullptr, static_cast<int>(c));
        device.synchronize();
      } catch (const Error& error) {
        if (device.is_cuda() && dynamic_cast<const KernelFault*>(&error) != nullptr) throw;
        results[c] = {error.what()};
      }
    }
    return results;
  }
  const auto stopwatch = device.stopwatch();
  std::vector<Contender> contenders;
  for (size_t c = 0; c < candidates.size(); ++c)
    contenders.push_back(contender(*stopwatch, [&call, c](Stream stream, int set) { call(c, stream, set); }));
  return time_in_turn(contenders, {.sets = sets.count(), .starting = prepare});
}

}  // namespace warpsmith
