#include "strategy/products/fragments.h"

#include <algorithm>

#include "schedule/validate.h"
#include "strategy/accesses.h"
#include "strategy/products/shared_tile.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr int64_t kWarpRows = 16;
constexpr int64_t kStagingBuffers = 2;

int64_t chunk_of(const Side& columns) { return dividing_vector(columns.size(), 64); }

/// Wider types fill whole sectors straight from the registers.
const Region::Store* store_to_stage(const Region& region, const Side& columns) {
  const auto store = std::ranges::find_if(region.stores, [&](const Region::Store& each) {
    return size_of(region.tensors[each.tensor].dtype) == 2 && Access{0, each.offset}.stride(columns.axes.back()) == 1;
  });
  return store == region.stores.end() || chunk_of(columns) < 16 ? nullptr : &*store;
}

}  // namespace

Fragments::Fragments(Builder& builder, int consumers, int64_t tiles) : builder(builder), consumers(consumers) {
  Kernel& kernel = builder.kernel;
  group = builder.axis(kernel.threads, "group", consumers + 1);
  warp = builder.axis(kernel.threads, "warp", 4);
  octet = builder.axis(kernel.threads, "octet", 8);
  quad = builder.axis(kernel.threads, "quad", 4);
  tile = builder.axis(kernel.registers, "tile", tiles);
  half = builder.axis(kernel.registers, "half", 2);
  pair = builder.axis(kernel.registers, "pair", 2);
  kernel.resident = 1;
}

Axis Fragments::add_eights(std::string_view name, int64_t columns) {
  Axes& registers = builder.kernel.registers;
  return *registers.insert(std::ranges::find(registers, half), Axis{builder.fresh(name), columns / 8});
}

std::string Fragments::add_pipeline(std::string_view name, int stages) {
  return builder.kernel.pipelines.emplace_back(Pipeline{builder.fresh(name), stages, 4 * consumers}).name;
}

int64_t batches_together(const Index& batches, int64_t bytes, const Target& target) {
  int64_t together = std::clamp<int64_t>(target.l2_bytes / 3 / bytes, 1, usual(batches));
  while (!divisible(batches, together)) --together;
  return together;
}

Names Fragments::row_axes() const { return tile.extent == 1 ? Names{half.name} : Names{tile.name, half.name}; }

Names Fragments::axes(const Axis& eights) const {
  Names names = row_axes();
  names.insert(names.end() - 1, eights.name);
  names.push_back(pair.name);
  return names;
}

void Fragments::add_roles(const std::function<void()>& produce, const std::function<void()>& consume,
                          bool frugal_producer) const {
  const auto [few, many] = consumers == 1    ? std::pair(0, 0)
                           : consumers == 3  ? std::pair(32, 160)
                           : frugal_producer ? std::pair(24, 240)
                                             : std::pair(40, 232);
  const Index is_consumer = less(group.index(), consumers);
  const auto one_thread = [&] { builder.when(less(position_in({warp, octet, quad}), 1), produce); };
  builder.add(Role{negate(is_consumer), builder.block(one_thread), few});
  builder.add(Role{is_consumer, builder.block(consume), many});
}

void copy_out(const Fragments& f, const Region& region, const Region::Store& store, int64_t count,
              const std::function<std::pair<Placement, Element>(const Index&)>& locate) {
  Builder& builder = f.builder;
  const Array target = builder.parameter(store.tensor, true);
  Axis vector{"(vector)", std::min<int64_t>(16 / size_of(target.dtype), count / 32)};
  for (; vector.extent > 1; vector.extent /= 2) {
    Emitter trial(region, builder, locate(f.lane() * vector.extent + vector.index()).first);
    const Index guard = both(trial.placement.all_guards(), trial(store.guard));
    if (vector_obstacle(target, trial(store.offset), guard, vector, static_cast<int>(vector.extent)).empty()) break;
  }
  const Axis piece = builder.axis(builder.kernel.registers, "piece", count / 32 / vector.extent);
  vector = builder.axis(builder.kernel.registers, "run", vector.extent);
  const auto [placement, staged] = locate(position_in({piece, f.octet, f.quad, vector}));
  Emitter emitter(region, builder, placement);
  emitter.known[store.value] =
      builder.define("staged", Load{{}, staged, {vector.name, static_cast<int>(vector.extent)}});
  emitter.store(store);
}

int64_t Epilogue::shared_bytes(const Region& region, const Side& columns, int consumers) {
  return store_to_stage(region, columns) == nullptr
             ? 0
             : consumers * 4 * kStagingBuffers * kWarpRows * chunk_of(columns) * 2;
}

Epilogue::Epilogue(const Region& region, Fragments& fragments, Side rows, Side columns)
    : region_(region),
      f_(fragments),
      builder_(fragments.builder),
      rows_(std::move(rows)),
      columns_(std::move(columns)),
      chunk_(chunk_of(columns_)),
      chunk_eights_(f_.add_eights("chunk_eights", chunk_)),
      staged_(store_to_stage(region, columns_)) {
  if (staged_ == nullptr) return;
  const DType type = region.tensors[staged_->tensor].dtype;
  staging_ =
      builder_.shared("staging", type, shared_bytes(region, columns_, f_.consumers) / 2, static_cast<int>(chunk_) * 2);
  if (const std::optional<Operand> operand = as_operand(*staged_)) {
    map_ = declare_map(builder_, *operand, chunk_, rows_.part(kWarpRows), true, coordinates_);
  }
}

std::optional<Operand> Epilogue::as_operand(const Region::Store& store) const {
  const TensorSpec& spec = region_.tensors[store.tensor];
  const Axes& axes = region_.rows;
  const std::optional<Shape> strides = strides_of(store.offset, axes);
  if (!strides || !strides->back().is_constant() || !store.guard.is(1) || spec.alignment < 16 ||
      columns_.box.back() % chunk_ != 0 || rows_.part(kWarpRows).size() != kWarpRows) {
    return std::nullopt;
  }
  Operand operand{store.tensor, spec.dtype, strides->back().constant()};
  for (size_t d = 0; d < axes.size(); ++d)
    operand.dimensions.push_back({axes[d].index(), axes[d].length(), (*strides)[d]});
  // The engine writes 16 bytes at a time, so it would run over the end of an odd row.
  const bool legal =
      operand.arrange() && operand.dense_along(columns_.axes.back()) && divisible(operand.dimensions[0].size, 8);
  return legal ? std::optional(operand) : std::nullopt;
}

void Epilogue::store(const ResultTile& place, const Axis& eights, const std::vector<Source>& sources,
                     const std::map<TermId, std::string>& of_rows) {
  const int64_t chunks = columns_.size() / chunk_;
  const auto each_chunk = [&](const Index& number) {
    const Index tile = number / chunks;
    const Index chunk = number % chunks;
    Emitter emitter(region_, builder_, place.others);
    rows_.place(emitter.placement, place.row_tile, place.first_row + f_.row(tile));
    columns_.place(emitter.placement, place.column_tile, chunk * chunk_ + f_.column(chunk_eights_));
    emitter.known = of_rows;
    for (const Source& source : sources) {
      Pick pick{{}, source.name, {eights.name}, {(chunk * chunk_ + source.first) / 8 + chunk_eights_.index()}};
      if (f_.tile.extent > 1) pick.axes.push_back(f_.tile.name), pick.places.push_back(tile);
      emitter.known[source.term] = builder_.define("result", std::move(pick));
    }
    emitter.load_first(region_.stored_terms());
    for (const Region::Store& each : region_.stores)
      &each == staged_ ? store_staged(emitter, place, tile, chunk) : emitter.store(each);
  };
  builder_.loop("chunk", f_.tile.extent * chunks, each_chunk, static_cast<int>(f_.tile.extent * chunks));
}

void Epilogue::store_staged(Emitter& emitter, const ResultTile& place, const Index& tile, const Index& chunk) {
  // With an odd number of chunks, the next tile would start in the buffer that this one ended in.
  const int64_t chunks = columns_.size() / chunk_;
  const bool alternates = f_.tile.extent * chunks % 2 == 0;
  const Index turn = alternates ? (tile * chunks + chunk) % kStagingBuffers : 0;
  const Index buffer = (position_in({f_.group, f_.warp}) * kStagingBuffers + turn) * (kWarpRows * chunk_);
  const std::string value = emitter(staged_->value);
  const Index is_first = less(f_.lane(), 1);
  if (!map_.empty()) builder_.when(is_first, [&] { builder_.add(AwaitStores{alternates ? 1 : 0}); });
  builder_.add(Barrier{true});
  const Index offset = buffer + position_in({f_.half, f_.octet}) * chunk_ + f_.column(chunk_eights_);
  builder_.add(Store{{staging_.name, offset}, value, {f_.pair.name, 2}});
  builder_.add(Barrier{true, !map_.empty()});

  const Index first_row = place.first_row + f_.warp_row(tile);
  if (map_.empty()) {
    return copy_out(f_, region_, *staged_, kWarpRows * chunk_, [&](const Index& element) {
      Placement placement = place.others;
      rows_.place(placement, place.row_tile, first_row + element / chunk_);
      columns_.place(placement, place.column_tile, chunk * chunk_ + element % chunk_);
      return std::pair(placement, Element{staging_.name, buffer + element});
    });
  }
  Bindings values = rows_.at(place.row_tile, first_row);
  values.merge(columns_.at(place.column_tile, chunk * chunk_));
  values.insert(place.others.values.begin(), place.others.values.end());
  Box box{map_};
  for (const Index& coordinate : coordinates_) box.coordinates.push_back(coordinate.substitute(values));
  builder_.when(is_first, [&] { builder_.add(TensorStore{box, {staging_.name, buffer}}); });
}

void Epilogue::finish() {
  if (!map_.empty()) builder_.when(less(f_.lane(), 1), [&] { builder_.add(AwaitStores{}); });
}

}  // namespace warpsmith::strategy
