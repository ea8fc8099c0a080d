#include "verify/judge/dataflow.h"

#include <cmath>
#include <map>
#include <set>

#include "ir/support/reversed.h"

namespace warpsmith {
namespace {

using Storages = std::set<int>;

bool only_copies(const OperatorCall& call) {
  return call.is_view ||
         call.is({"clone", "_to_copy", "copy", "_unsafe_view", "repeat", "cat", "stack", "flip", "roll"});
}

bool compares(const OperatorCall& call) { return call.is({"eq", "ne", "lt", "le", "gt", "ge"}); }

bool has_threshold(const OperatorCall& call) {
  return compares(call) || call.mentions({"clamp", "hardtanh", "threshold", "shrink", "softplus"});
}

Storages inputs_of(const Trace& trace) {
  Storages storages;
  for (size_t i = 0; i < trace.inputs.size(); ++i) storages.insert(static_cast<int>(i));
  return storages;
}

bool reads_any(const OperatorCall& call, const Storages& storages) {
  return std::ranges::any_of(call.reads, [&](int storage) { return storages.contains(storage); });
}

bool floats_are_among(const OperatorCall& call, const Storages& storages) {
  for (size_t k = 0; k < call.inputs.size(); ++k) {
    if (is_float(call.inputs[k].dtype) && !storages.contains(call.reads[k])) return false;
  }
  return true;
}

void set_results(Storages& storages, const OperatorCall& call, bool member) {
  for (const int storage : call.writes) member ? void(storages.insert(storage)) : void(storages.erase(storage));
}

bool is_index_operand(const OperatorCall& call, const TensorSpec& operand) {
  return operand.name.starts_with("ind") || operand.name == "offsets" || operand.name == "repeats" ||
         (operand.name == "target" && call.mentions({"nll_loss", "margin"})) ||
         call.is({"_local_scalar_dense", "nonzero", "masked_select", "bincount"});
}

std::optional<int64_t> indexed_extent(const OperatorCall& call, const TensorSpec& operand) {
  const Extents& shape = call.inputs[0].shape;
  const auto rank = static_cast<int>(shape.size());
  std::optional<int> axis;
  if (call.mentions({"backward"})) return std::nullopt;
  if (operand.name == "index") axis = call.axis;
  if (operand.name == "indices" && call.mentions({"embedding"})) axis = 0;
  if (operand.name == "target" && call.mentions({"nll_loss"})) axis = rank > 1 ? 1 : 0;
  if (operand.name.starts_with("indices.") && std::ranges::count(call.inputs, DType::Bool, &TensorSpec::dtype) == 0)
    axis = std::stoi(operand.name.substr(8));
  if (!axis || *axis >= rank || *axis < -rank) return std::nullopt;
  return shape[(*axis + rank) % rank];
}

Uses::Overwrites overwriting(const OperatorCall& call, const Storages& from_inputs) {
  if (call.has("accumulate") || call.has("reduce") || call.inputs.back().shape.empty()) return Uses::Overwrites::No;
  if (call.is({"scatter"}) && call.inputs.back().name == "src") return Uses::Overwrites::InRows;
  if (!call.is({"index_put", "_index_put_impl", "index_copy", "put"})) return Uses::Overwrites::No;
  // An index that the code makes itself, such as each row's number, already keeps the places apart.
  for (size_t k = 0; k < call.inputs.size(); ++k) {
    if (call.inputs[k].name.starts_with("ind") && !from_inputs.contains(call.reads[k])) return Uses::Overwrites::No;
  }
  return Uses::Overwrites::Anywhere;
}

void add_index_use(Uses& uses, std::optional<int64_t> bound, Uses::Overwrites overwrites) {
  if (bound) uses.bound = std::min(*bound, uses.bound.value_or(*bound));
  uses.overwrites = std::max(uses.overwrites, overwrites);
}

bool must_be_positive(const OperatorCall& call, size_t operand, const Uses& result) {
  if (call.inputs[operand].name == "running_var" || call.is({"sqrt", "rsqrt", "log", "log2", "log10", "reciprocal"}))
    return true;
  if (call.is({"div"}) && operand == 1) return true;
  if (call.is({"pow"}) && operand == 0 && !call.numbers.empty()) return call.numbers[0] < 1;
  return result.positive && (only_copies(call) || call.is({"add", "mul", "div", "lerp", "addcmul", "maximum"}));
}

bool is_power_of_two(double value) {
  int exponent = 0;
  return std::fabs(std::frexp(value, &exponent)) == 0.5;
}

bool rounds_or_compares(const OperatorCall& call) {
  if (call.inputs.empty() || call.outputs.empty() || !is_float(call.inputs[0].dtype)) return false;
  const DType result = call.outputs.back().dtype;
  if (call.is({"_to_copy"})) return !is_float(result) || size_of(result) < size_of(call.inputs[0].dtype);
  return compares(call) || result == DType::I64 ||
         call.is({"round", "floor", "ceil", "trunc", "frac", "sign", "sgn", "threshold", "hardshrink", "heaviside"});
}

}  // namespace

std::vector<Uses> uses_of(const Trace& trace) {
  Storages from_inputs = inputs_of(trace);
  std::map<int, int64_t> positions;
  for (const OperatorCall& call : trace.calls) {
    if (reads_any(call, from_inputs)) set_results(from_inputs, call, true);
    if (call.is({"arange"}) && !call.writes.empty()) positions[call.writes[0]] = call.outputs[0].numel();
  }
  std::map<int, Uses> uses;
  for (const OperatorCall& call : reversed(trace.calls)) {
    const Uses result = call.writes.empty() ? Uses{} : uses[call.writes[0]];
    for (size_t k = 0; k < call.inputs.size(); ++k) {
      const TensorSpec& operand = call.inputs[k];
      Uses& own = uses[call.reads[k]];
      own.searched = own.searched || operand.name == "sorted_sequence" || operand.name == "boundaries";
      if (compares(call) && call.reads.size() == 2 && positions.contains(call.reads[1 - k]))
        own.positions = positions[call.reads[1 - k]];
      if (is_float(operand.dtype)) {
        own.positive = own.positive || must_be_positive(call, k, result);
      } else if (is_index_operand(call, operand)) {
        own.indexes = true;
        own.computed_with = own.computed_with || call.writes.empty();
        add_index_use(own, indexed_extent(call, operand), overwriting(call, from_inputs));
      } else if (only_copies(call)) {
        own.indexes = own.indexes || result.indexes;
        own.computed_with = own.computed_with || result.computed_with;
        add_index_use(own, result.bound, result.overwrites);
      } else {
        own.indexes = own.indexes || result.indexes;
        own.computed_with = own.computed_with || !compares(call);
      }
    }
  }
  std::vector<Uses> of_inputs;
  for (size_t i = 0; i < trace.inputs.size(); ++i) of_inputs.push_back(uses[static_cast<int>(i)]);
  return of_inputs;
}

std::vector<double> constants_of(const Trace& trace) {
  std::set<double> constants;
  for (const OperatorCall& call : trace.calls) {
    for (const double number : call.numbers) {
      if (is_worth_trying(number, has_threshold(call))) constants.insert(number);
    }
    if (call.mentions({"hardswish", "hardsigmoid"})) constants.insert({-3, 3});
  }
  return {constants.begin(), constants.end()};
}

std::vector<double> thresholds_of(const Trace& trace, int input) {
  Storages derived = {input};
  std::set<double> thresholds;
  for (const OperatorCall& call : trace.calls) {
    const bool is_alone = reads_any(call, derived) && floats_are_among(call, derived);
    for (const double number : call.numbers) {
      if (is_alone && has_threshold(call) && is_worth_trying(number, true)) thresholds.insert(number);
    }
    set_results(derived, call, is_alone);
  }
  return {thresholds.begin(), thresholds.end()};
}

std::vector<double> milestones_of(const Trace& trace, int input, double first) {
  Storages derived = {input};
  std::set<double> later;
  int increments = 0;
  const auto note = [&](double number) {
    if (first + 2 < number && number < 0x1p23) later.insert(std::floor(number));
  };
  for (const OperatorCall& call : trace.calls) {
    if (call.is_view || !reads_any(call, derived)) continue;
    if (std::ranges::count(call.writes, input) > 0) {
      const bool adds_one = call.is({"add"}) && call.reads.size() == 1 && call.numbers == std::vector<double>{1, 1};
      if (!adds_one) return {};
      ++increments;
    }
    if (std::ranges::any_of(call.outputs, [](const TensorSpec& spec) { return spec.numel() > 1; })) continue;
    set_results(derived, call, true);
    // A ramp may be written as a product with the reciprocal of its length.
    for (const double number : call.numbers) note(0 < number && number < 1 ? std::round(1 / number) : number);
  }
  if (increments != 1) return {};
  later.insert(first);
  return {later.begin(), later.end()};
}

bool has_exact_jumps(const Trace& trace, const std::vector<InputRule>& rules) {
  Storages exact = inputs_of(trace);
  bool found = false;
  for (const OperatorCall& call : trace.calls) {
    if (call.is_view) continue;
    bool stays_exact = floats_are_among(call, exact);
    const bool divides =
        call.has("rounding_mode") || call.has("decimals") || call.is({"remainder", "fmod", "floor_divide"});
    if (divides && !call.outputs.empty() && is_float(call.outputs[0].dtype)) return false;
    if (rounds_or_compares(call)) {
      if (!stays_exact) return false;
      found = found || call.outputs.back().dtype != DType::I64 || call.is({"_to_copy", "bucketize", "searchsorted"});
    } else if (call.is({"div"})) {
      const auto divisor = static_cast<size_t>(call.reads.back());
      stays_exact &=
          call.numbers.empty() ? divisor < rules.size() && rules[divisor].weight : is_power_of_two(call.numbers[0]);
    } else {
      stays_exact &=
          std::ranges::all_of(call.numbers, has_few_bits) &&
          (only_copies(call) ||
           call.is({"add",   "sub",       "rsub",        "mul",      "neg",     "abs",     "relu",
                    "clamp", "clamp_min", "clamp_max",   "hardtanh", "maximum", "minimum", "amax",
                    "amin",  "where",     "masked_fill", "full",     "zeros",   "ones",    "scalar_tensor"}));
    }
    set_results(exact, call, stays_exact);
  }
  return found;
}

bool gemms_read_inputs(const Trace& trace, const std::vector<const OperatorCall*>& gemms) {
  Storages as_given = inputs_of(trace);
  Storages results;
  for (const OperatorCall& call : trace.calls) {
    if (call.is_view) continue;
    const bool is_gemm = std::ranges::count(gemms, &call) > 0;
    const bool is_given = floats_are_among(call, as_given);
    if (is_gemm && (!is_given || !std::ranges::all_of(call.numbers, has_few_bits))) return false;
    const bool scales = call.is({"mul", "div"}) && (!call.numbers.empty() || reads_any(call, as_given));
    const bool is_result = reads_any(call, results);
    if (is_result && (scales || call.mentions({"batch_norm", "avg_pool", "sum", "mean", "mm", "convolution"})))
      return false;
    set_results(as_given, call, is_given && (only_copies(call) || call.mentions({"_pad"})));
    set_results(results, call, is_gemm || (is_result && (only_copies(call) || call.is({"add", "sub", "neg"}))));
  }
  return !gemms.empty();
}

}  // namespace warpsmith
