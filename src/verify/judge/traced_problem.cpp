#include <algorithm>
#include <cmath>

#include "verify/judge/input_rules.h"
#include "verify/judge/trace.h"

namespace warpsmith {
namespace {

int64_t quotient(int64_t a, int64_t b) { return ceil_div(a, std::max<int64_t>(b, 1)); }

struct CallFacts {
  int64_t terms = 0;  // added up for one element
  double multiply_adds = 0;
  bool convolution = false;
};

CallFacts facts_of(const OperatorCall& call) {
  const std::string& name = call.name;
  if (call.inputs.empty() || call.outputs.empty() || call.is_view) return {};
  const TensorSpec& result = call.outputs[0];
  const bool has_bias = call.is({"addmm", "addmv", "addbmm", "baddbmm"});
  if (has_bias || call.is({"mm", "mv", "bmm", "dot", "_int_mm"})) {
    const int64_t terms = call.inputs.at(has_bias ? 1 : 0).shape.back();
    return {terms, static_cast<double>(terms) * static_cast<double>(result.numel())};
  }
  if (name == "convolution") {
    const TensorSpec& image = call.inputs[0];
    const int64_t weights = call.inputs.at(1).numel();
    // A transposed convolution applies its weights once for each place of its input.
    const int64_t places =
        std::min(quotient(image.numel(), image.shape.at(1)), quotient(result.numel(), result.shape.at(1)));
    return {quotient(weights, result.shape[1]), static_cast<double>(weights) * static_cast<double>(places), true};
  }
  if (call.axis && call.mentions({"softmax", "cumsum", "cumprod"}) && !call.inputs[0].shape.empty()) {
    const Extents& shape = call.inputs[0].shape;
    return {shape.at(*call.axis < 0 ? *call.axis + shape.size() : *call.axis)};
  }
  if (call.mentions({"sum", "mean", "norm", "var", "std", "prod", "loss", "avg_pool", "dist", "trace", "entropy",
                     "_add", "_backward"})) {
    const auto numel = [](const TensorSpec& spec) { return spec.numel(); };
    const int64_t terms =
        quotient(std::ranges::max(call.inputs, {}, numel).numel(), std::ranges::min(call.outputs, {}, numel).numel());
    return {terms > 1 ? terms : 0, 0, name == "convolution_backward"};
  }
  return {};
}

void add_arithmetic(Instance& instance, const Trace& trace, Tf32Switches tf32) {
  std::vector<const OperatorCall*> tf32_gemms;
  Precision& precision = instance.precision;
  double terms = 0;
  double largest = 0;
  instance.reads_everything = true;
  for (const OperatorCall& call : trace.calls) {
    if (call.mentions({"slice",       "select", "split",     "unbind", "strided", "diagonal", "unfold",
                       "index",       "gather", "embedding", "tri",    "where",   "mask",     "pool",
                       "convolution", "nll",    "sample",    "pad",    "_like",   "trace",    "take"})) {
      instance.reads_everything = false;
    }
    for (const TensorSpec& output : call.outputs) {
      if (!call.is_view && is_float(output.dtype) && epsilon_of(output.dtype) > epsilon_of(precision.narrowest)) {
        precision.narrowest = output.dtype;
      }
    }
    const CallFacts facts = facts_of(call);
    const double multiply_adds = facts.multiply_adds * call.repeats;
    terms += static_cast<double>(facts.terms) * call.repeats;
    if (multiply_adds == 0 && !facts.convolution) continue;
    const DType type = call.inputs.back().dtype;
    const bool in_tf32 = type == DType::F32 && (facts.convolution ? tf32.convolution : tf32.matmul);
    if (in_tf32) tf32_gemms.push_back(&call);
    instance.work.gemm_flops += 2 * multiply_adds;
    if (multiply_adds > largest) {
      largest = multiply_adds;
      instance.work.gemm_type = type;
      instance.work.tf32 = in_tf32;
    }
  }
  precision.reduction_length = std::max<int64_t>(std::llround(terms), 1);
  precision.tf32 = !tf32_gemms.empty();
  if (instance.signature.backward) return;
  precision.exact_jumps = has_exact_jumps(trace, instance.signature.rules);
  precision.exact_gemms = gemms_read_inputs(trace, tf32_gemms);
}

Instance traced_instance(const Trace& trace, std::vector<InputRule> rules, Tf32Switches tf32, bool backward) {
  Instance instance{.signature = {trace.inputs, trace.outputs, std::move(rules), backward, trace.updated},
                    .reference = trace.reference,
                    .returns_inputs = trace.returns_inputs || backward,
                    .break_ties = trace.break_ties};
  add_arithmetic(instance, trace, tf32);
  // How much of its state a call writes is not known.
  for (size_t o = 0; o < instance.signature.result_count(); ++o)
    instance.work.written_bytes += trace.returns_inputs ? 0 : trace.outputs[o].bytes();
  instance.work.bytes = instance.work.written_bytes;
  for (const TensorSpec& spec : trace.inputs) instance.work.bytes += spec.bytes();
  instance.reads_everything = instance.reads_everything && !trace.returns_inputs && trace.updated.empty();
  const std::vector<Uses> uses = uses_of(trace);
  instance.repeatable = std::ranges::none_of(trace.updated, [&](int input) { return uses[input].indexes; });
  return instance;
}

}  // namespace

Problem traced_problem(std::string name, std::vector<ExampleInput> inputs, Tf32Switches tf32, Tracer trace) {
  Problem problem{std::move(name)};
  for (const ExampleInput& input : inputs) {
    const bool argument = input.role == ExampleInput::Role::Argument;
    problem.example.push_back(input.spec.shape);
    problem.fixed.push_back(!argument);
    if (argument && is_float(input.spec.dtype) && input.low < 0) problem.example_pattern = Pattern::Signed;
  }
  const std::optional<Trace> own = trace(problem.example, false);
  const auto rules = own ? std::make_shared<const InputRules>(std::move(inputs), *own) : nullptr;
  problem.at = [own, rules, tf32, example = problem.example, trace = std::move(trace)](
                   const std::vector<Extents>& shapes, bool backward) -> std::optional<Instance> {
    const std::optional<Trace> traced = !own || (shapes == example && !backward) ? own : trace(shapes, backward);
    const auto drawn = traced ? rules->at(*traced) : std::nullopt;
    return drawn ? std::optional(traced_instance(*traced, *drawn, tf32, backward)) : std::nullopt;
  };
  return problem;
}

}  // namespace warpsmith
