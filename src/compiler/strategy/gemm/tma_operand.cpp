#include "compiler/strategy/gemm/tma_operand.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/gemm/gemm.h"
#include "ir/bounds.h"

namespace warpsmith::strategy {
namespace {

constexpr size_t kMostDimensions = 5;
constexpr int64_t kLongestStep = 8;
constexpr int64_t kMostPackedBytes = int64_t{8} << 30;

/// A factor on axes of its own. Where it depends on two of the region's axes only through one sum of them, as a
/// convolution's input does on the position and the tap, that sum is one axis: a window.
struct Factor {
  Axes axes;
  Bindings coordinates;  // of each of those, in the region's axes
  Bindings inverse;      // values for the region's axes that reach each point
};

std::vector<Index> indices_of(const Region& region, TermId factor) {
  std::vector<Index> indices;
  for (const TermId id : region.terms.needed_by({factor}))
    indices.insert(indices.end(), {region.terms[id].index, region.terms[id].guard});
  return indices;
}

/// The sum of the two axes, if their steps interleave in some offset and nothing depends on them in another way.
bool add_window(Factor& factor, const std::vector<Index>& indices, const Axis& position, const Axis& tap) {
  for (const Index& offset : indices) {
    const int64_t a = offset.factor_of(position.name);
    const int64_t b = offset.factor_of(tap.name);
    if (a <= 0 || b == 0 || tap.sized || std::abs(b) * tap.extent <= a || a * position.extent <= std::abs(b)) continue;
    const int64_t stride = a / std::gcd(a, b);
    const int64_t dilation = b / std::gcd(a, b);
    if (stride > kLongestStep || (stride != 1 && std::abs(dilation) != 1)) continue;
    const Index sum = position.index() * stride + tap.index() * dilation;
    const Range range = sum.range();
    const Axis window = Axis::of(position.name + "+" + tap.name,
                                 (position.length() - 1) * stride + (tap.extent - 1) * std::abs(dilation) + 1);
    const Index value = window.index() + range.low;
    const Bindings inverse = {{position.name, stride == 1 ? value : 0}, {tap.name, stride == 1 ? 0 : value * dilation}};
    const Bindings forward = {{window.name, sum - range.low}};
    if (!std::ranges::all_of(
            indices, [&](const Index& index) { return index.substitute(inverse).substitute(forward) == index; }))
      continue;
    *std::ranges::find(factor.axes, position) = window;
    std::erase(factor.axes, tap);
    factor.coordinates.insert(forward.begin(), forward.end());
    factor.inverse.insert(inverse.begin(), inverse.end());
    return true;
  }
  return false;
}

/// A depth that was cut into chunks, of which the last is short, is one axis again. No stage may straddle two chunks.
void join_chunks(Factor& factor, const Term& load, const Reading& reading) {
  const Axis& within = reading.along;
  if (!load.guard.uses(within.name) || within.sized || within.extent * size_of(load.dtype) % 128 != 0) return;
  for (Axis& chunk : factor.axes) {
    if (!load.guard.uses(chunk.name) || find_axis(reading.free + reading.depth, chunk.name) != nullptr) continue;
    const Axis whole = Axis::of(chunk.name + "+" + within.name, chunk.length() * within.extent);
    const Bindings inverse = {{chunk.name, 0}, {within.name, whole.index()}};
    const Bindings forward = {{whole.name, position_in({chunk, within})}};
    const auto holds = [&](const Index& index) { return index.substitute(inverse).substitute(forward) == index; };
    if (!holds(load.index) || !holds(load.guard)) continue;
    chunk = whole;
    std::erase(factor.axes, within);
    factor.coordinates.insert(forward.begin(), forward.end());
    factor.inverse.insert(inverse.begin(), inverse.end());
    return;
  }
}

Factor find_windows(const Region& region, TermId id, const Axes& free, const Axes& depth) {
  Axes all = region.rows + region.columns;
  for (const Axis& axis : depth) {
    if (find_axis(all, axis.name) == nullptr) all.push_back(axis);
  }
  Factor factor{axes_used(region, id, all)};
  for (const Axis& axis : factor.axes) factor.coordinates[axis.name] = axis.index();
  const std::vector<Index> indices = indices_of(region, id);
  for (const Axis& position : free) {
    for (const Axis& tap : depth) {
      if (!factor.inverse.contains(tap.name) && add_window(factor, indices, position, tap)) break;
    }
  }
  return factor;
}

/// Rounds an f32 to the 10 fraction bits of TF32. Where that would not be finite, it cuts the bits off instead.
TermId to_tf32(Terms& terms, TermId value, TermId& is_finite) {
  const auto bits = [&](int64_t number) { return terms.constant(DType::I32, {0, number}); };
  const auto finite = [&](TermId x) {
    return terms.apply(Op::Less, {terms.apply(Op::Abs, {x}), terms.constant(DType::F32, {INFINITY})});
  };
  const auto cut = [&](TermId word) {
    return terms.apply(Op::Bitcast, {terms.apply(Op::And, {word, bits(-0x2000)})}, DType::F32);
  };
  const TermId word = terms.apply(Op::Bitcast, {value}, DType::I32);
  const TermId nearest = cut(terms.apply(Op::Add, {word, bits(0x1000)}));
  is_finite = finite(value);
  const TermId safe = terms.apply(Op::Where, {finite(nearest), nearest, cut(word)});
  return terms.apply(Op::Where, {is_finite, safe, terms.apply(Op::Add, {value, value})});  // the sum quiets a NaN
}

/// A high and a low part. The product leaves out low x low, so an infinity goes in the low part, beside a high part of
/// 1 with its sign: it then meets only the other factor's high part, which has that factor's sign.
std::vector<TermId> split_for_tf32(Terms& terms, TermId value, double low_scale) {
  TermId is_finite = -1;
  TermId unused = -1;
  const TermId high = to_tf32(terms, value, is_finite);
  const TermId rest =
      terms.apply(Op::Mul, {terms.apply(Op::Sub, {value, high}), terms.constant(DType::F32, {low_scale})});
  const TermId low = to_tf32(terms, rest, unused);
  const TermId sign = terms.apply(Op::CopySign, {terms.constant(DType::F32, {1}), value});
  return {terms.apply(Op::Where, {is_finite, high, sign}), terms.apply(Op::Where, {is_finite, low, high})};
}

bool is_tiled(const Index& coordinate, const Reading& reading) {
  return uses_any(coordinate, reading.free) || coordinate.uses(reading.along.name);
}

}  // namespace

Operand Operand::at(const Bindings& values) const {
  Operand operand = *this;
  for (Dimension& each : operand.dimensions) each.coordinate = each.coordinate.substitute(values);
  return operand;
}

bool Operand::arrange() {
  std::ranges::sort(dimensions, {}, [](const Dimension& each) { return usual(each.stride); });
  const int64_t unit = 16 / size_of(dtype);
  const auto legal = [&](const Dimension& each) {
    const bool steps = &each == dimensions.data() ? each.stride.is(1) : divisible(each.stride, unit);
    return steps && never_negative(each.size - 1) && usual(each.stride) > 0;
  };
  return dimensions.size() <= kMostDimensions && std::ranges::all_of(dimensions, legal) && offset % unit == 0;
}

bool slides(const Region& region, TermId factor, const Axes& free, const Axis& axis) {
  return find_axis(find_windows(region, factor, free, {axis}).axes, axis.name) == nullptr;
}

std::optional<Operand> Operands::in_place(TermId factor, const Reading& reading) const {
  const TermId id = before_widening(region_.terms, factor);
  const Term& load = region_.terms[id];
  if (load.kind != Term::Kind::Load || load.dtype != reading.type || !region_.terms.sources(id).empty())
    return std::nullopt;
  Factor own = find_windows(region_, id, reading.free, reading.depth);
  if (find_axis(own.axes, reading.along.name) != nullptr) join_chunks(own, load, reading);
  const std::optional<Shape> strides = strides_of(load.index.substitute(own.inverse), own.axes);
  if (!strides) return std::nullopt;

  std::vector<int64_t> firsts(own.axes.size());
  Shape ends;
  for (const Axis& axis : own.axes) ends.push_back(axis.length());
  for (const Index& condition : conjuncts(load.guard.substitute(own.inverse))) {
    const Atom* atom = condition.as_atom();
    if (atom == nullptr || atom->kind != Atom::Kind::Negative) return std::nullopt;
    const Index& side = atom->operands[0];
    const auto axis = std::ranges::find_if(own.axes, [&](const Axis& each) { return side.uses(each.name); });
    const std::optional<Shape> line = axis == own.axes.end() ? std::nullopt : strides_of(side, {*axis});
    const size_t d = axis - own.axes.begin();
    if (line && line->front().is(1)) {
      ends[d] = min(ends[d], -line->back());
    } else if (line && line->front().is(-1) && line->back().is_constant()) {
      firsts[d] = std::max(firsts[d], line->back().constant() + 1);
    } else {
      return std::nullopt;
    }
  }

  Operand operand{load.tensor, load.dtype};
  Index start = strides->back();
  for (size_t d = 0; d < own.axes.size(); ++d) {
    operand.dimensions.push_back(
        {own.coordinates.at(own.axes[d].name) - firsts[d], ends[d] - firsts[d], (*strides)[d]});
    start = start + (*strides)[d] * firsts[d];
  }
  operand.offset = start.constant();
  if (!start.is_constant() || !operand.arrange() || tensors[load.tensor].alignment < 16) return std::nullopt;
  const Index& dense = operand.dimensions[0].coordinate;
  const bool readable =
      (dense.factor_of(reading.along.name) == 1 && divisible(dense - reading.along.index(), reading.along.extent)) ||
      (reading.may_transpose && dense == reading.free.back().index());
  return readable ? std::optional(operand) : std::nullopt;
}

std::vector<Operand> Operands::packed(TermId factor, const Reading& reading, bool rounded) {
  Factor own = find_windows(region_, factor, reading.free, reading.depth);
  if (find_axis(own.axes, reading.along.name) == nullptr) return {};
  Axis along = reading.along;
  Index exists = 1;
  if (reading.evens_first) {
    along = *std::ranges::find(own.axes, along) = Axis::of(along.name, ceil_div(along.length(), 8) * 8);
    const Index source = along.index() / 8 * 8 + along.index() % 4 * 2 + along.index() / 4 % 2;
    exists = less(source, reading.along.length());
    own.inverse[along.name] = min(source, reading.along.length() - 1);
  }
  // The depth is dense, the tile's other axes follow, and the axes that no tile runs along share one dimension.
  Operand operand{-1, reading.type};
  Index offset;
  Index stride = 1;
  const auto add_dimension = [&](const Axes& axes) {
    if (axes.empty()) return;
    operand.dimensions.push_back({position_in(axes).substitute(own.coordinates), length_of(axes), stride});
    offset = offset + position_in(axes) * stride;
    const int64_t unit = (volume(axes) * size_of(reading.type) > 256 ? 128 : 16) / size_of(reading.type);
    stride = stride * (stride.is(1) ? ceil_div(length_of(axes), unit) * unit : length_of(axes));
  };
  add_dimension({along});
  Axes untiled;
  for (size_t n = own.axes.size(); n-- > 0;) {
    if (!is_tiled(own.coordinates.at(own.axes[n].name), reading)) {
      untiled.insert(untiled.begin(), own.axes[n]);
    } else if (own.axes[n] != along) {
      add_dimension({own.axes[n]});
    }
  }
  add_dimension(untiled);
  if (operand.dimensions.size() > kMostDimensions || usual(stride) > kMostPackedBytes / size_of(reading.type))
    return {};

  Region pack{own.axes};
  TermId value = TermCopier(region_.terms, pack.terms, own.inverse)(factor);
  value = pack.terms.apply(Op::Cast, {value}, reading.type);
  std::vector<TermId> parts = {pack.terms.apply(
      Op::Where, {pack.terms.iota(DType::Bool, exists), value, pack.terms.constant(reading.type, {})})};
  if (reading.type == DType::F32)
    parts = rounded ? std::vector{to_tf32(pack.terms, parts[0], value)}
                    : split_for_tf32(pack.terms, parts[0], reading.low_scale);
  std::vector<Operand> operands;
  for (const TermId part : parts) {
    operand.tensor = static_cast<int>(tensors.size());
    tensors.push_back(packing_.scratch.emplace_back("packed", reading.type, stride));
    pack.stores.push_back({operand.tensor, offset, part});
    operands.push_back(operand);
  }
  pack.tensors = tensors;
  packing_.steps.push_back(single_launch_plans(pack, {context_.target, is_half(reading.type)})[0].steps[0]);
  return operands;
}

std::optional<Operand> Operands::either(TermId factor, const Reading& reading) {
  if (std::optional<Operand> operand = in_place(factor, reading)) return operand;
  const std::vector<Operand> parts = packed(factor, reading, true);
  return parts.empty() ? std::nullopt : std::optional(parts[0]);
}

Plan Operands::ahead_of(Plan main) const {
  main.steps.insert(main.steps.begin(), packing_.steps.begin(), packing_.steps.end());
  main.scratch.insert(main.scratch.begin(), packing_.scratch.begin(), packing_.scratch.end());
  if (!packing_.steps.empty())
    main.parameters.add("packed", std::ssize(packing_.steps), "; {0} operand{s} packed first");
  return main;
}

Region with_tensors(Region region, const std::vector<SizedTensor>& tensors) {
  region.tensors = tensors;
  return region;
}

}  // namespace warpsmith::strategy
