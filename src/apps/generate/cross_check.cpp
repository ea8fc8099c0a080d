#include "apps/generate/cross_check.h"

#include <algorithm>
#include <cmath>

#include "compiler/codegen/generate.h"
#include "compiler/strategy/assemble.h"
#include "tune/race.h"

namespace warpsmith::decode {
namespace {

/// Larger values stand for hidden positions, and say nothing of the others' size.
constexpr double kLargestOrdinary = 1e20;

/// A sum that cancels has the error of the sums that don't.
double typical_size(const std::vector<double>& values) {
  double total = 0;
  int64_t count = 0;
  for (const double value : values) {
    if (value == 0 || std::abs(value) > kLargestOrdinary) continue;
    total += std::abs(value);
    ++count;
  }
  return total / static_cast<double>(std::max<int64_t>(count, 1));
}

}  // namespace

CrossCheck::CrossCheck(const Region& region, Device& device) : region_(region), device_(device) {
  const auto has_nan = [](const std::vector<double>& values) {
    return std::ranges::any_of(values, [](double value) { return std::isnan(value); });
  };
  // Signed inputs tell more, but a region may take the logarithm of one.
  for (const Pattern pattern : {Pattern::Signed, Pattern::Positive}) {
    draw_inputs(pattern);
    expected_ = results(plain_plan(region, device.target()));
    if (std::ranges::none_of(expected_, has_nan)) return;
  }
}

void CrossCheck::draw_inputs(Pattern pattern) {
  inputs_.clear();
  const std::optional<std::vector<InputRule>> rules = rules_for(region_);
  for (int tensor = 0; tensor < std::ssize(region_.tensors); ++tensor) {
    if (region_.writes(tensor)) continue;
    const TensorSpec& spec = region_.tensors[tensor];
    InputRule rule = rules ? (*rules)[inputs_.size()] : InputRule{};
    if (spec.dtype >= DType::I32 && is_integer(spec.dtype) && !rule.range) rule.range = {0, 1};
    inputs_.push_back(device_.allocate(spec.bytes()));
    random_fill(device_, inputs_.back().get(), spec, rule, pattern, derive_seed(1, tensor));
  }
}

std::vector<std::vector<double>> CrossCheck::results(const Plan& plan) const {
  const auto program =
      device_.load(compile(generate(stand_alone(region_, plan), device_.target()), device_.compile_options()));
  const Executable& executable = program->executable();
  std::vector<const void*> inputs;
  for (const Memory& memory : inputs_) inputs.push_back(memory.get());
  std::vector<Memory> held = {device_.allocate(executable.workspace_bytes)};
  std::vector<void*> outputs;
  for (const TensorSpec& spec : executable.outputs) {
    outputs.push_back(held.emplace_back(device_.allocate(spec.bytes())).get());
    device_.fill(outputs.back(), 0, spec.bytes());
  }
  program->run(inputs, outputs, held[0].get(), nullptr);
  std::vector<std::vector<double>> all;
  for (const TensorSpec& spec : executable.outputs) {
    std::vector<std::byte> bytes(spec.bytes());
    device_.download(bytes.data(), outputs[all.size()], spec.bytes());
    std::vector<double>& values = all.emplace_back(spec.span());
    for (int64_t n = 0; n < std::ssize(values); ++n) values[n] = read_real(spec.dtype, bytes.data(), n);
  }
  return all;
}

bool CrossCheck::passes(const Plan& plan) const {
  const std::vector<std::vector<double>> found = results(plan);
  size_t output = 0;
  for (int tensor = 0; tensor < std::ssize(region_.tensors); ++tensor) {
    if (!region_.writes(tensor)) continue;
    const double share = is_float(region_.tensors[tensor].dtype) ? 4 * epsilon_of(DType::BF16) : 0;
    const double typical = typical_size(expected_[output]);
    const auto is_close = [&](double a, double b) {
      return a == b || std::abs(a - b) <= share * (std::abs(b) + typical);
    };
    if (!std::ranges::equal(found[output], expected_[output], is_close)) return false;
    ++output;
  }
  return true;
}

}  // namespace warpsmith::decode
