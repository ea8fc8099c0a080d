#include "compiler/strategy/gemm/step_tiles.h"

#include <algorithm>

#include "ir/graph.h"
#include "ir/support/ranges.h"

namespace warpsmith::strategy {
namespace {

constexpr int kMostStepStages = 3;
constexpr int64_t kStepAlignmentBytes = 2 << 10;

/// A load with a dimension for each of the tile's axes `inner`, and as few as will do for the `outer` ones.
std::optional<TmaOperand> step_operand(const Region& region, const Term& load, const Axes& inner, Axes outer,
                                       const TensorUnits::Tma& tma) {
  std::erase_if(outer, [&](const Axis& axis) { return !load.index.uses(axis.name); });
  if (!load.index.is_linear() || region.tensors[load.tensor].alignment < tma.global_alignment) return {};
  const auto stride = [&](const Axis& axis) { return load.index.factor_of(axis.name); };
  std::ranges::sort(outer, {}, stride);
  TmaOperand operand{load.tensor, load.dtype, load.index.constant()};
  std::vector<TmaOperand::Dimension>& all = operand.dimensions;
  for (const Axis& axis : inner + outer) {
    if (all.size() > inner.size() && (all.back().stride * all.back().size).is(stride(axis))) {
      all.back() = {all.back().coordinate + axis.index() * all.back().size, all.back().size * axis.extent,
                    all.back().stride};
    } else {
      all.push_back({axis.index(), axis.extent, stride(axis)});
    }
  }
  return operand.arrange(tma) && operand.dense_along(inner[0]) ? std::optional(operand) : std::nullopt;
}

}  // namespace

StepTiles::StepTiles(const Region& region, Fragments& fragments, const std::vector<TermId>& reads, int64_t rows)
    : region_(region), builder_(fragments.builder), rows_(rows) {
  for (const TermId id : reads) add(id);
  const int64_t bytes = sum_over(tiles_, [&](const Tile& tile) { return pitch_of(tile); });
  stages_ = fragments.stages_that_fit(bytes, kStepAlignmentBytes, kMostStepStages);
  if (stages_ == 0) return;
  // The vectors come last, where they put no tile out of line.
  for (const bool is_matrix : {true, false}) {
    for (Tile& tile : tiles_) {
      if (tile.first.lines.has_value() != is_matrix) continue;
      if (rings_.empty() || stages_ == 1) rings_.push_back({fragments.add_pipeline("ring", stages_)});
      tile.ring = rings_.size() - 1;
      rings_.back().bytes += bytes_of(tile);
      declare(tile);
    }
  }
  for (const TermId id : reads) {
    if (has(id)) ++rings_[tiles_[uses_.at(id).tile].ring].uses;
  }
}

void StepTiles::add(TermId load) {
  const Term& term = region_.terms[load];
  Axes inner = region_.columns + Axes{region_.rows.back()};
  std::erase_if(inner, [&](const Axis& axis) { return !term.index.uses(axis.name); });
  if (has(load) || !uses_any(term.index, region_.columns)) return;
  std::ranges::sort(inner, {}, [&](const Axis& axis) { return term.index.factor_of(axis.name); });
  const std::optional<TmaOperand> operand =
      step_operand(region_, term, inner, {region_.rows.begin(), region_.rows.end() - 1}, builder_.units.tma);
  Use use{0, inner[0], inner.size() > 1 ? std::optional(inner[1]) : std::nullopt};
  if (!operand || (use.lines && !TmaTile::is_possible({*operand}, shape_of(use), builder_.units))) return;
  // One tile serves a matrix and its transpose.
  Bindings unnamed;
  for (const Axis& axis : inner) {
    if (axis != region_.rows.back()) unnamed[axis.name] = Index::axis(fmt::format("({})", unnamed.size()), axis.extent);
  }
  std::string identity = fmt::format("{} {}", term.tensor, term.index.substitute(unnamed).text());
  for (const Axis& axis : inner) identity += fmt::format(" {}", axis.extent);
  use.tile = std::ranges::find(tiles_, identity, &Tile::identity) - tiles_.begin();
  if (use.tile == tiles_.size()) tiles_.push_back({*operand, use, identity});
  uses_.emplace(load, use);
}

TmaTile::Shape StepTiles::shape_of(const Use& use) const {
  return {{{use.lines.value()}, {length_of(use.lines.value())}}, use.dense, length_of(use.dense)};
}

int64_t StepTiles::bytes_of(const Tile& tile) const {
  const Use& use = tile.first;
  return length_of(use.dense) * (use.lines ? length_of(*use.lines) : 1) * size_of(tile.operand.dtype);
}

int64_t StepTiles::pitch_of(const Tile& tile) const {
  return round_up(bytes_of(tile), builder_.units.tma.shared_alignment);
}

void StepTiles::declare(Tile& tile) {
  const DType type = tile.operand.dtype;
  const std::string name = region_.tensors[tile.operand.tensor].name + "_tile";
  if (tile.first.lines) {
    tile.matrix.emplace(builder_, name, std::vector{tile.operand}, shape_of(tile.first), stages_);
    return;
  }
  builder_.shared(name, type, stages_ * pitch_of(tile) / size_of(type));
  builder_.kernel.arrays.back().alignment = builder_.units.tma.shared_alignment;
  tile.vector = builder_.kernel.arrays.back();
  tile.map = declare_map(builder_, tile.operand, tile.first.dense.extent, {}, false, tile.coordinates);
  builder_.kernel.maps.back().swizzle = 0;
}

const StepTiles::Tile& StepTiles::await(TermId load, const Index& step) {
  const Tile& tile = tiles_[uses_.at(load).tile];
  if (std::ranges::count(awaited_, tile.ring) == 0) {
    awaited_.push_back(tile.ring);
    builder_.add(schedule::Consume{{rings_[tile.ring].name, step}});
  }
  return tile;
}

std::string StepTiles::read(TermId load, const Index& step, const Bindings& at) {
  const Tile& tile = await(load, step);
  const Use& use = uses_.at(load);
  const Index& dense = at.at(use.dense.name);
  const schedule::Element element =
      use.lines ? tile.matrix.value().element(step, at.at(use.lines->name), dense)
                : schedule::Element{tile.vector.name, step % stages_ * (tile.vector.elements / stages_) + dense};
  const schedule::Vector vector = builder_.widest(*builder_.kernel.array(element.buffer), element.offset, 1);
  std::string value = builder_.define("staged", schedule::Load{{}, element, vector});
  finish(load, step);
  return value;
}

schedule::Matrix StepTiles::matrix(TermId load, const Index& step, const Axis& depth) {
  const TmaTile& tile = await(load, step).matrix.value();
  return uses_.at(load).dense == depth ? tile.matrix(step) : tile.transposed_matrix(step);
}

void StepTiles::finish(TermId load, const Index& step) {
  Ring& ring = rings_[tiles_[uses_.at(load).tile].ring];
  if (--ring.uses == 0) builder_.add(schedule::Release{{ring.name, step}});
}

void StepTiles::fill(const Index& step, const Bindings& point, const Index& row_tile) {
  const Axis& row = region_.rows.back();
  for (const size_t ring : awaited_) {
    const schedule::Slot slot{rings_[ring].name, step};
    builder_.add(schedule::Acquire{slot, rings_[ring].bytes});
    for (Tile& tile : tiles_) {
      if (tile.ring != ring) continue;
      Bindings first = point;
      first[tile.first.dense.name] = tile.first.dense == row ? row_tile * rows_ : 0;
      if (tile.matrix) {
        tile.matrix->load(slot, tile.first.lines == row ? row_tile : 0, first);
      } else {
        const schedule::Element place{tile.vector.name, step % stages_ * (tile.vector.elements / stages_)};
        builder_.add(schedule::TmaLoad{place, {tile.map, substituted(tile.coordinates, first)}, slot});
      }
    }
  }
}

}  // namespace warpsmith::strategy
