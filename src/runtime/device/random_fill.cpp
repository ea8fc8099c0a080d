#include "runtime/device/random_fill.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "ir/support/error.h"
#include "runtime/device/kernels/fill.cuh"
#include "runtime/device/sweep.h"
#include "warpsmith/embedded.h"

namespace warpsmith {
namespace {

using sweeps::Fill;

SweepCode fill_code() { return {"Fill", embedded::fill_kernels()}; }

void choose_integers(Fill& fill, DType dtype, const InputRule& rule) {
  const bool small = size_of(dtype) == 1;
  int64_t low = small ? lowest_integer(dtype) : -100;
  int64_t high = small ? highest_integer(dtype) : 100;
  if (rule.range) {
    const auto clamped = [&](double value) {
      if (value >= static_cast<double>(highest_integer(dtype))) return highest_integer(dtype);
      return value <= static_cast<double>(lowest_integer(dtype)) ? lowest_integer(dtype) : static_cast<int64_t>(value);
    };
    low = clamped(rule.range->low);
    high = clamped(rule.range->high);
  }
  fill.low = low;
  fill.choices = static_cast<uint64_t>(high) - static_cast<uint64_t>(low) + 1;
  if (rule.distinct > 0 && static_cast<uint64_t>(rule.distinct) <= fill.choices) fill.distinct = rule.distinct;
}

/// Each sentinel gets entries of the table in proportion to its share, and at least one.
void choose_sentinels(Fill& fill, const InputRule& rule) {
  double total = 0;
  for (const InputRule::Sentinel& sentinel : rule.sentinels) total += sentinel.share;
  for (const auto& [value, share] : rule.sentinels) {
    for (int n = 0; n <= share / total * Fill::kTable / 2 && fill.table_size < Fill::kTable; ++n)
      fill.table[fill.table_size++] = static_cast<double>(value);
  }
  // Often enough to occur in a small trial, and to leave ordinary values there.
  if (fill.table_size > 0) fill.table_share = static_cast<unsigned>(256 * std::clamp(total, 0.125, 0.75));
}

/// Adds those of `values` that `fits` to the table. If there are too many, the seed says which.
template <class Fits>
void choose_from(Fill& fill, const std::vector<double>& values, unsigned share, Fits fits) {
  for (size_t n = 0; n < values.size() && fill.table_size < Fill::kTable; ++n) {
    const double value = values[(fill.seed % values.size() + n) % values.size()];
    if (fits(value)) fill.table[fill.table_size++] = value;
  }
  if (fill.table_size > 0) fill.table_share = std::max(fill.table_share, share);
}

void choose_integer_constants(Fill& fill, const InputRule& rule) {
  const auto low = static_cast<double>(fill.low);
  const double high = low + static_cast<double>(fill.choices - 1);
  if (fill.distinct > 0 || std::max(-low, high) > 0x1p52) return;
  std::vector<double> values = {low, high};
  for (const double constant : rule.constants) values.insert(values.end(), {constant - 1, constant, constant + 1});
  choose_from(fill, values, 128,
              [&](double value) { return value == std::floor(value) && low <= value && value <= high; });
}

void choose_lines(Fill& fill, const TensorSpec& spec, Pattern pattern, LineAxes axes) {
  const auto rank = static_cast<int>(spec.shape.size());
  const int first = axes.first < 0 ? axes.first + rank : axes.first;
  const int last = axes.last < 0 ? axes.last + rank : axes.last;
  if (pattern < Pattern::Rising || pattern > Pattern::Rectified || first < 0 || last < first || last >= rank) return;
  fill.line = static_cast<Fill::Line>(1 + static_cast<int>(pattern) - static_cast<int>(Pattern::Rising));
  fill.length = product({spec.shape.begin() + first, spec.shape.begin() + last + 1});
  fill.stride = std::max<int64_t>(*std::min_element(&spec.strides[first], &spec.strides[last] + 1), 1);
}

void fill_ascending(Device& device, void* data, const TensorSpec& spec, const Fill& fill) {
  std::vector<int64_t> steps(spec.numel());
  for (size_t n = 1; n < steps.size(); ++n) {
    // In a cluster, one row has nearly everything, and most are empty.
    const uint64_t bits = derive_seed(fill.seed, n);
    steps[n] = static_cast<int64_t>(fill.line == Fill::Line::Cluster ? bits % ceil_div(fill.choices, 16)
                                                                     : bits % fill.choices);
  }
  steps.back() = static_cast<int64_t>(fill.choices) - 1;
  std::ranges::sort(steps);
  std::vector<char> bytes(spec.bytes());
  for (int64_t n = 0; n < spec.numel(); ++n) write_integer(spec.dtype, bytes.data(), n, fill.low + steps[n]);
  device.upload(data, bytes.data(), spec.bytes());
}

/// An order among elements holds by their indices, not by their places in memory.
void fill_in_order(Device& device, void* data, const TensorSpec& spec, const InputRule& rule, Pattern pattern,
                   uint64_t seed) {
  const TensorSpec dense = TensorSpec::contiguous(spec.name, spec.dtype, spec.shape);
  const Memory drawn = device.allocate(dense.bytes());
  random_fill(device, drawn.get(), dense, rule, pattern, seed);
  device.upload(data, downloaded_as(device, drawn.get(), dense, spec).data(), spec.bytes());
}

/// Few enough that most outputs stay finite.
void mark_a_few(Fill& fill, int64_t count, double even, double odd) {
  for (int m = 0; m < Fill::kMarks && m <= count / 16; ++m) {
    fill.marked[m] = static_cast<int64_t>(derive_seed(~fill.seed, m) % count);
    fill.marks[m] = m % 2 == 0 ? even : odd;
  }
}

void choose_floats(Fill& fill, const TensorSpec& spec, const InputRule& rule, Pattern pattern) {
  switch (pattern) {
    case Pattern::Signed:
    case Pattern::Rising:
    case Pattern::Falling:
    case Pattern::Clustered:
    case Pattern::Impulses:
    case Pattern::Leading:
    case Pattern::Rectified:
    case Pattern::Powers:
    case Pattern::Short:
      break;
    case Pattern::Positive:
      fill.draw = Fill::Draw::Even;
      break;
    case Pattern::Negative:
      fill.draw = Fill::Draw::Even;
      fill.offset = -256 * fill.scale;
      fill.scale *= 128;
      break;
    case Pattern::Large:
      fill.scale *= 64;
      break;
    case Pattern::Tiny:
      fill.scale *= std::max(0x1p-12, std::min(32 * smallest_normal(spec.dtype), 0x1p-3));
      break;
    case Pattern::Offset:
      // The mean's square leaves no bits for the variance.
      fill.offset = fill.scale * std::exp2(std::ceil(-std::log2(epsilon_of(spec.dtype)) / 2));
      break;
    case Pattern::Sparse:
      fill.filler_share = 240;
      break;
    case Pattern::Tied:
      fill.draw = Fill::Draw::Steps;
      fill.scale *= 0.75;
      break;
    case Pattern::Nan:
      mark_a_few(fill, spec.span(), NAN, NAN);
      break;
    case Pattern::Infinite:
      mark_a_few(fill, spec.span(), INFINITY, -INFINITY);
      break;
    case Pattern::Masked:
      fill.filler = -INFINITY;
      fill.filler_share = 96;
      if (spec.shape.size() > 1 && spec.shape.back() < spec.numel()) fill.filler_run = spec.shape.back();
      break;
    case Pattern::Subnormal:
      fill.scale = smallest_normal(spec.dtype) / 4;
      break;
    case Pattern::Constants:
      fill.ulp = epsilon_of(spec.dtype);
      choose_from(fill, rule.constants.empty() ? std::vector{1.0} : rule.constants, 128,
                  [&](double value) { return std::fabs(value) < largest_finite(spec.dtype) / 2; });
      break;
    case Pattern::Halves:
      fill.bits = 5;
      fill.scattered = true;
      choose_from(fill, rule.constants, 32,
                  [](double value) { return std::fabs(value) <= 256 && has_few_bits(value); });
      break;
    case Pattern::Wide:
      fill.scale *= 4;
      break;
  }
}

}  // namespace

std::string_view name_of(Pattern pattern) {
  constexpr std::array<std::string_view, static_cast<size_t>(kLastPattern) + 1> kNames = {
      "signed",      "positive",  "negative",      "large",     "tiny",         "offset",  "sparse",    "tied",
      "nan",         "infinite",  "masked",        "subnormal", "rising",       "falling", "clustered", "impulse",
      "left-masked", "rectified", "near-constant", "dyadic",    "power-of-two", "short",   "wide"};
  return kNames.at(static_cast<size_t>(pattern));
}

bool has_few_bits(double value) { return round_to(DType::BF16, value) == value; }

void random_fill(Device& device, void* data, const TensorSpec& spec, const InputRule& rule, Pattern pattern,
                 uint64_t seed, LineAxes axes) {
  if (spec.span() == 0) return;
  if (rule.range && !(rule.range->low <= rule.range->high)) {
    fail("the range [{}, {}] of the input {} is empty", rule.range->low, rule.range->high, spec.name);
  }
  if (!device.sweeps_reach(data)) {
    const Memory reached = device.allocate(spec.bytes());
    random_fill(device, reached.get(), spec, rule, pattern, seed, axes);
    return device.copy(data, reached.get(), spec.bytes());
  }
  if ((rule.ascending || rule.distinct > 0) && spec.strides != contiguous_strides(spec.shape))
    return fill_in_order(device, data, spec, rule, pattern, seed);
  Fill fill{.array = array_of(data, spec.dtype), .seed = derive_seed(seed, 0), .scale = rule.scale};
  if (!is_float(spec.dtype) || !rule.range) choose_lines(fill, spec, pattern, axes);
  if (pattern == Pattern::Powers || pattern == Pattern::Short) fill.bits = pattern == Pattern::Powers ? 1 : 8;
  if (!is_float(spec.dtype)) {
    choose_integers(fill, spec.dtype, rule);
    if (rule.ascending && rule.range) return fill_ascending(device, data, spec, fill);
    if (pattern != Pattern::Rectified) choose_sentinels(fill, rule);
    if (pattern == Pattern::Constants) choose_integer_constants(fill, rule);
  } else if (rule.range && rule.ascending) {
    choose_lines(fill, spec, Pattern::Rising, {});
    fill.scale = (rule.range->high - rule.range->low) / 256;
    fill.offset = rule.range->low + 64 * fill.scale;
    if (pattern == Pattern::Halves) fill.bits = 3;
  } else if (rule.range) {
    fill.draw = Fill::Draw::Even;
    fill.offset = rule.range->low;
    fill.scale = rule.range->high - rule.range->low;
  } else {
    choose_floats(fill, spec, rule, pattern);
  }
  sweep(device, fill_code(), fill, spec.span());
}

void prepare_random_fill(Device& device) { prepare_sweep(device, fill_code()); }

uint64_t derive_seed(uint64_t seed, uint64_t stream) {
  return sweeps::random_bits(sweeps::random_bits(seed, 0), stream);
}

uint64_t fresh_seed() {
  // 48 bits, which every JSON reader holds exactly.
  std::random_device source;
  return (uint64_t{source()} << 32 | source()) >> 16;
}

}  // namespace warpsmith
