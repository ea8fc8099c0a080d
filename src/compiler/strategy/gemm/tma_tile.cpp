#include "compiler/strategy/gemm/tma_tile.h"

#include <algorithm>

#include "compiler/strategy/accesses.h"

namespace warpsmith::strategy {
namespace {

int64_t panel_width(const TmaOperand& operand, const TmaTile::Shape& shape, const TensorUnits::Tma& tma) {
  return dividing_vector(operand.dense_along(shape.along) ? shape.depth : shape.side.box.back(),
                         tma.widest_swizzle / size_of(operand.dtype));
}

/// The rows of a panel that one block loads.
Side panel_rows(const TmaOperand& operand, const TmaTile::Shape& shape) {
  if (shape.halo > 0) return shape.side.with_halo(shape.halo);
  const Side rows = operand.dense_along(shape.along) ? shape.side : Side{{shape.along}, {shape.depth}};
  return rows.part(rows.size() / shape.sharers);
}

}  // namespace

std::string declare_map(Builder& builder, const TmaOperand& operand, int64_t inner, const Side& outer, bool written,
                        std::vector<Index>& coordinates) {
  std::vector<TmaOperand::Dimension> dimensions = operand.dimensions;
  const auto order = [&](const TmaOperand::Dimension& dimension) {
    const auto uses = [&](const Axis& axis) { return dimension.coordinate.uses(axis.name); };
    return std::find_if(outer.axes.rbegin(), outer.axes.rend(), uses) - outer.axes.rbegin();
  };
  std::ranges::stable_sort(dimensions.begin() + 1, dimensions.end(), {}, order);
  const std::string array = builder.parameter(operand.tensor, written).name;
  schedule::TensorMap map{builder.fresh(array + "_map"), array, operand.offset};
  map.swizzle = static_cast<int>(inner) * size_of(operand.dtype);
  for (const TmaOperand::Dimension& dimension : dimensions) {
    const auto [extent, step] =
        map.box.empty() ? std::pair<int64_t, int64_t>(inner, 1) : outer.reach(dimension.coordinate);
    map.sizes.push_back(dimension.size);
    map.strides.push_back(dimension.stride);
    map.box.push_back(extent);
    map.steps.push_back(step);
    coordinates.push_back(dimension.coordinate);
  }
  return builder.kernel.maps.emplace_back(map).name;
}

bool TmaTile::is_possible(const std::vector<TmaOperand>& parts, const Shape& shape, const TensorUnits& units) {
  if (shape.halo > 0 && !shape.side.takes_halo()) return false;
  if (parts[0].gathered >= 0) {
    const int64_t copies = shape.lines() * shape.depth * size_of(parts[0].dtype) / units.tma.global_alignment;
    return shape.halo == 0 && shape.sharers == 1 && copies % units.warpgroup_threads() == 0;
  }
  return std::ranges::all_of(parts, [&](const TmaOperand& operand) {
    const Side rows = panel_rows(operand, shape);
    const auto fits = [&](const TmaOperand::Dimension& dimension) {
      const auto [extent, step] = rows.reach(dimension.coordinate);
      return extent * step <= units.tma.longest_box;
    };
    // TMA repeats no element, so a box can't run along an axis that the operand is broadcast along.
    for (size_t n = 0; n < rows.axes.size(); ++n) {
      const auto moves = [&](const TmaOperand::Dimension& each) { return each.coordinate.uses(rows.axes[n].name); };
      if (rows.box[n] > 1 && std::ranges::none_of(operand.dimensions, moves)) return false;
    }
    const int64_t whole = operand.dense_along(shape.along) ? shape.lines() : shape.depth;
    return operand.dense_along(shape.along) == parts[0].dense_along(shape.along) &&
           rows.size() * shape.sharers == whole && rows.size() % units.tma.swizzle_rows == 0 &&
           panel_width(operand, shape, units.tma) * size_of(operand.dtype) >= units.tma.narrowest_swizzle &&
           std::ranges::all_of(operand.dimensions, fits);
  });
}

TmaTile::TmaTile(Builder& builder, std::string_view name, std::vector<TmaOperand> parts, Shape shape, int stages)
    : builder_(builder),
      parts_(std::move(parts)),
      shape_(std::move(shape)),
      stages_(stages),
      transposed_(!parts_[0].dense_along(shape_.along)),
      width_(panel_width(parts_[0], shape_, builder.units.tma)) {
  array_ = builder.shared(name, parts_[0].dtype, stages * stage_elements(),
                          static_cast<int>(width_) * size_of(parts_[0].dtype));
  if (is_gathered()) {
    const int run = builder.vector_of(array_.dtype);
    round_ = builder.axis(builder.kernel.registers, "copy_round",
                          stage_elements() / run / builder.units.warpgroup_threads());
    run_ = builder.axis(builder.kernel.registers, "copy_run", run);
    return;
  }
  for (const TmaOperand& operand : parts_) {
    maps_.push_back(
        declare_map(builder, operand, width_, panel_rows(operand, shape_), false, coordinates_.emplace_back()));
  }
}

void TmaTile::load(const schedule::Slot& slot, const Index& tile, Bindings others, const Index& rank) {
  const int64_t rows = transposed_ ? shape_.depth : shape_.lines();  // of one part's panel
  const int64_t panels = (transposed_ ? shape_.side.size() : shape_.depth) / width_;
  const Index first_row = rank % shape_.sharers * (rows / shape_.sharers);
  const Index start = others.at(shape_.along.name);
  for (int64_t part = 0; part < std::ssize(parts_); ++part) {
    for (int64_t panel = 0; panel < panels; ++panel) {
      Bindings values = shape_.side.at(tile, transposed_ ? Index(panel * width_) : first_row);
      others[shape_.along.name] = start + (transposed_ ? first_row : Index(panel * width_));
      values.insert(others.begin(), others.end());
      schedule::Box box{maps_[part]};
      for (const Index& coordinate : coordinates_[part]) box.coordinates.push_back(coordinate.substitute(values));
      const int64_t number = transposed_ ? part * panels + panel : panel * std::ssize(parts_) + part;
      const Index offset = slot.number % stages_ * stage_elements() + (first_row + number * rows) * width_;
      builder_.add(schedule::TmaLoad{{array_.name, offset}, std::move(box), slot, shape_.sharers > 1 && !shape_.paged});
    }
  }
}

std::vector<TermId> TmaTile::lookups(const Terms& terms) const {
  if (is_gathered()) return terms.sources(parts_[0].gathered);
  std::vector<TermId> ids;
  for (const std::vector<Index>& coordinates : coordinates_) {
    for (const Index& coordinate : coordinates) std::ranges::copy(lookups_in(coordinate), std::back_inserter(ids));
  }
  return ids;
}

Index TmaTile::copied_line(const Index& thread) const {
  return (round_.index() * builder_.units.warpgroup_threads() + thread) / (shape_.depth / run_.extent);
}

void TmaTile::place_lines(Placement& placement, const Index& tile, const Index& thread) const {
  shape_.side.place(placement, tile, copied_line(thread));
}

void TmaTile::gather(Emitter lines, const Index& slot, const Bindings& depth, const Index& thread) const {
  const Index place = thread % (shape_.depth / run_.extent) * run_.extent + run_.index();
  lines.placement.values.insert(depth.begin(), depth.end());
  lines.placement.place({shape_.along}, depth.at(shape_.along.name) + place);
  const schedule::Load load = lines.load_of(parts_[0].gathered);
  builder_.add(schedule::Copy{
      element(slot, copied_line(thread), place), load.from, {run_.name, static_cast<int>(run_.extent)}, load.guard});
}

schedule::Matrix TmaTile::matrix(const Index& slot, const Index& first_row) const {
  const int64_t panel = (transposed_ ? shape_.depth : std::ssize(parts_) * shape_.lines()) * width_;
  const Index offset =
      slot % stages_ * stage_elements() + (transposed_ ? first_row / width_ * panel : first_row * width_);
  return {.start = {array_.name, offset}, .transposed = transposed_, .panel = panel};
}

schedule::Element TmaTile::element(const Index& slot, const Index& row, const Index& depth) const {
  const Index& dense = transposed_ ? row : depth;
  const Index line = dense / width_ * (transposed_ ? shape_.depth : shape_.lines()) + (transposed_ ? depth : row);
  return {array_.name, slot % stages_ * stage_elements() + line * width_ + dense % width_};
}

schedule::Matrix TmaTile::transposed_matrix(const Index& slot, const Index& first) const {
  schedule::Matrix result = matrix(slot);
  result.start = element(slot, 0, first);
  result.transposed = true;
  return result;
}

}  // namespace warpsmith::strategy
