#include "verify/check/check.h"

#include "ir/support/error.h"
#include "ir/support/hash.h"
#include "ir/support/text.h"
#include "runtime/device/launch_lines.h"
#include "runtime/device/random_fill.h"
#include "verify/devices/open.h"
#include "verify/devices/simulated_launch.h"
#include "verify/ptx/parse.h"

namespace warpsmith {
namespace {

/// A buffer that is written in a launch's arguments, such as `f32[64]`, stands for the user's data.
bool is_anonymous(const TensorSpec& spec) {
  constexpr std::string_view kPrefix = "buffer";
  return spec.name.starts_with(kPrefix) && spec.name.size() > kPrefix.size() &&
         spec.name.find_first_not_of("0123456789", kPrefix.size()) == std::string::npos;
}

/// Threads that write equal values to one place don't race, so constant data would hide those that do.
void draw(Device& device, const TensorSpec& spec, void* data, int64_t integers_below) {
  InputRule rule;
  if (!is_float(spec.dtype))
    rule.range = {0, static_cast<double>(std::min(integers_below - 1, highest_integer(spec.dtype)))};
  random_fill(device, data, spec, rule, Pattern::Signed, hash_text(spec.name));
}

/// Unless the caller has `lent` inputs, it draws its own.
CheckReport run_checked(const Compiled& compiled, const CheckOptions& options, std::optional<InputPointers> lent) {
  const Executable& executable = compiled.executable;
  const std::vector<PackedLaunch> launches = pack_launches(compiled);
  if (options.integers_below < 1) fail("integers can't be from 0 to below {}", options.integers_below);
  if (launches.empty()) fail("{}: every launch has an empty grid", executable.sources.front().name);
  std::vector<sim::Module> modules;
  for (const auto& binary : compiled.binaries) modules.emplace_back(binary->ptx, binary->name);

  const std::shared_ptr<Device> device = open_simulator({});
  std::vector<Memory> owned = {device->allocate(executable.workspace_bytes)};
  const std::vector<void*> drawn = lent ? std::vector<void*>() : allocate_each(*device, executable.inputs, owned);
  const std::vector<void*> outputs = allocate_each(*device, executable.outputs, owned);
  const RunPointers pointers = {lent.value_or(drawn), outputs, owned[0].get()};
  for (size_t i = 0; i < drawn.size(); ++i) draw(*device, executable.inputs[i], drawn[i], options.integers_below);
  for (size_t o = 0; o < outputs.size(); ++o) device->fill(outputs[o], 0, executable.outputs[o].bytes());
  for (const auto& [spec, offset, zeroed] : executable.scratch) {
    void* data = static_cast<char*>(pointers.workspace) + offset;
    is_anonymous(spec) ? draw(*device, spec, data, options.integers_below) : device->fill(data, 0, spec.bytes());
  }
  sim::Memory memory;
  add_tensors(memory, executable, pointers, lent.has_value());

  const sim::Options how = {.step_limit = options.step_limit,
                            .sample_blocks = options.sample_blocks,
                            .replicated_loads = options.replicated_loads};
  CheckReport report{.name = executable.sources.front().name, .launches_left = launches.size()};
  std::vector<bool> has_run(launches.size());
  bool stopped = false;
  const auto run = [&](size_t n, const RunPointers& now) {
    if (stopped) return;
    const Executable::Launch& launch = executable.launches[launches[n].index];
    sim::Report seen = simulate(compiled, launches[n], modules[launch.source], now, memory, how);
    stopped = !seen.finished;
    // A loop's later steps are reported only for what they find.
    if (!has_run[n] || stopped || !seen.findings.empty())
      report.launches.push_back({launch.kernel, launch.grid, launch.block, std::move(seen)});
    report.launches_left -= has_run[n] ? 0 : 1;
    has_run[n] = true;
  };
  try {
    run_launches(executable, launches, pointers, run,
                 [&](const char* condition) { return !stopped && *condition != 0; });
  } catch (const Undecided& error) {
    report.undecided = error.what();
  }
  return report;
}

}  // namespace

Target target_named(std::string_view architecture) {
  std::vector<std::string> known;
  for (const Architecture& each : architectures()) {
    if (!each.simulated) continue;
    Target target{.capability = each.capability};
    known.push_back(target.architecture());
    if (architecture == known.back() || architecture == fmt::format("sm_{}", each.capability)) return target;
  }
  fail("the simulator has no architecture '{}'; it has {}", architecture, join(known));
}

TensorSpec tensor_from_text(std::string_view text, const std::string& name) {
  Lexer lexer(text, name);
  std::string given = name;
  if (text.find('=') != std::string_view::npos) {
    given = lexer.name("the tensor's name");
    lexer.expect("=");
  }
  const DType dtype = lexer.dtype();
  Extents shape;
  double bytes = size_of(dtype);
  lexer.expect("[");
  lexer.list("]", [&] {
    const Position at = lexer.peek().position;
    const int64_t size = shape.emplace_back(lexer.integer());
    bytes *= static_cast<double>(std::max<int64_t>(size, 1));
    if (size < 0 || bytes > 0x1p48)
      lexer.error_at(at, size < 0 ? "a size can't be negative" : "this tensor is too large");
  });
  lexer.end_line();
  return TensorSpec::contiguous(given, dtype, shape);
}

Compiled compile_for_check(const std::string& name, std::string text, const Target& target,
                           std::vector<TensorSpec> inputs, std::vector<TensorSpec> outputs, bool assembled) {
  const LaunchLines lines(source_named(name, std::move(text)));
  if (!lines.admits(inputs, outputs))
    fail("{}: the tensors don't meet its requirements: {}", name, join(lines.requirements(), "; "));
  lines.lay_out(inputs, outputs);
  Executable executable = lines.bind(std::move(inputs), std::move(outputs), target);
  // The parser places a syntax error better than ptxas does.
  if (const Executable::Source& source = executable.sources.at(0);
      !assembled && source.language == Executable::Source::Language::Ptx) {
    ptx::parse(source.text, source.name);
  }
  return compile(std::move(executable), {.target = target, .line_info = true, .assemble_ptx = !assembled});
}

CheckReport check(const Compiled& compiled, const CheckOptions& options) {
  return run_checked(compiled, options, std::nullopt);
}

CheckReport check_in_place(const Compiled& compiled, std::span<void* const> tensors, const CheckOptions& options) {
  ensure(tensors.size() == compiled.executable.inputs.size(), "each input needs a pointer");
  return run_checked(compiled, options, tensors);
}

}  // namespace warpsmith
