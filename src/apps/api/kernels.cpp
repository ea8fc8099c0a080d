#include "ir/support/error.h"
#include "ir/text.h"
#include "tune/optimize.h"
#include "verify/devices/open.h"
#include "warpsmith/warpsmith.h"

namespace warpsmith {
namespace {

std::vector<Layout> layouts_of(const std::vector<TensorSpec>& specs) {
  std::vector<Layout> layouts;
  for (const TensorSpec& spec : specs) {
    layouts.push_back({spec.name, std::string(name_of(spec.dtype)), spec.shape, spec.strides, spec.bytes()});
  }
  return layouts;
}

}  // namespace

struct __attribute__((visibility("hidden"))) Kernels::State {
  std::shared_ptr<Device> device;
  Tuned tuned;
  bool accepted = false;
  std::map<size_t, size_t> updates = updates_in_place(tuned.program->executable());
};

Kernels Kernels::optimize(std::string_view graph_text, const Options& options) {
  if (!(options.budget_seconds >= 0)) fail("the budget is a number of seconds, not {}", options.budget_seconds);
  const Graph graph = parse_graph(graph_text, options.name);
  const std::shared_ptr<Device> device = open_device(options.device);
  const TuneOptions tuning = {.problem = options.name,
                              .budget_seconds = options.budget_seconds,
                              .level = Level::Full,
                              .will_run = false,
                              .progress = options.progress};
  Tuned tuned = options.schedule.empty() ? tune(graph, device, tuning)
                                         : adopt_schedule(graph, {"schedule", options.schedule}, device, tuning);
  add_timing(tuned, graph, device, tuning);
  const bool accepted = tuned.verdict.accepted();
  return Kernels(std::make_shared<State>(State{device, std::move(tuned), accepted}));
}

bool Kernels::accepted() const { return state_->accepted; }
std::string Kernels::verdict_json() const { return to_json_text(state_->tuned.verdict); }
std::string Kernels::schedule() const { return state_->tuned.schedule; }
bool Kernels::simulated() const { return state_->device->simulated(); }

std::vector<Layout> Kernels::inputs() const { return layouts_of(state_->tuned.program->executable().inputs); }
std::vector<Layout> Kernels::outputs() const { return layouts_of(state_->tuned.program->executable().outputs); }
int64_t Kernels::workspace_bytes() const { return state_->tuned.program->executable().workspace_bytes; }

void Kernels::launch(InputPointers inputs, OutputPointers outputs, void* workspace, void* stream) const {
  if (!state_->accepted) require_accepted(state_->tuned.verdict, "run");
  for (const auto& [input, output] : state_->updates) {
    if (input >= inputs.size() || output >= outputs.size() || inputs[input] == outputs[output]) continue;
    fail("{0} is updated in place, so {0}.new must have the same pointer",
         state_->tuned.program->executable().inputs[input].name);
  }
  state_->tuned.program->run(inputs, outputs, workspace, stream);
}

void Kernels::run_on_host_data(InputPointers inputs, OutputPointers outputs) const {
  const Executable& executable = state_->tuned.program->executable();
  if (inputs.size() != executable.inputs.size() || outputs.size() != executable.outputs.size()) {
    fail("the kernels take {} inputs and {} outputs, not {} and {}", executable.inputs.size(),
         executable.outputs.size(), inputs.size(), outputs.size());
  }
  Device& device = *state_->device;
  std::vector<Memory> memory = {device.allocate(executable.workspace_bytes)};
  const auto on_device = [&](const TensorSpec& spec, const void* host, bool copied) {
    if (host == nullptr && spec.numel() > 0) fail("the pointer to {} is null", spec.name);
    void* copy = memory.emplace_back(device.allocate(spec.bytes())).get();
    if (copied && spec.numel() > 0) device.upload(copy, host, spec.bytes());
    return copy;
  };
  std::vector<const void*> read;
  for (size_t n = 0; n < inputs.size(); ++n) read.push_back(on_device(executable.inputs[n], inputs[n], true));
  std::vector<void*> written;
  for (size_t n = 0; n < outputs.size(); ++n) {
    // What lies in the gaps between an output's elements stays.
    const TensorSpec& spec = executable.outputs[n];
    written.push_back(on_device(spec, outputs[n], spec.span() > spec.numel()));
  }
  for (const auto& [input, output] : state_->updates) written[output] = const_cast<void*>(read[input]);
  launch(read, written, memory[0].get());
  device.synchronize();
  for (size_t n = 0; n < outputs.size(); ++n) {
    if (const int64_t bytes = executable.outputs[n].bytes(); bytes > 0) device.download(outputs[n], written[n], bytes);
  }
}

void Kernels::export_to(const std::string& folder) const {
  write_export_folder(folder, export_files(export_of(state_->tuned, state_->device->target())));
}

}  // namespace warpsmith
