#include "verify/judge/input_rules.h"

#include <cmath>
#include <map>
#include <set>

namespace warpsmith {
namespace {

using Role = ExampleInput::Role;

constexpr size_t kMostFrequentValues = 4;
constexpr double kShareOfFullLengths = 0.125;
/// Fewer values than this are sorted, or a permutation, by chance too often.
constexpr size_t kFewestInOrder = 6;
/// Values are distinct on purpose if even draws would have had this many equal pairs.
constexpr double kTellingCollisions = 7;

bool are_distinct(const std::vector<double>& values, size_t run, double low, double high) {
  std::set<double> seen;
  for (size_t n = 0; n < values.size(); ++n) {
    if (n % run == 0) seen.clear();
    if (low <= values[n] && values[n] <= high && !seen.insert(values[n]).second) return false;
  }
  return true;
}

int64_t row_length(const TensorSpec& spec) { return spec.shape.empty() ? 1 : spec.shape.back(); }

}  // namespace

InputRules::InputRules(std::vector<ExampleInput> examples, const Trace& own)
    : examples_(std::move(examples)), uses_(uses_of(own)), constants_(constants_of(own)) {
  for (size_t i = 0; i < examples_.size(); ++i) {
    const ExampleInput& example = examples_[i];
    integers_.push_back(is_integer(example.spec.dtype) ? survey(i) : Integers{});
    const auto input = static_cast<int>(i);
    std::vector<double>& landmarks = landmarks_.emplace_back();
    if (example.role == Role::Parameter) landmarks = thresholds_of(own, input);
    if (example.role >= Role::Buffer && example.spec.numel() == 1 && size_of(example.spec.dtype) >= 4)
      landmarks = milestones_of(own, input, example.low);
  }
}

InputRules::Integers InputRules::survey(size_t input) const {
  const ExampleInput& example = examples_[input];
  const auto total = static_cast<double>(example.values.size());
  std::map<double, double> counts;
  for (const double value : example.values) ++counts[value];
  Integers integers{example.low, example.high};
  const auto set_apart = [&](double value) {
    integers.beyond.push_back({static_cast<int64_t>(value), counts[value] / total});
    counts.erase(value);
  };
  if (counts.size() > 1 && counts.begin()->first == example.low && example.low < 0 &&
      std::next(counts.begin())->first >= 0 && (example.low < -1 || example.high > 1 || uses_[input].indexes)) {
    set_apart(example.low);
    integers.low = counts.begin()->first;
  }
  if (counts.size() > 1 && counts.rbegin()->first == example.high) {
    const double next = std::next(counts.rbegin())->first;
    const bool named = std::ranges::count(constants_, example.high) > 0 && example.high > 2 * next + 1;
    if (uses_[input].bound ? example.high >= static_cast<double>(*uses_[input].bound) : named) {
      set_apart(example.high);
      integers.high = next;
    }
  }
  const double expected = total / (integers.high - integers.low + 1);
  for (const auto& [value, count] : counts) {
    if (count > 2 + 3 * expected + 4 * std::sqrt(expected) && std::fabs(value) < 0x1p52)
      integers.frequent.push_back({static_cast<int64_t>(value), count / total});
  }
  std::ranges::stable_sort(integers.frequent, std::greater{}, &InputRule::Sentinel::share);
  integers.frequent.resize(std::min(integers.frequent.size(), kMostFrequentValues));
  if (!example.values.empty()) find_order(input, example.values, integers);
  return integers;
}

void InputRules::find_order(size_t input, const std::vector<double>& values, Integers& integers) const {
  using Order = Integers::Order;
  const TensorSpec& spec = examples_[input].spec;
  const double choices = integers.high - integers.low + 1;
  const bool sorted = std::ranges::is_sorted(values) && choices > 1 && integers.beyond.empty();
  const auto ends_at_its_size = [&](const ExampleInput& other) {
    return &other != &examples_[input] && std::ranges::count(other.spec.shape, static_cast<int64_t>(integers.high)) > 0;
  };
  if (sorted && spec.shape.size() == 1 && integers.low == 0 && !uses_[input].bound &&
      std::ranges::any_of(examples_, ends_at_its_size)) {
    integers.order = Order::Offsets;
    return;
  }
  const Uses::Overwrites overwrites = uses_[input].overwrites;
  for (const Order order : {Order::Distinct, Order::DistinctInRows}) {
    const int64_t run = order == Order::Distinct ? spec.numel() : row_length(spec);
    if (order == Order::Distinct && overwrites == Uses::Overwrites::InRows && spec.shape.size() > 1) continue;
    if (!are_distinct(values, run, integers.low, integers.high)) continue;
    const bool permutation =
        integers.low == 0 && choices == static_cast<double>(run) && values.size() >= kFewestInOrder;
    const double collisions = static_cast<double>(values.size()) * static_cast<double>(run - 1) / (2 * choices);
    if (permutation || overwrites != Uses::Overwrites::No || (collisions > kTellingCollisions && !sorted)) {
      integers.order = order;
      integers.permutation = permutation;
      return;
    }
  }
  if (sorted && values.size() >= kFewestInOrder && choices > 2) integers.order = Order::Sorted;
}

/// It may then be as long as what it is compared with, unless the example leaves room that the code may need.
bool InputRules::is_length(size_t input) const {
  const Uses& uses = uses_[input];
  return uses.positions && !uses.indexes && integers_[input].order == Integers::Order::Any &&
         integers_[input].high == static_cast<double>(*uses.positions);
}

double InputRules::highest(size_t input, const Trace& trace, const Uses& uses) const {
  const Integers& integers = integers_[input];
  const bool offsets = integers.order == Integers::Order::Offsets;
  if (uses.bound && uses_[input].bound && !uses.computed_with) {
    const auto last = static_cast<double>(*uses.bound - 1);
    return 2 * (integers.high + 1) >= static_cast<double>(*uses_[input].bound) ? last : std::min(integers.high, last);
  }
  if (is_length(input) && uses.positions) return static_cast<double>(*uses.positions);
  if (integers.permutation && !uses.bound) {
    const TensorSpec& spec = trace.inputs[input];
    if (!uses.indexes)
      return static_cast<double>(integers.order == Integers::Order::Distinct ? spec.numel() : row_length(spec)) - 1;
  }
  // It may index, or count along, any dimension that was long enough for it in the example.
  double high = offsets ? INFINITY : integers.high;
  if (uses.bound) high = std::min(high, static_cast<double>(*uses.bound - 1));
  for (size_t i = 0; i < examples_.size() && size_of(examples_[input].spec.dtype) >= 4; ++i) {
    for (size_t d = 0; d < examples_[i].spec.shape.size(); ++d) {
      const auto before = static_cast<double>(examples_[i].spec.shape[d]);
      const auto now = static_cast<double>(trace.inputs[i].shape[d]);
      if (before == integers.high && i != input) high = std::min(high, now);
      if (before > integers.high && !offsets) high = std::min(high, now - 1);
    }
  }
  return std::isfinite(high) ? high : integers.high;
}

std::optional<InputRule> InputRules::integer_rule(size_t input, const Trace& trace, const Uses& uses) const {
  using Order = Integers::Order;
  const Integers& integers = integers_[input];
  const TensorSpec& spec = trace.inputs[input];
  double low = integers.low;
  double high = integers.high;
  if (low >= 0 || uses.indexes) {
    high = highest(input, trace, uses);
    if (high != integers.high) low = low < 0 ? std::max(low, -high - 1) : low <= high && !uses.indexes ? low : 0;
    high = std::max(low, high);
  }
  InputRule rule{.range = {{low, high}},
                 .weight = examples_[input].role != Role::Argument,
                 .ascending = integers.order == Order::Sorted || integers.order == Order::Offsets,
                 .sentinels = integers.beyond};
  if (integers.order == Order::Offsets && spec.numel() < 2) return std::nullopt;
  if (integers.order >= Order::Distinct || (uses.overwrites != Uses::Overwrites::No && !rule.ascending)) {
    const bool in_rows = integers.order >= Order::Distinct ? integers.order == Order::DistinctInRows
                                                           : uses.overwrites == Uses::Overwrites::InRows;
    const auto run_of = [&](const TensorSpec& of) { return in_rows ? row_length(of) : of.numel(); };
    if (static_cast<double>(run_of(spec)) <= high - low + 1) {
      rule.distinct = run_of(spec);
      return rule;
    }
    if (static_cast<double>(run_of(examples_[input].spec)) <= integers.high - integers.low + 1) return std::nullopt;
  }
  if (is_length(input)) rule.sentinels.push_back({static_cast<int64_t>(high), kShareOfFullLengths});
  for (const auto& [value, share] : integers.frequent)
    rule.sentinels.push_back({static_cast<int64_t>(std::clamp(static_cast<double>(value), low, high)), share});
  return rule;
}

/// A buffer is drawn within what it means, and kept where that can't be told.
InputRule InputRules::state_rule(size_t input, bool updated) const {
  const ExampleInput& example = examples_[input];
  const TensorSpec& spec = example.spec;
  InputRule kept{.data = example.data, .weight = true};
  if (example.role == Role::Constant && !updated) return kept;
  if (spec.dtype == DType::Bool) {
    // A mask of more dimensions is mostly a shape, such as a triangle, which a kernel may know.
    const bool flat = std::ranges::count(spec.shape, spec.numel()) > 0 && spec.numel() > 1;
    return flat && !uses_[input].indexes ? InputRule{.weight = true} : kept;
  }
  const bool is_mask = spec.name.find("mask") != std::string::npos;
  if (!is_float(spec.dtype)) {
    // Zeros hold the place of what a checkpoint brings, such as zero points or packed weights.
    const Uses& uses = uses_[input];
    const bool blank = example.low == 0 && example.high == 0 && !updated && !is_mask;
    return blank && !uses.indexes && !uses.positions ? InputRule{.range = {{0, 15}}, .weight = true} : kept;
  }
  const auto is_whole = [](double value) { return value == std::floor(value); };
  const bool whole = std::ranges::all_of(example.values, is_whole);
  if (example.low != example.high) {
    kept.rescaled = !whole;  // whole numbers are masks and positions
    return kept;
  }
  const double value = example.low;
  const bool counter = updated && whole && spec.numel() == 1 && std::isfinite(value);
  const bool extreme = !(std::fabs(value) < largest_finite(spec.dtype) / 4);
  if (counter || (extreme && !updated) || is_mask) return kept;
  InputRule drawn{.scale = 0.5, .weight = true};
  if (value != 0 && !extreme) {
    // A number below one may be a probability.
    const auto [low, high] = std::minmax({value / 4, std::fabs(value) < 1 ? value : 2 * value});
    drawn.range = {low, high};
  } else if (uses_[input].positive) {
    drawn.range = {0.125, 2};
  }
  return drawn;
}

std::optional<std::vector<InputRule>> InputRules::at(const Trace& trace) const {
  const std::vector<Uses> uses = uses_of(trace);
  // On a GPU, any other value stops the reference with an assertion that spoils the context.
  const bool needs_probabilities = std::ranges::count(trace.calls, "binary_cross_entropy", &OperatorCall::name) > 0;
  std::vector<InputRule> rules(trace.inputs.size());
  for (size_t i = 0; i < examples_.size(); ++i) {
    const ExampleInput& example = examples_[i];
    const bool shuffles =
        example.role == Role::Buffer && integers_[i].permutation && !std::ranges::is_sorted(example.values);
    if (example.role >= Role::Buffer && !shuffles) {
      rules[i] = state_rule(i, std::ranges::count(trace.updated, static_cast<int>(i)) > 0);
    } else if (is_integer(example.spec.dtype)) {
      const std::optional<InputRule> rule = integer_rule(i, trace, uses[i]);
      if (!rule) return std::nullopt;
      rules[i] = *rule;
    } else if (uses[i].searched && is_float(example.spec.dtype)) {
      rules[i] = {.range = {{example.low, example.high}}, .weight = example.role != Role::Argument, .ascending = true};
    } else if (example.role == Role::Parameter) {
      // A bias that starts at zero must still be seen to count.
      const double size = example.root_mean_square;
      rules[i] = {.scale = size > 0 && size < 1e30 ? size : 0.5, .weight = true};
    } else if (needs_probabilities && is_float(example.spec.dtype)) {
      rules[i].range = {example.low, example.high};
    }
    rules[i].constants = rules[i].weight ? landmarks_[i] : constants_;
  }
  return rules;
}

}  // namespace warpsmith
