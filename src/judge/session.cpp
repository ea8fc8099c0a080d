#include "judge/session.h"

#include <algorithm>
#include <cmath>

#include "device/cache.h"
#include "device/subprocess.h"
#include "support/error.h"
#include "support/text.h"

namespace warpsmith {
namespace {

using Fault = Observation::Fault;

Budgets budgets_for(const Device& device, const Domain& domain) {
  if (!device.simulated()) return {0x1p20, 0x1p23, INFINITY, {0x1p-11, 0}};
  if (!domain.interpreted) return {0x1p17, 0x1p21, 0x1p25, {0x1p-6, 0}};
  return {0x1p15, 0x1p19, domain.python ? 0x1p19 : 0x1p23};
}

void restride(TensorSpec& spec, Trial::Layout layout) {
  const size_t rank = spec.shape.size();
  if (layout == Trial::Layout::Contiguous || rank == 0) return;
  Extents stored = spec.shape;
  if (rank == 1) {
    spec.strides = {layout == Trial::Layout::Transposed ? 2 : 3};
  } else if (layout == Trial::Layout::Transposed) {
    std::ranges::reverse(stored);
    spec.strides = contiguous_strides(stored);
    std::ranges::reverse(spec.strides);
  } else {
    stored.back() += 8;
    spec.strides = contiguous_strides(stored);
  }
}

/// What is wrong with the values that a Python candidate returned, apart from their elements.
std::pair<Fault, std::string> fault_of_form(const std::vector<CallReport::Returned>& returned,
                                            const Instance& instance) {
  const std::vector<TensorSpec>& specs = instance.signature.outputs;
  if (returned.size() != specs.size()) {
    return {Fault::Form, fmt::format("it returns {} values, and the reference {}", returned.size(), specs.size())};
  }
  for (size_t o = 0; o < specs.size(); ++o) {
    const CallReport::Returned& value = returned[o];
    const std::string& name = specs[o].name;
    if (value.type != "Tensor") return {Fault::Form, fmt::format("{} is a {}, not a plain tensor", name, value.type)};
    if (!value.on_device) return {Fault::Form, fmt::format("{} is not on the device of the inputs", name)};
    if (value.dtype != name_of(specs[o].dtype) || value.shape != specs[o].shape) {
      return {Fault::Form,
              fmt::format("{} is {}[{}] and should be {}", name, value.dtype, join(value.shape), specs[o].type_text())};
    }
    if (instance.returns_inputs) continue;
    if (value.aliases_input) return {Fault::Memory, fmt::format("{} shares memory with an input", name)};
    if (value.aliases_earlier_result)
      return {Fault::Memory, fmt::format("{} shares memory with the result of an earlier call", name)};
  }
  return {};
}

std::vector<uint64_t> checksums(Device& device, OutputPointers pointers, const std::vector<TensorSpec>& specs) {
  std::vector<uint64_t> sums;
  for (size_t i = 0; i < specs.size(); ++i) sums.push_back(checksum(device, pointers[i], specs[i]));
  return sums;
}

}  // namespace

std::string_view name_of(Trial::Layout layout) {
  return std::array<std::string_view, 3>{"contiguous", "transposed", "padded"}.at(static_cast<size_t>(layout));
}

std::string describe(const Trial& trial, const Signature& signature) {
  std::vector<std::string> types;
  for (size_t i = 0; i < trial.shapes.size(); ++i) {
    if (!signature.rules[i].weight && signature.rules[i].data == nullptr)
      types.push_back(signature.inputs[i].type_text());
  }
  return fmt::format("{}{} inputs {}{}",
                     trial.layout == Trial::Layout::Contiguous ? "" : fmt::format("{} ", name_of(trial.layout)),
                     name_of(trial.pattern), join(types), trial.backward ? ", in the backward pass" : "");
}

Session::Session(std::shared_ptr<Device> device, const Problem& problem, const Submission& submission,
                 const JudgeOptions& options, Verdict& verdict)
    : device_(std::move(device)),
      problem_(problem),
      submission_(submission),
      options_(options),
      verdict_(verdict),
      budgets_(budgets_for(*device_, submission.domain)),
      space_(
          problem,
          [this](const Instance& instance) {
            Signature signature = instance.signature;
            return admit(signature, Trial::Layout::Contiguous);
          },
          options.fixed_shapes, budgets_.prices) {
  if (!space_.instance(problem.example))
    fail<BrokenReference>("the reference of {} refuses its own inputs", problem.name);
  if (!space_.cost(space_.example())) {
    fail("the domain of {} ({}) does not hold the inputs of {}", submission.name, submission.domain.text, problem.name);
  }
  working_ = space_.within(space_.example(), budgets_.working);
}

bool Session::admit(Signature& signature, Trial::Layout layout) const {
  const Domain& domain = submission_.domain;
  if (!domain.admit(signature)) return false;
  if (layout == Trial::Layout::Contiguous) return true;
  const Signature plain = signature;
  for (size_t i = 0; i < plain.inputs.size(); ++i) {
    if (!plain.rules[i].weight && plain.rules[i].data == nullptr && domain.takes_strides(plain, i))
      restride(signature.inputs[i], layout);
  }
  return signature.inputs != plain.inputs && domain.admit(signature);
}

Trial Session::trial(const ShapeSpace::Point& point, Pattern pattern) {
  return {
      .shapes = space_.shapes(point), .pattern = pattern, .seed = next_seed() >> 16, .weight_seed = next_seed() >> 16};
}

Precision Session::precision(const Instance& instance) const {
  Precision result = instance.precision;
  result.scale *= options_.tolerance_scale;
  return result;
}

void Session::fill(const Arena& arena, const Trial& trial) const {
  const Signature& signature = arena.signature();
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const InputRule& rule = signature.rules[i];
    void* data = arena.writable_inputs()[i];
    if (rule.data != nullptr) {
      if (!signature.lends(i)) device_->copy(data, rule.data, signature.inputs[i].bytes());
      continue;
    }
    const bool patterned = trial.focus < 0 ? !rule.weight : static_cast<size_t>(trial.focus) == i;
    random_fill(*device_, data, signature.inputs[i], rule, patterned ? trial.pattern : Pattern::Signed,
                derive_seed(rule.weight ? trial.weight_seed : trial.seed, i));
  }
}

std::optional<Arena> Session::prepare(const Trial& trial) {
  const std::optional<Instance>& instance = space_.instance(trial.shapes, trial.backward);
  if (!instance) return std::nullopt;
  Signature signature = instance->signature;
  if (!admit(signature, trial.layout)) return std::nullopt;
  Arena arena(*device_, std::move(signature));
  arena.poison(trial.poison);
  fill(arena, trial);
  return arena;
}

Observation Session::run(const Trial& trial, const RunOptions& how) {
  const std::optional<Arena> arena = prepare(trial);
  if (!arena) return {.skipped = "it is outside the domain"};
  const std::vector<uint64_t> before = checksums(*device_, arena->writable_inputs(), arena->signature().inputs);
  Observation observation{.inputs_digest = digest(join(before)).substr(0, 16)};
  const auto blame = [&](Fault fault, std::string detail) {
    observation.fault = fault;
    observation.detail = std::move(detail);
  };
  try {
    observation.report = submission_.code->call(*arena, how.watch_closely);
  } catch (const KernelFault& fault) {
    blame(Fault::Memory, fault.what());
  } catch (const InputError& error) {
    blame(Fault::Raised, error.what());
  } catch (const ProcessFailure& failure) {
    blame(Fault::Crashed, fmt::format("its process {}", failure.what()));
  }
  try {
    inspect(*arena, trial, how, before, observation);
  } catch (const BrokenReference& broken) {
    return {.skipped = broken.what()};
  }
  return observation;
}

void Session::inspect(const Arena& arena, const Trial& trial, const RunOptions& how,
                      const std::vector<uint64_t>& before, Observation& observation) {
  const Instance& instance = *space_.instance(trial.shapes, trial.backward);
  const Signature& signature = arena.signature();
  const Reference reference = instance.reference(signature.inputs);
  if (observation.failed()) {
    // A candidate may do anything with what the reference refuses.
    fill(arena, trial);
    try_reference(arena, reference);
    observation.comparison.loose = false;
    return;
  }
  const auto blame = [&](Fault fault, std::string detail) {
    if (observation.failed()) return;
    observation.fault = fault;
    observation.detail = std::move(detail);
  };
  if (observation.report.returned) {
    auto [fault, detail] = fault_of_form(*observation.report.returned, instance);
    blame(fault, std::move(detail));
  }
  if (const auto place = arena.broken_guard(trial.poison)) blame(Fault::Memory, "it wrote " + *place);
  const std::vector<uint64_t> after = checksums(*device_, arena.writable_inputs(), signature.inputs);
  if (const auto changed = std::ranges::mismatch(after, before).in1; changed != after.end()) {
    if (!instance.changes_inputs)
      blame(Fault::Memory, "it changed its input " + signature.inputs[changed - after.begin()].name);
    fill(arena, trial);
  }
  if (!quick()) observation.output_checksums = checksums(*device_, arena.outputs(), signature.outputs);
  if (!how.compare_values || (observation.failed() && !how.with_loose)) return;

  observation.comparison =
      compare(arena, reference, {precision(instance), trial.pattern, trial.poison, trial.seed, how.with_loose});
  const Comparison& found = observation.comparison;
  if (!found.mismatch.empty()) blame(found.unwritten ? Fault::Memory : Fault::Values, found.mismatch);
}

Observation Session::require(const Trial& trial, const RunOptions& how) {
  Observation observation = run(trial, how);
  if (how.with_loose && !observation.skipped && (!observation.failed() || !observation.output_checksums.empty())) {
    verdict_.loose = verdict_.loose.value_or(true) && observation.comparison.loose;
  }
  if (observation.failed()) reject(trial, observation);
  if (!observation.skipped) {
    ++trials_;
    excused_ += observation.comparison.excused;
    if (how.compare_values) worst_ = std::max(worst_.value_or(0), observation.comparison.error);
  }
  return observation;
}

void Session::reject(const Trial& trial, const Observation& observation) {
  const auto [small, shown] = shrink(*this, trial, observation);
  const char* gate = shown.fault == Fault::Memory ? "memory" : shown.fault == Fault::Form ? "layouts" : "";
  const Signature& signature = space_.instance(small.shapes, small.backward)->signature;
  throw GateFailure{gate, fmt::format("with {}: {}", describe(small, signature), shown.detail),
                    shown.fault == Fault::Values ? std::optional(shown.comparison.error) : std::nullopt,
                    to_json_text(small, shown.inputs_digest)};
}

GateResult Session::passed(const std::string& what) {
  GateResult result{.status = GateResult::Status::Passed,
                    .detail = fmt::format("{} ({} trial{})", what, trials_, trials_ == 1 ? "" : "s"),
                    .error = worst_};
  if (excused_ > 0) result.detail += fmt::format("; the reference is ill-conditioned at {} elements", excused_);
  if (trials_ == 0) result = {.detail = "no trial of this kind lies in the domain"};
  trials_ = 0;
  excused_ = 0;
  worst_.reset();
  return result;
}

void Session::warn(const std::string& warning) const {
  if (std::ranges::count(verdict_.warnings, warning) == 0) verdict_.warnings.push_back(warning);
}

}  // namespace warpsmith
