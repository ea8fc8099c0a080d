#include "verify/judge/session.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/support/error.h"
#include "ir/support/text.h"
#include "runtime/device/cache.h"
#include "runtime/device/subprocess.h"
#include "verify/judge/sample.h"

namespace warpsmith {
namespace {

Budgets budgets_for(const Device& device, const Domain& domain) {
  if (device.is_cuda()) return {0x1p20, 0x1p23, INFINITY, {0x1p-11, 0}};
  if (!device.simulated()) return {0x1p17, 0x1p21, INFINITY, {0x1p-6, 0}};  // the reference runs on the host
  if (!domain.interpreted) return {0x1p17, 0x1p21, 0x1p25, {0x1p-6, 0}};
  return {0x1p15, 0x1p19, 0x1p23};
}

/// Finds what is wrong with the values that a Python candidate returned, apart from their elements.
void inspect_form(const std::vector<CallReport::Returned>& returned, const Instance& instance, Observation& seen) {
  const std::vector<TensorSpec>& specs = instance.signature.outputs;
  const size_t count = instance.signature.result_count();
  if (returned.size() != count)
    return seen.blame({Failure::Shape},
                      fmt::format("it returns {} values, and the reference {}", returned.size(), count));
  for (size_t o = 0; o < count; ++o) {
    const CallReport::Returned& value = returned[o];
    const std::string& name = specs[o].name;
    if (value.type != "Tensor")
      seen.blame({Failure::Shape}, fmt::format("{} is a {}, not a plain tensor", name, value.type));
    if (!value.on_device) seen.blame({Failure::Shape}, fmt::format("{} is not on the device of the inputs", name));
    if (const bool same_dtype = value.dtype == name_of(specs[o].dtype); !same_dtype || value.shape != specs[o].shape) {
      seen.blame(
          {same_dtype ? Failure::Shape : Failure::Dtype},
          fmt::format("{} is {}[{}] and should be {}", name, value.dtype, join(value.shape), specs[o].type_text()));
    }
    if (instance.returns_inputs) continue;
    if (value.aliases_input) seen.blame({Failure::Hazard}, fmt::format("{} shares memory with an input", name));
    if (value.aliases_earlier_result)
      seen.blame({Failure::Hazard}, fmt::format("{} shares memory with the result of an earlier call", name));
  }
}

std::vector<uint64_t> checksums(Device& device, OutputPointers pointers, const std::vector<TensorSpec>& specs) {
  std::vector<uint64_t> sums;
  for (size_t i = 0; i < specs.size(); ++i) sums.push_back(checksum(device, pointers[i], specs[i]));
  return sums;
}

}  // namespace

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
            return admit(signature, {});
          },
          options.fixed_shapes, budgets_.prices) {
  if (!space_.instance(problem.example))
    fail<BrokenReference>("the reference of {} refuses its own inputs", problem.name);
  if (!space_.cost(space_.example())) {
    fail_with({.symptoms = {Symptom::Domain}}, "the domain of {} ({}) does not hold the inputs of {}", submission.name,
              submission.domain.text, problem.name);
  }
  working_ = space_.within(space_.example(), budgets_.working);
}

bool Session::admit(Signature& signature, const Trial& trial) const {
  const Domain& domain = submission_.domain;
  if (!domain.admit(signature)) return false;
  if (trial.layout == Trial::Layout::Contiguous && trial.gradient_layout == Trial::Layout::Contiguous) return true;
  const Signature plain = signature;
  for (size_t i = 0; i < plain.inputs.size(); ++i) {
    if (!plain.rules[i].weight && plain.rules[i].data == nullptr && domain.takes_strides(plain, i))
      restride(signature.inputs[i], i < trial.shapes.size() ? trial.layout : trial.gradient_layout);
  }
  return signature.inputs != plain.inputs && domain.admit(signature);
}

ShapeSpace::Point Session::with_long(const Line& line) {
  constexpr int64_t kPastBlock = 1100;
  if (line.input >= std::ssize(problem_.example)) return working_;
  const std::optional<size_t> group = space_.group_of(line.input, problem_.example[line.input].size() + line.axes.last);
  if (!group) return working_;
  for (const int64_t size : {std::max(space_.example()[*group], kPastBlock), kPastBlock, space_.example()[*group]}) {
    const std::optional<ShapeSpace::Point> longer = space_.resized(working_, *group, size);
    if (!longer) continue;
    ShapeSpace::Point point = space_.within(*longer, budgets_.working, group);
    const bool is_posed = space_.instance(space_.shapes(point), backward).has_value();
    if (is_posed && space_.cost(point) <= std::max(4 * budgets_.working, 2 * *space_.cost(working_))) return point;
  }
  return working_;
}

bool Session::fits_own_size() { return space_.cost(space_.example()) <= budgets_.full || working_ == space_.example(); }

std::vector<Line> Session::lines(bool merged) {
  return lines_of(working_instance().signature, problem_.example, merged);
}

const Instance& Session::instance_at(const ShapeSpace::Point& point) {
  const std::optional<Instance>& instance = space_.instance(space_.shapes(point), backward);
  return instance ? *instance : *space_.instance(space_.shapes(point));
}

Trial Session::trial(const ShapeSpace::Point& point, Pattern pattern) {
  return {.shapes = space_.shapes(point),
          .pattern = is_supplied() ? Pattern::Signed : pattern,
          .backward = backward,
          .seed = next_seed() >> 16,
          .weight_seed = next_seed() >> 16};
}

Trial Session::trial(Pattern pattern, const Line& line) {
  Trial along = trial(with_long(line), pattern);
  along.focus = line.input;
  along.axes = line.axes;
  return along;
}

std::optional<Trial> Session::sampled_trial(const ShapeSpace::Point& point) {
  constexpr double kMostForReference = 0x1p25;
  if (submission_.domain.python || working_instance().signature.declared) return std::nullopt;
  Trial sampled = trial(point);
  const std::optional<Shapes> rows = repeatable_rows(*device_, space_, sampled.shapes, kMostForReference);
  if (!rows) return std::nullopt;
  sampled.whole = std::exchange(sampled.shapes, *rows);
  return sampled;
}

Precision Session::precision(const Instance& instance) const {
  Precision result = instance.precision;
  result.scale *= options_.tolerance_scale;
  return result;
}

std::optional<Arena> Session::prepare(const Trial& trial, const RunOptions& how) {
  const std::optional<Instance>& instance = space_.instance(trial.shapes, trial.backward);
  const std::optional<Instance>& posed = trial.whole.empty() ? instance : space_.instance(trial.whole);
  if (!instance || !posed) return std::nullopt;
  Signature signature = posed->signature;
  if (!admit(signature, trial)) return std::nullopt;
  if (!trial.whole.empty()) {
    if (submission_.domain.python || signature.inputs != posed->signature.inputs ||
        signature.outputs != posed->signature.outputs)
      return std::nullopt;
    const Signature::Whole whole = {signature.inputs, signature.outputs, how.patient, how.needs_wide_sizes};
    signature = instance->signature;
    signature.whole = whole;
  }
  Arena arena(*device_, std::move(signature));
  arena.poison(trial.poison);
  fill_inputs(arena, trial);
  return arena;
}

Observation Session::run(const Trial& trial, const RunOptions& how) {
  const std::optional<Arena> arena = prepare(trial, how);
  if (!arena) return {.skipped = "it is outside the domain"};
  Observation observation = call(*arena, trial, how, [&] { fill_inputs(*arena, trial); });
  const Signature& signature = arena->signature();
  Trial next = trial;
  for (int n = 1; n < trial.calls && !observation.failed() && !observation.skipped; ++n) {
    // Each call starts from the candidate's own state, so rounding errors don't add up.
    std::vector<Memory> state;
    for (size_t o = signature.result_count(); o < signature.outputs.size(); ++o) {
      const TensorSpec& spec = signature.outputs[o];
      if (spec.strides != signature.inputs[signature.updated[state.size()]].strides) return observation;
      device_->copy(state.emplace_back(device_->allocate(spec.bytes())).get(), arena->outputs()[o], spec.bytes());
    }
    next.seed = derive_seed(trial.seed, n);
    const Refill refill = [&] {
      fill_inputs(*arena, next);
      for (size_t s = 0; s < state.size(); ++s) {
        const int input = signature.updated[s];
        if (space_.instance(trial.shapes, trial.backward)->restarts(input)) continue;
        device_->copy(arena->writable_inputs()[input], state[s].get(), signature.inputs[input].bytes());
      }
    };
    arena->poison(trial.poison);
    refill();
    Observation later = call(*arena, next, how, refill);
    if (later.skipped) break;
    later.inputs_digest = observation.inputs_digest;
    later.calls = n + 1;
    observation = std::move(later);
  }
  return observation;
}

Observation Session::call(const Arena& arena, const Trial& trial, const RunOptions& how, const Refill& refill) {
  const std::vector<uint64_t> before = checksums(*device_, arena.writable_inputs(), arena.signature().inputs);
  Observation observation{.inputs_digest = digest(join(before)).substr(0, 16)};
  try {
    observation.report = submission_.code->call(arena, how.watch_closely);
  } catch (const KernelFault& fault) {
    observation.blame(diagnosis_of(fault, Failure::Hazard), fault.what());
  } catch (const InputError& error) {
    observation.blame(diagnosis_of(error, Failure::Runtime), error.what());
  } catch (const ProcessFailure& failure) {
    Diagnosis ended = diagnosis_of(failure, Failure::Runtime);
    if (dynamic_cast<const ProcessTimeout*>(&failure) != nullptr) ended.code = Failure::Timeout;
    ended.add(Symptom::Crashed);
    observation.blame(ended, fmt::format("its process {}", failure.what()));
  }
  try {
    inspect(arena, trial, how, before, refill, observation);
  } catch (const BrokenReference& broken) {
    return {.skipped = broken.what()};
  }
  return observation;
}

CompareOptions Session::compare_options(const Instance& instance, const Trial& trial, const RunOptions& how) const {
  CompareOptions options{precision(instance), trial.pattern, trial.poison, trial.seed, how.with_loose};
  const bool is_drawn = draws_every_float(instance.signature);
  options.own_terms = trial.own_terms;
  options.exact = trial.pattern == Pattern::Halves && instance.precision.exact_jumps && is_drawn;
  if (trial.pattern == Pattern::Short && instance.precision.exact_gemms && is_drawn) options.precision.tf32 = false;
  if (!trial.whole.empty()) options.poison = CallReport::Sample::kPoison;
  if (trial.backward && has_specials(trial.pattern)) {
    const bool arbitrary = trial.pattern == Pattern::Nan || trial.focus >= std::ssize(trial.shapes);
    options.gradients = arbitrary ? CompareOptions::Gradients::OfArbitrary : CompareOptions::Gradients::OfSpecials;
  }
  return options;
}

/// Equal gradients cancel in a norm or a softmax, and moving the inputs keeps them equal. Unequal ones show the terms.
std::vector<double> Session::ordinary_sizes(Trial trial) {
  trial.gradient_layout = Trial::Layout::Contiguous;
  const std::optional<Arena> arena = prepare(trial, {});
  if (!arena) return {};
  return compare(*arena, *space_.instance(trial.shapes, trial.backward), {.only_loose = true}).sizes;
}

void Session::inspect(const Arena& arena, const Trial& trial, const RunOptions& how,
                      const std::vector<uint64_t>& before, const Refill& refill, Observation& observation) {
  const Instance& instance = *space_.instance(trial.shapes, trial.backward);
  const Signature& signature = arena.signature();
  const Reference reference = instance.reference(signature.inputs);
  if (observation.failed()) {
    // A candidate may do anything with what the reference refuses.
    refill();
    try_reference(arena, reference);
    observation.comparison.loose = false;
    return;
  }
  if (observation.report.returned) inspect_form(*observation.report.returned, instance, observation);
  if (const auto place = arena.broken_guard(trial.poison))
    observation.blame({Failure::Hazard, {Symptom::OutOfBounds}}, "it wrote " + *place);
  const std::vector<uint64_t> after = checksums(*device_, arena.writable_inputs(), signature.inputs);
  for (size_t i = 0; i < after.size(); ++i) {
    if (after[i] != before[i] && std::ranges::count(signature.updated, static_cast<int>(i)) == 0)
      observation.blame({Failure::Hazard, {Symptom::ReadOnly}}, "it changed its input " + signature.inputs[i].name);
  }
  if (after != before) refill();
  std::string gap;
  if (signature.whole) {
    const CallReport::Sample sample = observation.report.sample.value_or(CallReport::Sample{});
    gap = sample.obstacle.empty() ? merge_sample(arena, reference, sample) : sample.obstacle;
    if (!sample.obstacle.empty()) observation.skipped = gap;
    if (observation.skipped) return;
  }
  if (!quick()) observation.output_checksums = checksums(*device_, arena.outputs(), signature.outputs);
  if (observation.failed() && !how.with_loose) return try_reference(arena, reference);
  if (!how.compare_values) return;

  CompareOptions options = compare_options(instance, trial, how);
  if (trial.gradient_layout == Trial::Layout::Broadcast) options.terms = ordinary_sizes(trial);
  observation.comparison = compare(arena, instance, options);
  const Comparison& found = observation.comparison;
  // Far down a tensor, a slice or a mask may break the repetition that the first rows show.
  if (!found.mismatch.empty() && signature.whole && trial.whole != trial.shapes && !instance.reads_everything &&
      !found.diagnosis.has(Symptom::Unwritten)) {
    observation.skipped = fmt::format("if its outputs repeat as its rows do, {}", found.mismatch);
  } else if (!found.mismatch.empty()) {
    observation.blame(found.diagnosis, found.mismatch);
  } else if (!gap.empty()) {
    observation.skipped = gap;
  }
}

Observation Session::require(const Trial& trial, const RunOptions& how) {
  Observation observation = run(trial, how);
  if (how.with_loose && !observation.skipped && (!observation.failed() || !observation.output_checksums.empty())) {
    verdict_.loose = verdict_.loose.value_or(true) && observation.comparison.loose;
  }
  count(trial, observation);
  return observation;
}

void Session::count(const Trial& trial, const Observation& observation) {
  if (observation.failed()) reject(trial, observation);
  if (observation.skipped) return;
  ++trials_;
  excused_ += observation.comparison.excused;
  worst_ = std::max(worst_.value_or(0), observation.comparison.error);
}

void Session::reject(const Trial& trial, const Observation& observation) {
  auto [small, shown] = minimise(*this, trial, observation);
  // These belong to one gate, whichever met them.
  const Failure code = shown.diagnosis.code;
  const char* gate = backward                                           ? ""
                     : code == Failure::Hazard                          ? "memory"
                     : code == Failure::Shape || code == Failure::Dtype ? "layouts"
                                                                        : "";
  if (code != Failure::Compile) shown.diagnosis.pattern = kind_of_inputs(small, working_instance().signature);
  throw GateFailure{gate, failure_text(small, shown),
                    code == Failure::Values ? std::optional(shown.comparison.error) : std::nullopt,
                    to_json_text(small, shown.inputs_digest), shown.diagnosis};
}

std::string Session::failure_text(const Trial& trial, const Observation& observation) {
  if (observation.diagnosis.code == Failure::Compile) return observation.detail;
  const Signature& signature = space_.instance(trial.shapes, trial.backward)->signature;
  return fmt::format("with {}: {}", describe(trial, signature), observation.detail);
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

bool Session::warn(const std::string& warning) const {
  const bool is_new = std::ranges::count(verdict_.warnings, warning) == 0;
  if (is_new) verdict_.warnings.push_back(warning);
  return is_new;
}

}  // namespace warpsmith
