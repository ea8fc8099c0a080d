#include "verify/judge/sample.h"

#include <algorithm>
#include <cmath>

#include "verify/judge/comparison.h"
#include "verify/judge/trial.h"

namespace warpsmith {
namespace {

/// Odd, so that an index that wraps at a power of two lands on another row.
constexpr int64_t kRepeatedRows = 7;
constexpr size_t kMostInputsCut = 4;

using Values = std::vector<std::vector<double>>;

/// Integers are kept as their bits.
Values exact_values(const Arena& arena, const Reference& reference) {
  Values values;
  for (const TensorSpec& spec : arena.signature().outputs) values.emplace_back(spec.numel());
  each_piece(arena, reference, arena.inputs(), {}, [&](const Expected& piece) {
    arena.device().download(&values[piece.output][piece.first], piece.exact, 8 * piece.count);
  });
  return values;
}

double number_in(const TensorSpec& spec, const std::vector<double>& values, int64_t at) {
  return is_float(spec.dtype) ? values[at] : static_cast<double>(read_integer(DType::I64, values.data(), at));
}

double distance(double got, double exact) {
  if (got == exact || (std::isnan(got) && std::isnan(exact))) return 0;
  return std::isfinite(got - exact) ? std::fabs(got - exact) : INFINITY;
}

Shapes with_rows(Shapes shapes, const std::vector<size_t>& cut, int64_t rows) {
  for (const size_t input : cut) shapes[input][0] = rows;
  return shapes;
}

bool has_the_rows_of(const Instance& part, const Instance& whole, int64_t rows) {
  return std::ranges::equal(part.signature.outputs, whole.signature.outputs,
                            [&](const TensorSpec& some, TensorSpec all) {
                              all.shape[0] = rows;
                              return some.shape == all.shape;
                            });
}

/// Whether the outputs repeat when the rows do, tried on two more rows.
bool outputs_repeat(Device& device, const Instance& few, const Instance& more, const Shapes& shapes) {
  const Arena first(device, few.signature);
  const Arena second(device, more.signature);
  fill_inputs(first, {.shapes = shapes});
  for (size_t i = 0; i < shapes.size(); ++i) {
    const int64_t period = few.signature.inputs[i].bytes();
    const int64_t bytes = more.signature.inputs[i].bytes();
    for (int64_t at = 0; at < bytes; at += period)
      device.copy(static_cast<char*>(second.writable_inputs()[i]) + at, first.inputs()[i],
                  std::min(period, bytes - at));
  }
  const Values once = exact_values(first, few.reference(few.signature.inputs));
  const Values again = exact_values(second, more.reference(more.signature.inputs));
  for (size_t o = 0; o < once.size(); ++o) {
    const TensorSpec& spec = few.signature.outputs[o];
    for (int64_t n = 0; n < std::ssize(again[o]); ++n) {
      const double expected = number_in(spec, once[o], n % spec.numel());
      if (distance(number_in(spec, again[o], n), expected) > 1e-12 + 1e-9 * std::fabs(expected)) return false;
    }
  }
  return true;
}

}  // namespace

std::optional<Shapes> repeatable_rows(Device& device, ShapeSpace& space, const Shapes& whole, double budget) {
  const std::optional<Instance>& all = space.instance(whole);
  if (!all || !all->signature.updated.empty()) return std::nullopt;
  const Signature& signature = all->signature;
  const int64_t rows = signature.outputs[0].shape.empty() ? 0 : signature.outputs[0].shape[0];
  const auto has_rows = [&](const TensorSpec& spec) {
    return spec.numel() > 0 && !spec.shape.empty() && spec.shape[0] == rows;
  };
  if (!std::ranges::all_of(signature.outputs, has_rows)) return std::nullopt;
  if (rows <= kRepeatedRows + 2) return space.cost_of(*all, true) <= budget ? std::optional(whole) : std::nullopt;

  std::vector<size_t> alike;
  for (size_t i = 0; i < whole.size() && alike.size() < kMostInputsCut; ++i) {
    const InputRule& rule = signature.rules[i];
    if (!rule.weight && rule.data == nullptr && !rule.ascending && rule.distinct == 0 && has_rows(signature.inputs[i]))
      alike.push_back(i);
  }
  for (unsigned subset = (1U << alike.size()) - 1; subset > 0; --subset) {
    std::vector<size_t> cut;
    for (size_t n = 0; n < alike.size(); ++n) {
      if ((subset >> n & 1) != 0) cut.push_back(alike[n]);
    }
    const Shapes shapes = with_rows(whole, cut, kRepeatedRows);
    const std::optional<Instance>& few = space.instance(shapes);
    if (!few || !has_the_rows_of(*few, *all, kRepeatedRows) || space.cost_of(*few, true) > budget) continue;
    const std::optional<Instance>& more = space.instance(with_rows(whole, cut, kRepeatedRows + 2));
    try {
      if (more && has_the_rows_of(*more, *all, kRepeatedRows + 2) && outputs_repeat(device, *few, *more, shapes))
        return shapes;
    } catch (const BrokenReference&) {
      return std::nullopt;
    }
  }
  return space.cost_of(*all, true) <= budget ? std::optional(whole) : std::nullopt;
}

std::string merge_sample(const Arena& rows, const Reference& reference, const CallReport::Sample& sample) {
  const Values exact = exact_values(rows, reference);
  std::string gap;
  for (size_t o = 0; o < exact.size(); ++o) {
    const TensorSpec& spec = rows.signature().outputs[o];
    const int64_t last = rows.signature().whole->outputs[o].numel() - 1;
    const int width = size_of(spec.dtype);
    std::vector<char> merged(spec.bytes());
    for (int64_t n = 0; n < spec.numel(); ++n) {
      is_float(spec.dtype) ? write_real(spec.dtype, merged.data(), n, exact[o][n])
                           : write_integer(spec.dtype, merged.data(), n, read_integer(DType::I64, exact[o].data(), n));
    }
    bool has_first = false;
    bool has_last = false;
    for (const auto& [output, first, bytes] : sample.runs) {
      for (int64_t n = 0; output == static_cast<int>(o) && first >= 0 && first <= last && n < std::ssize(bytes) / width;
           ++n) {
        const char* element = &bytes[n * width];
        const bool poisoned = std::count(element, element + width, CallReport::Sample::kPoison) == width;
        if (poisoned && sample.blocks_run < sample.blocks) continue;
        has_first = has_first || first + n == 0;
        has_last = has_last || first + n == last;
        const int64_t place = (first + n) % spec.numel();
        const double wanted = number_in(spec, exact[o], place);
        if (distance(read_real(spec.dtype, element, 0), wanted) >
            distance(read_real(spec.dtype, merged.data(), place), wanted))
          std::copy_n(element, width, &merged[place * width]);
      }
    }
    rows.device().upload(rows.outputs()[o], merged.data(), spec.bytes());
    if (!has_first || !has_last)
      gap =
          fmt::format("none of the sampled blocks wrote the {} element of {}", has_first ? "last" : "first", spec.name);
  }
  return gap;
}

}  // namespace warpsmith
