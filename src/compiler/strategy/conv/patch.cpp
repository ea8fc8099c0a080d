#include "compiler/strategy/conv/patch.h"

#include <algorithm>
#include <bit>

namespace warpsmith::strategy {
namespace {

constexpr int64_t kRoomForTaps = 32;  // of a box, beside its run
constexpr int64_t kLongestRun = 64;   // past which a tile is better made higher, for less of it to be halo
constexpr double kRunHalo = 4;
constexpr double kRunEnds = 32;  // what storing a part of a sector at each end costs, in elements

/// To the nearest TF32 number, once the tensor cores have cut the low bits off.
std::string rounded_for_tf32(Builder& b, const std::string& value) {
  const std::string up = b.on_bits(Op::Add, value, kTf32Half);
  return b.apply(Op::Where, {b.apply(Op::Less, {b.apply(Op::Abs, {value}), b.number(0x1.ffep127)}), up, value});
}

}  // namespace

Side Patch::cover(const PatchedInput& input, Axes rows, int64_t size, bool long_runs, const Target& target) {
  std::erase(rows, input.subpixel);
  const int64_t stride = input.operand.dimensions[0].coordinate.factor_of(rows.back().name);
  const int64_t room = target.tensor_units().tma.longest_box - kRoomForTaps;
  const auto fitting = static_cast<int64_t>(std::bit_floor(uint64_t(room / stride)));
  const int64_t longest = long_runs ? 2 * kLongestRun / input.subpixel.extent : kLongestRun;
  Side side = Side::cover(rows, size / input.subpixel.extent,
                          {.run = long_runs ? kRunEnds : kRunHalo, .longest_run = std::min(longest, fitting)});
  if (input.subpixel.extent > 1) side.axes.push_back(input.subpixel), side.box.push_back(input.subpixel.extent);
  return side;
}

Patch::Patch(PatchedInput input, Side rows, Builder& builder)
    : builder_(builder), input_(std::move(input)), rows_(std::move(rows)) {
  Axes spanned = input_.inner;
  for (size_t d = 0; d < rows_.axes.size(); ++d) spanned.push_back({rows_.axes[d].name, rows_.box[d]});
  const int64_t unit = tma_.global_alignment / size_of(input_.operand.dtype);
  for (const TmaOperand::Dimension& dimension : input_.operand.dimensions) {
    Index place;
    for (const Axis& axis : spanned) place = place + axis.index() * dimension.coordinate.factor_of(axis.name);
    int64_t first = place.range().low;
    if (box_.empty()) first -= ((dimension.coordinate + first).constant() % unit + unit) % unit;
    const int64_t extent = place.range().high - first + 1;
    // The next dimension is the channels, which the lanes of a quad then find in banks of their own.
    box_.push_back(box_.empty() ? round_up(extent + 8, 16) - 8 : extent);
    origins_.push_back(dimension.coordinate.substitute(point_at(input_.inner, 0)) + first);
    places_.push_back(place - first);
  }
}

bool Patch::is_possible() const {
  const Index start = origins_[0].substitute(rows_.at(Index::axis("(tile)", usual(rows_.tiles()) + 1), 0));
  return std::ranges::max(box_) <= tma_.longest_box &&
         divisible(start * size_of(input_.operand.dtype), tma_.global_alignment);
}

void Patch::declare(int stages) {
  const TmaOperand& operand = input_.operand;
  stages_ = stages;
  array_ = builder_.shared("patches", operand.dtype, stages * stage_bytes() / size_of(operand.dtype));
  builder_.kernel.arrays.back().alignment = tma_.shared_alignment;
  const std::string source = builder_.parameter(operand.tensor).name;
  schedule::TensorMap map{builder_.fresh(source + "_map"), source, operand.offset, {}, {}, box_,
                          Extents(box_.size(), 1)};
  for (const TmaOperand::Dimension& dimension : operand.dimensions) {
    map.sizes.push_back(dimension.size);
    map.strides.push_back(dimension.stride);
  }
  map_ = builder_.kernel.maps.emplace_back(map).name;
}

void Patch::load(const schedule::Slot& slot, const Index& tile, Bindings others) const {
  others.merge(rows_.at(tile, 0));
  schedule::Box box{map_};
  for (const Index& origin : origins_) box.coordinates.push_back(origin.substitute(others));
  builder_.add(schedule::TmaLoad{{array_.name, slot.number % stages_ * (array_.elements / stages_)}, box, slot});
}

schedule::Matrix Patch::operand(const Fragments& f, const Index& slot, const Index& first_row, int64_t first_depth,
                                const Axis& eights) const {
  const bool is_f32 = array_.dtype == DType::F32;
  const Index depth = first_depth + (is_f32 ? position_in({eights, f.pair, f.quad}) : f.column(eights));
  Bindings values = rows_.at(0, first_row + f.row(f.tile.index()));
  values[input_.along.name] = depth;
  Index offset;
  for (size_t d = box_.size(); d-- > 0;) offset = offset * box_[d] + places_[d];
  offset = offset.substitute(input_.at_depth).substitute(values) + slot % stages_ * (array_.elements / stages_);
  const Index counts = both(less(depth, input_.along.extent), input_.counts.substitute(values));
  std::string value = builder_.define("operand", schedule::Load{{}, {array_.name, offset}, {}, counts});
  if (is_f32) value = rounded_for_tf32(builder_, value);
  return f.packed(value);
}

}  // namespace warpsmith::strategy
