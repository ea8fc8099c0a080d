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

/// One run of an executable's launches, with the memory that they may use.
class Checker {
 public:
  Checker(const Compiled& compiled, const CheckOptions& options)
      : compiled_(compiled), options_(options), launches_(pack_launches(compiled)) {
    if (options.integers_below < 1) fail("integers can't be from 0 to below {}", options.integers_below);
    if (launches_.empty()) fail("{}: every launch has an empty grid", executable().sources.front().name);
    for (const auto& binary : compiled.binaries) modules_.emplace_back(binary->ptx, binary->name);
  }

  void lend_inputs(std::span<void* const> tensors) {
    ensure(tensors.size() == executable().inputs.size(), "each input needs a pointer");
    for (size_t i = 0; i < tensors.size(); ++i) inputs_.push_back(add(executable().inputs[i], tensors[i], false, true));
  }

  void make_inputs() {
    for (const TensorSpec& spec : executable().inputs) {
      void* data = allocate(spec.bytes());
      fill(spec, data);
      inputs_.push_back(add(spec, data, !updates_in_place(executable()).contains(inputs_.size()), true));
    }
  }

  CheckReport run() {
    CheckReport report{.name = executable().sources.front().name, .launches_left = launches_.size()};
    make_outputs_and_scratch();
    try {
      for (const PackedLaunch& packed : launches_) {
        report.launches.push_back(launch(packed));
        --report.launches_left;
        if (!report.launches.back().report.finished) break;
      }
    } catch (const Undecided& error) {
      report.undecided = error.what();
    }
    return report;
  }

 private:
  const Executable& executable() const { return compiled_.executable; }

  void* allocate(int64_t bytes) { return owned_.emplace_back(device_->allocate(bytes)).get(); }

  void* add(const TensorSpec& spec, void* data, bool read_only, bool initialised) {
    if (spec.bytes() > 0) memory_.add({spec.name, data, static_cast<size_t>(spec.bytes()), read_only, initialised});
    return data;
  }

  /// Threads that write equal values to one place don't race, so constant data would hide those that do.
  void fill(const TensorSpec& spec, void* data) {
    InputRule rule;
    if (!is_float(spec.dtype))
      rule.range = {0, static_cast<double>(std::min(options_.integers_below - 1, highest_integer(spec.dtype)))};
    random_fill(*device_, data, spec, rule, Pattern::Signed, hash_text(spec.name));
  }

  void make_outputs_and_scratch() {
    for (const TensorSpec& spec : executable().outputs) {
      outputs_.push_back(add(spec, allocate(spec.bytes()), false, false));
      device_->fill(outputs_.back(), 0, spec.bytes());
    }
    workspace_ = allocate(executable().workspace_bytes);
    for (const auto& [spec, offset, zeroed] : executable().scratch) {
      void* data = add(spec, static_cast<char*>(workspace_) + offset, false, zeroed);
      is_anonymous(spec) ? fill(spec, data) : device_->fill(data, 0, spec.bytes());
    }
  }

  /// A buffer that is written in a launch's arguments, such as `f32[64]`, stands for the user's data.
  static bool is_anonymous(const TensorSpec& spec) {
    constexpr std::string_view kPrefix = "buffer";
    return spec.name.starts_with(kPrefix) && spec.name.size() > kPrefix.size() &&
           spec.name.find_first_not_of("0123456789", kPrefix.size()) == std::string::npos;
  }

  CheckReport::Launch launch(const PackedLaunch& packed) {
    const Executable::Launch& launch = executable().launches[packed.index];
    const sim::Module& module = modules_[launch.source];
    const sim::Kernel& kernel = module.kernel(compiled_.kernel(launch).symbol);
    return {launch.kernel, launch.grid, launch.block,
            sim::run(module, simulated_launch(launch, packed, kernel, {inputs_, outputs_, workspace_}), memory_,
                     {.step_limit = options_.step_limit,
                      .sample_blocks = options_.sample_blocks,
                      .replicated_loads = options_.replicated_loads})};
  }

  const Compiled& compiled_;
  const CheckOptions& options_;
  std::vector<PackedLaunch> launches_;
  std::vector<sim::Module> modules_;
  std::shared_ptr<Device> device_ = open_simulator({});
  std::vector<Memory> owned_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  void* workspace_ = nullptr;
  sim::Memory memory_;
};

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
  Checker checker(compiled, options);
  checker.make_inputs();
  return checker.run();
}

CheckReport check_in_place(const Compiled& compiled, std::span<void* const> tensors, const CheckOptions& options) {
  Checker checker(compiled, options);
  checker.lend_inputs(tensors);
  return checker.run();
}

}  // namespace warpsmith
