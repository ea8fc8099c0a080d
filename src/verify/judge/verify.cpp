#include "verify/judge/verify.h"

#include <algorithm>
#include <numeric>

#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "ir/support/text.h"
#include "verify/judge/jobs.h"
#include "verify/judge/judge.h"
#include "verify/judge/local_candidate.h"

namespace warpsmith {

std::vector<bool> inputs_to_lend(const std::vector<TensorSpec>& inputs, const std::vector<bool>& available) {
  constexpr int64_t kMostOwnBytes = int64_t{256} << 20;
  constexpr int64_t kLeastLentBytes = 1 << 20;
  std::vector<size_t> order(inputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t i) { return inputs[i].bytes(); });
  int64_t own = sum_over(inputs, &TensorSpec::bytes);
  std::vector<bool> lent(inputs.size());
  for (const size_t i : order) {
    lent[i] = own > kMostOwnBytes && available.at(i) && inputs[i].bytes() >= kLeastLentBytes;
    own -= lent[i] ? inputs[i].bytes() : 0;
  }
  return lent;
}

std::vector<int> updated_inputs(const Executable& executable) {
  const std::map<size_t, size_t> in_place = updates_in_place(executable);
  if (in_place.empty()) return {};
  size_t first = executable.outputs.size();
  for (const auto& [input, output] : in_place) first = std::min(first, output);
  std::vector<int> updated;
  for (const TensorSpec& output : std::span(executable.outputs).subspan(first)) {
    const std::optional<size_t> input = updated_input(executable.inputs, output);
    if (!input) fail("the output {} must come before those that update inputs", output.name);
    updated.push_back(static_cast<int>(*input));
  }
  return updated;
}

Verdict verify(const std::shared_ptr<Device>& device, const Program& program, const Reference& reference,
               const VerifyOptions& options) {
  const Executable& executable = program.executable();
  Instance instance{.signature = {executable.inputs, executable.outputs, options.rules},
                    .precision = options.precision,
                    .reference = [&](const std::vector<TensorSpec>& /*inputs*/) { return reference; }};
  instance.signature.updated = updated_inputs(executable);
  instance.restarted = options.restarted;
  if (options.rules.empty()) instance.signature.rules.resize(executable.inputs.size());
  ensure(instance.signature.rules.size() == executable.inputs.size(), "there must be a rule for each input, or none");
  declare(instance, options.declared);
  auto has_data = transformed(instance.signature.rules, [](const InputRule& rule) { return rule.data != nullptr; });
  for (const int input : instance.signature.updated) has_data[input] = false;
  instance.signature.lent = inputs_to_lend(executable.inputs, has_data);

  Problem problem{.fixed = std::vector<bool>(executable.inputs.size(), true), .example_pattern = Pattern::Signed};
  for (const TensorSpec& spec : executable.inputs) problem.example.push_back(spec.shape);
  problem.at = [&](const std::vector<Extents>& /*shapes*/, bool backward) {
    return backward ? std::nullopt : std::optional(instance);
  };

  const auto typed = [](const TensorSpec& spec) { return fmt::format("{}: {}", spec.name, spec.type_text()); };
  const auto borrowed = [&](const Signature& /*signature*/) {
    return std::shared_ptr<const Program>(std::shared_ptr<void>(), &program);
  };
  const Submission submission{
      .name = "warpsmith",
      .domain = {.text = "exactly " + join(executable.inputs, ", ", typed),
                 .admit = [](Signature& /*signature*/) { return true; },
                 .takes_strides = [](const Signature& /*signature*/, size_t /*input*/) { return false; }},
      .code = std::make_shared<ProgramCandidate>(device, borrowed)};
  Verdict verdict = judge(device, problem, submission, {.level = options.level, .seed = options.seed, .timed = false});
  verdict.loose.reset();
  return verdict;
}

void prepare_to_verify(Device& device) {
  const std::array codes = {compare_code(), checksum_code(), perturbation_code()};
  parallel_for(codes.size() + 1,
               [&](size_t i) { i < codes.size() ? prepare_sweep(device, codes[i]) : prepare_random_fill(device); });
}

}  // namespace warpsmith
