#include "compiler/strategy/gemm/tma_operand.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/schedule/validate.h"
#include "compiler/strategy/accesses.h"
#include "compiler/strategy/gemm/gemm.h"
#include "ir/bounds.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kMostPackedBytes = int64_t{8} << 30;

/// An operand on axes of its own. Where it depends on two of the region's axes only through one sum of them, as a
/// convolution's input does on the position and the tap, that sum is one axis: a window.
struct OwnAxes {
  Axes axes;
  Bindings coordinates;  // of each of those, in the region's axes
  Bindings inverse;      // values for the region's axes that reach each point
};

std::vector<TermId> tile_lookups(const Region& region, TermId term, const Reading& reading) {
  return reading.may_look_up ? steady_lookups(region, term, reading.free + reading.depth) : std::vector<TermId>();
}

std::vector<Index> indices_of(const Region& region, TermId term) {
  std::vector<Index> indices;
  for (const TermId id : region.terms.needed_by({term}))
    indices.insert(indices.end(), {region.terms[id].index, region.terms[id].guard});
  return indices;
}

/// The sum of the two axes, if their steps interleave in some offset and nothing depends on them in another way.
bool add_window(OwnAxes& own, const std::vector<Index>& indices, const Axis& position, const Axis& tap,
                const TensorUnits::Tma& tma) {
  for (const Index& offset : indices) {
    const int64_t a = offset.factor_of(position.name);
    const int64_t b = offset.factor_of(tap.name);
    if (a <= 0 || b == 0 || tap.sized || std::abs(b) * tap.extent <= a || a * position.extent <= std::abs(b)) continue;
    const int64_t stride = a / std::gcd(a, b);
    const int64_t dilation = b / std::gcd(a, b);
    if (stride > tma.longest_step || (stride != 1 && std::abs(dilation) != 1)) continue;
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
    *std::ranges::find(own.axes, position) = window;
    std::erase(own.axes, tap);
    own.coordinates.insert(forward.begin(), forward.end());
    own.inverse.insert(inverse.begin(), inverse.end());
    return true;
  }
  return false;
}

/// A depth that was cut into chunks, of which the last is short, is one axis again. No stage may straddle two chunks.
void join_chunks(OwnAxes& own, const Term& load, const Reading& reading, int64_t stage_bytes) {
  const Axis& within = reading.along;
  if (!load.guard.uses(within.name) || within.sized || within.extent * size_of(load.dtype) % stage_bytes != 0) return;
  for (Axis& chunk : own.axes) {
    if (!load.guard.uses(chunk.name) || find_axis(reading.free + reading.depth, chunk.name) != nullptr) continue;
    const Axis whole = Axis::of(chunk.name + "+" + within.name, chunk.length() * within.extent);
    const Bindings inverse = {{chunk.name, 0}, {within.name, whole.index()}};
    const Bindings forward = {{whole.name, position_in({chunk, within})}};
    const auto holds = [&](const Index& index) { return index.substitute(inverse).substitute(forward) == index; };
    if (!holds(load.index) || !holds(load.guard)) continue;
    chunk = whole;
    std::erase(own.axes, within);
    own.coordinates.insert(forward.begin(), forward.end());
    own.inverse.insert(inverse.begin(), inverse.end());
    return;
  }
}

OwnAxes find_windows(const Region& region, TermId id, const Axes& free, const Axes& depth, const TensorUnits::Tma& tma,
                     const std::vector<TermId>& lookups = {}) {
  Axes all = region.rows + region.columns;
  for (const Axis& axis : depth) {
    if (find_axis(all, axis.name) == nullptr) all.push_back(axis);
  }
  OwnAxes own{axes_used_beside(region, id, axes_used(region, id, all), lookups)};
  for (const Axis& axis : own.axes) own.coordinates[axis.name] = axis.index();
  for (const TermId lookup : lookups) {
    const Axis axis = Axis::of(fmt::format("lookup{}", lookup), region.terms[lookup].bound);
    own.axes.insert(own.axes.begin(), axis);
    own.coordinates[axis.name] = region.terms.variable(lookup);
    own.inverse[region.terms.variable(lookup).as_atom()->name] = axis.index();
  }
  const std::vector<Index> indices = indices_of(region, id);
  for (const Axis& position : free) {
    for (const Axis& tap : depth) {
      if (!own.inverse.contains(tap.name) && add_window(own, indices, position, tap, tma)) break;
    }
  }
  return own;
}

/// Rounds an f32 to the 10 fraction bits of TF32. Where that would not be finite, it cuts the bits off instead.
TermId to_tf32(Terms& terms, TermId value, TermId& is_finite) {
  const auto bits = [&](int64_t number) { return terms.constant(DType::I32, {0, number}); };
  const auto finite = [&](TermId x) {
    return terms.apply(Op::Less, {terms.apply(Op::Abs, {x}), terms.constant(DType::F32, {INFINITY})});
  };
  const auto cut = [&](TermId word) {
    return terms.apply(Op::Bitcast, {terms.apply(Op::And, {word, bits(kTf32Bits)})}, DType::F32);
  };
  const TermId word = terms.apply(Op::Bitcast, {value}, DType::I32);
  const TermId nearest = cut(terms.apply(Op::Add, {word, bits(kTf32Half)}));
  is_finite = finite(value);
  const TermId safe = terms.apply(Op::Where, {finite(nearest), nearest, cut(word)});
  return terms.apply(Op::Where, {is_finite, safe, terms.apply(Op::Add, {value, value})});  // the sum quiets a NaN
}

/// A high and a low part. The GEMM leaves out low x low, so an infinity goes in the low part, beside a high part of
/// 1 with its sign: it then meets only the other operand's high part, which has that operand's sign.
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

TmaOperand TmaOperand::at(const Bindings& values) const {
  TmaOperand operand = *this;
  for (Dimension& each : operand.dimensions) each.coordinate = each.coordinate.substitute(values);
  return operand;
}

std::optional<TmaOperand> TmaOperand::with_sliding_depth(const Axis& along, int64_t depth,
                                                         const TensorUnits::Tma& tma) const {
  TmaOperand operand = *this;
  const auto lines = std::ranges::find(operand.dimensions, along.index(), &Dimension::coordinate);
  if (lines == operand.dimensions.end() || dense_along(along) || lines->size != along.length() ||
      !never_negative(along.length() - 2 * depth) || std::ssize(dimensions) >= tma.dimensions)
    return std::nullopt;
  const Dimension starts = {Index::axis(kWindow, along.length() - depth + 1), along.length() - depth + 1,
                            lines->stride};
  lines->size = depth;
  operand.dimensions.push_back(starts);
  return operand;
}

bool TmaOperand::arrange(const TensorUnits::Tma& tma) {
  std::ranges::sort(dimensions, {}, [](const Dimension& each) { return usual(each.stride); });
  const int64_t unit = tma.global_alignment / size_of(dtype);
  const auto legal = [&](const Dimension& each) {
    const bool steps = &each == dimensions.data() ? each.stride.is(1) : divisible(each.stride, unit);
    return steps && never_negative(each.size - 1) && usual(each.stride) > 0;
  };
  return std::ssize(dimensions) <= tma.dimensions && std::ranges::all_of(dimensions, legal) && offset % unit == 0;
}

bool slides(const Region& region, TermId term, const Axes& free, const Axis& axis, const Target& target) {
  return find_axis(find_windows(region, term, free, {axis}, target.tensor_units().tma).axes, axis.name) == nullptr;
}

std::optional<TmaOperand> TmaOperands::in_place(TermId term, const Reading& reading) const {
  const TermId id = before_widening(region_.terms, term);
  const Term& load = region_.terms[id];
  const std::vector<TermId> lookups = tile_lookups(region_, id, reading);
  const auto is_known = [&](TermId source) { return std::ranges::count(lookups, source) > 0; };
  if (load.kind != Term::Kind::Load || !std::ranges::all_of(region_.terms.sources(id), is_known) ||
      load.dtype != reading.type)
    return std::nullopt;
  OwnAxes own = find_windows(region_, id, reading.free, reading.depth, tma_, lookups);
  if (find_axis(own.axes, reading.along.name) != nullptr) join_chunks(own, load, reading, tma_.widest_swizzle);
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

  TmaOperand operand{load.tensor, load.dtype};
  Index start = strides->back();
  for (size_t d = 0; d < own.axes.size(); ++d) {
    operand.dimensions.push_back(
        {own.coordinates.at(own.axes[d].name) - firsts[d], ends[d] - firsts[d], (*strides)[d]});
    start = start + (*strides)[d] * firsts[d];
  }
  operand.offset = start.constant();
  if (!start.is_constant() || !operand.arrange(tma_) || region_.tensors[load.tensor].alignment < tma_.global_alignment)
    return std::nullopt;
  const Index& dense = operand.dimensions[0].coordinate;
  const bool readable = (!reading.must_transpose && dense.factor_of(reading.along.name) == 1 &&
                         divisible(dense - reading.along.index(), reading.along.extent)) ||
                        (reading.may_transpose && dense == reading.free.back().index());
  return readable ? std::optional(operand) : std::nullopt;
}

std::optional<TmaOperand> TmaOperands::gathered(TermId term, const Reading& reading) const {
  const TermId id = before_widening(region_.terms, term);
  const Term& load = region_.terms[id];
  if (load.kind != Term::Kind::Load || load.dtype != reading.type || load.dtype == DType::F32) return std::nullopt;
  const std::vector<TermId> lookups = region_.terms.sources(id);
  const auto moves = [&](TermId lookup) { return !axes_used(region_, lookup, reading.depth).empty(); };
  const int width = context_.target.memories().vector_bytes / size_of(load.dtype);
  if (lookups.empty() || std::ranges::any_of(lookups, moves) || !divisible(reading.along.length(), width))
    return std::nullopt;
  const schedule::Array array{.dtype = load.dtype, .alignment = region_.tensors[load.tensor].alignment};
  if (!schedule::vector_obstacle(array, load.index, load.guard, reading.along, width, context_.target).empty())
    return std::nullopt;
  return TmaOperand{load.tensor, load.dtype, 0, {{reading.along.index(), reading.along.length(), 1}}, id};
}

std::vector<TmaOperand> TmaOperands::packed(TermId term, const Reading& reading, bool rounded) {
  OwnAxes own = find_windows(region_, term, reading.free, reading.depth, tma_, tile_lookups(region_, term, reading));
  if (find_axis(own.axes, reading.along.name) == nullptr) return {};
  Axis along = reading.along;
  Index exists = 1;
  if (reading.evens_first) {
    along = *std::ranges::find(own.axes, along) = Axis::of(along.name, ceil_div(along.length(), 8) * 8);
    const Index source = along.index() / 8 * 8 + along.index() % 4 * 2 + along.index() / 4 % 2;
    exists = less(source, reading.along.length());
    own.inverse[along.name] = min(source, reading.along.length() - 1);
  }
  // One axis is dense, the tile's other axes follow, and the axes that no tile runs along share one dimension.
  TmaOperand operand{-1, reading.type};
  Index offset;
  Index stride = 1;
  const auto add_dimension = [&](const Axes& axes) {
    if (axes.empty()) return;
    operand.dimensions.push_back({position_in(axes).substitute(own.coordinates), length_of(axes), stride});
    offset = offset + position_in(axes) * stride;
    // A long row starts on a line, since one that straddles lines costs TMA more requests.
    const int line = context_.target.memories().line_bytes;
    const int64_t unit =
        (volume(axes) * size_of(reading.type) > 2 * line ? line : tma_.global_alignment) / size_of(reading.type);
    stride = stride * (stride.is(1) ? ceil_div(length_of(axes), unit) * unit : length_of(axes));
  };
  const Axis dense = reading.must_transpose ? reading.free.back() : along;
  if (find_axis(own.axes, dense.name) == nullptr) return {};
  add_dimension({dense});
  Axes untiled;
  for (size_t n = own.axes.size(); n-- > 0;) {
    if (!is_tiled(own.coordinates.at(own.axes[n].name), reading)) {
      untiled.insert(untiled.begin(), own.axes[n]);
    } else if (own.axes[n] != dense) {
      add_dimension({own.axes[n]});
    }
  }
  add_dimension(untiled);
  if (std::ssize(operand.dimensions) > tma_.dimensions || usual(stride) > kMostPackedBytes / size_of(reading.type))
    return {};

  Region pack{own.axes};
  TermId value = TermCopier(region_.terms, pack.terms, own.inverse)(term);
  value = pack.terms.apply(Op::Cast, {value}, reading.type);
  std::vector<TermId> parts = {pack.terms.apply(
      Op::Where, {pack.terms.iota(DType::Bool, exists), value, pack.terms.constant(reading.type, {})})};
  if (reading.type == DType::F32)
    parts = rounded ? std::vector{to_tf32(pack.terms, parts[0], value)}
                    : split_for_tf32(pack.terms, parts[0], reading.low_scale);
  std::vector<SizedTensor>& tensors = with_scratch.tensors;
  std::vector<TmaOperand> operands;
  for (const TermId part : parts) {
    operand.tensor = static_cast<int>(tensors.size());
    tensors.push_back(packing_.scratch.emplace_back("packed", reading.type, stride));
    pack.stores.push_back({operand.tensor, offset, part});
    operands.push_back(operand);
  }
  pack.tensors = tensors;
  packing_.steps.push_back(best_step(pack, context_.approximating(is_half(reading.type))));
  return operands;
}

std::optional<TmaOperand> TmaOperands::either(TermId term, const Reading& reading) {
  if (std::optional<TmaOperand> operand = in_place(term, reading)) return operand;
  const std::vector<TmaOperand> parts = packed(term, reading, true);
  return parts.empty() ? std::nullopt : std::optional(parts[0]);
}

Plan TmaOperands::ahead_of(Plan main) const {
  main.steps.insert(main.steps.begin(), packing_.steps.begin(), packing_.steps.end());
  main.scratch.insert(main.scratch.begin(), packing_.scratch.begin(), packing_.scratch.end());
  if (!packing_.steps.empty())
    main.parameters.add("packed", std::ssize(packing_.steps), "; {0} operand{s} packed first");
  return main;
}

}  // namespace warpsmith::strategy
