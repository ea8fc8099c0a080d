#include "verify/judge/local_candidate.h"

#include <algorithm>

#include "ir/support/text.h"
#include "runtime/device/gpu.h"
#include "runtime/device/spirv.h"
#include "verify/judge/sample.h"

namespace warpsmith {
namespace {

bool is_drawn_for_each_call(const InputRule& rule) { return !rule.weight && rule.data == nullptr; }

bool is_updated(const Signature& signature, size_t input) {
  return std::ranges::count(signature.updated, static_cast<int>(input)) > 0;
}

void copy_updates(Device& device, const Signature& signature, const Executable& executable, OutputPointers inputs,
                  OutputPointers outputs) {
  for (const auto& [input, output] : updates_in_place(executable)) {
    if (is_updated(signature, input)) device.copy(outputs[output], inputs[input], signature.inputs[input].bytes());
  }
}

/// Reading evicts the inputs and leaves no dirty lines for the timed calls to write back.
void evict_l2(Device& device, char* flush, int64_t bytes) {
  constexpr int64_t kPieceBytes = int64_t{2} << 20;
  if (device.is_cuda()) cuda::driver().reset_persisting_l2.quietly();
  if (!device.sweeps_on_host())
    return void(checksum(device, flush, TensorSpec::contiguous("flush", DType::I64, {bytes / 8})));
  for (int64_t at = kPieceBytes; at + kPieceBytes <= bytes; at += kPieceBytes)
    device.copy(flush, flush + at, kPieceBytes);
}

/// The text of a kernel and of the functions that it may call, without comments.
std::string reachable_text(std::string_view ptx, std::string_view kernel) {
  std::string text;
  bool keep = true;
  for (std::string_view line : lines_in(ptx)) {
    line = line.substr(0, line.find("//"));
    if (const size_t entry = line.find(".entry "); entry != std::string_view::npos) {
      const std::string_view name = line.substr(entry + 7);
      keep = kernel.empty() || name.substr(0, name.find_first_of("( \r")) == kernel;
    }
    if (contains(line, ".func ")) keep = true;
    if (keep) text.append(line) += '\n';
  }
  return text;
}

}  // namespace

void fill_timed_inputs(Device& device, const Signature& signature, OutputPointers inputs, uint64_t seed, int call) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_drawn_for_each_call(signature.rules[i]) || signature.is_supplied(i)) continue;
    random_fill(device, inputs[i], signature.inputs[i], signature.rules[i], Pattern::Signed,
                derive_seed(derive_seed(seed, call), i));
  }
}

LocalCandidate::Timed& LocalCandidate::timed() {
  ensure(timed_ != nullptr, "timing has not been started");
  return *timed_;
}

bool LocalCandidate::start_timing(const Arena& arena, const TimingPlan& plan) {
  timed_.reset();
  const Signature& signature = arena.signature();
  auto state = std::make_unique<Timed>(Timed{signature, plan, device_->stopwatch()});
  const int sets = plan.sets();
  for (int set = 0; set < sets; ++set) {
    std::vector<void*> pointers;
    for (size_t i = 0; i < signature.inputs.size(); ++i) {
      const bool own = set == 0 || is_drawn_for_each_call(signature.rules[i]) || is_updated(signature, i);
      const int64_t bytes = signature.inputs[i].bytes();
      pointers.push_back(own ? state->memory.emplace_back(device_->allocate_private(bytes)).get()
                             : state->inputs[0][i]);
      if (own) device_->copy(pointers[i], arena.inputs()[i], bytes);
    }
    state->inputs.push_back(std::move(pointers));
  }
  for (const int i : signature.updated) {
    if (is_drawn_for_each_call(signature.rules[i])) continue;
    state->first_state[i] = device_->allocate_private(signature.inputs[i].bytes());
    device_->copy(state->first_state[i].get(), arena.inputs()[i], signature.inputs[i].bytes());
  }
  state->flush = device_->allocate_private(2 * device_->target().l2_bytes);
  device_->synchronize();

  const auto middle = state->inputs.begin() + plan.calls;
  auto measured = make_batch(signature, {state->inputs.begin(), middle}, plan.in_graph, *state->stopwatch);
  if (!measured) return false;
  state->measured = std::move(*measured);
  if (sets > 1) {
    auto lead_in = make_batch(signature, {middle, state->inputs.end()}, plan.in_graph, *state->stopwatch);
    if (!lead_in) return false;
    state->lead_in = std::move(*lead_in);
  }
  timed_ = std::move(state);
  return true;
}

void LocalCandidate::supply(int set, const Arena& arena) {
  const Timed& state = timed();
  for (size_t i = 0; i < arena.inputs().size(); ++i) {
    if (state.signature.is_supplied(i))
      device_->copy(state.inputs.at(set)[i], arena.inputs()[i], state.signature.inputs[i].bytes());
  }
  device_->synchronize();
}

void LocalCandidate::refill(uint64_t seed) {
  const Timed& state = timed();
  for (size_t set = 0; set < state.inputs.size(); ++set) {
    fill_timed_inputs(*device_, state.signature, state.inputs[set], seed, static_cast<int>(set));
    for (const auto& [i, first] : state.first_state)
      device_->copy(state.inputs[set][i], first.get(), state.signature.inputs[i].bytes());
  }
  evict_l2(*device_, static_cast<char*>(state.flush.get()), 2 * device_->target().l2_bytes);
}

double LocalCandidate::sample() {
  Timed& state = timed();
  if (state.plan.in_graph)
    return state.stopwatch->microseconds(state.measured.run, state.lead_in.run) / state.plan.calls;
  // Outside a graph, work may be left on any stream.
  const auto on_all_streams = [&](Stream stream) {
    state.measured.run(stream);
    device_->synchronize();
  };
  return state.stopwatch->microseconds(on_all_streams, state.lead_in.run) / state.plan.calls;
}

void LocalCandidate::fetch(int call, const Arena& arena) {
  timed().measured.collect(call, arena.outputs());
  device_->synchronize();
}

void LocalCandidate::sustain(int batches) {
  Timed& state = timed();
  state.stopwatch->microseconds([&](Stream stream) {
    for (int b = 0; b < batches; ++b) (b % 2 == 1 && state.lead_in.run ? state.lead_in : state.measured).run(stream);
  });
}

int64_t LocalCandidate::stop_timing() {
  const int64_t peak = timed_ ? timed_->measured.peak_bytes : 0;
  timed_.reset();
  return peak;
}

CallReport ProgramCandidate::call(const Arena& arena, bool watch_closely) {
  if (const auto& whole = arena.signature().whole)
    return {.sample = run_sample(*load_({whole->inputs, whole->outputs}), arena)};
  const auto program = load_(arena.signature());
  const Executable& executable = program->executable();
  const Memory workspace = device()->allocate_private(executable.workspace_bytes);
  device()->fill(workspace.get(), 0xff, executable.workspace_bytes);
  program->run(arena.inputs(), arena.outputs(), workspace.get(), nullptr);
  copy_updates(*device(), arena.signature(), executable, arena.writable_inputs(), arena.outputs());
  device()->synchronize();

  CallReport report;
  for (const Executable::Launch& launch : executable.launches) {
    if (!watch_closely || std::ranges::count(launch.grid, 0U) > 0) continue;
    const KernelInfo& kernel = program->compiled().kernel(launch);
    report.kernels.push_back({.name = launch.kernel,
                              .threads = static_cast<int>(launch.block[0] * launch.block[1] * launch.block[2]),
                              .dynamic_shared_bytes = static_cast<int>(launch.shared_bytes),
                              .resources = kernel.resources});
    const Binary& binary = *program->compiled().binaries[launch.source];
    for (std::string& name : instructions_in(binary.ptx, kernel.symbol)) report.instructions.push_back(std::move(name));
    report.uses_atomics = report.uses_atomics || (!binary.spirv.empty() && read_spirv(binary.spirv).uses_atomics);
  }
  report.uses_atomics = report.uses_atomics || has_atomics(report.instructions);
  return report;
}

std::optional<Batch> ProgramCandidate::make_batch(const Signature& signature,
                                                  const std::vector<std::vector<void*>>& inputs, bool in_graph,
                                                  Stopwatch& stopwatch) {
  const auto program = load_(signature);
  if (in_graph && program->executable().waits()) return std::nullopt;
  std::vector<Memory> memory = {device()->allocate_private(program->executable().workspace_bytes)};
  std::vector<std::vector<void*>> outputs;
  for (size_t call = 0; call < inputs.size(); ++call)
    outputs.push_back(allocate_each(*device(), signature.outputs, memory, &Device::allocate_private));

  Batch batch{.peak_bytes = program->executable().workspace_bytes};
  for (const TensorSpec& spec : signature.outputs) batch.peak_bytes += spec.bytes();
  batch.run = [program, inputs, outputs, workspace = memory[0]](Stream stream) {
    for (size_t call = 0; call < inputs.size(); ++call) {
      program->run({inputs[call].data(), inputs[call].size()}, outputs[call], workspace.get(), stream);
    }
  };
  if (in_graph) batch.run = stopwatch.capture(batch.run);
  batch.collect = [device = device(), signature, program, inputs, outputs, memory](size_t call, OutputPointers to) {
    for (size_t o = 0; o < to.size(); ++o) device->copy(to[o], outputs.at(call)[o], signature.outputs[o].bytes());
    copy_updates(*device, signature, program->executable(), inputs[call], to);
  };
  return batch;
}

bool is_library_kernel(std::string_view name) {
  constexpr std::array<std::string_view, 12> kMarks = {"at::native",       "cublas",           "cudnn",
                                                       "nvjet_",           "_xmma_",           "ampere_",
                                                       "triton_poi_fused", "triton_red_fused", "triton_per_fused",
                                                       "triton_tem_fused", "Memcpy ",          "Memset "};
  return std::ranges::any_of(kMarks, [&](std::string_view mark) { return contains(name, mark); });
}

std::vector<std::string> instructions_in(std::string_view ptx, std::string_view kernel) {
  const std::string text = reachable_text(ptx, kernel);
  std::vector<std::string> found;
  for (const std::string name :
       {"atom", "red", "cp.async", "cp.async.bulk", "cp.async.bulk.tensor", "cp.reduce.async.bulk", "ldmatrix",
        "stmatrix", "mbarrier", "mma", "wmma.mma", "wgmma.mma_async", "shfl"}) {
    const auto after = [&](char space) { return text.find(space + name + '.') != std::string::npos; };
    if (std::ranges::any_of(std::string_view(" \t\n{;"), after)) found.push_back(name);
  }
  return found;
}

bool has_atomics(const std::vector<std::string>& instructions) {
  return std::ranges::any_of(instructions, [](const std::string& name) {
    return name.starts_with("atom") || name == "red" || name.starts_with("red.") || name.starts_with("cp.reduce");
  });
}

}  // namespace warpsmith
