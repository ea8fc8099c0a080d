#include "compiler/strategy/gemm/epilogue.h"

#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/gemm/tma_tile.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr int64_t kStagingBuffers = 2;
constexpr size_t kMostStagedInputs = 2;
constexpr int64_t kCopiedElements = 8;  // of 16 bits

// In 16-bit columns: the widest and the narrowest swizzle.
constexpr int64_t kWidestChunk = 64;
constexpr int64_t kNarrowestChunk = 16;

int64_t chunk_of(const Side& columns) { return dividing_vector(columns.size(), kWidestChunk); }

/// Whether a term is the same along a row of the result, and needs none of its sums.
bool is_known_for_row(const Region& region, TermId id, const Side& columns) {
  const auto is_sum = [&](TermId part) { return region.terms[part].kind >= Term::Kind::Reduce; };
  return !region.terms.varying(columns.axes, region.columns)[id] &&
         std::ranges::none_of(region.terms.needed_by({id}), is_sum);
}

/// Wider types fill whole sectors straight from the registers.
std::vector<const Region::Store*> stores_to_stage(const Region& region, const Side& columns) {
  const auto is_of_row = [&](TermId lookup) { return is_known_for_row(region, lookup, columns); };
  std::vector<const Region::Store*> stores;
  for (const Region::Store& store : region.stores) {
    const DType type = region.tensors[store.tensor].dtype;
    if (!store.total && size_of(type) == 2 && std::ranges::all_of(store.lookups(), is_of_row) &&
        Access{0, store.offset}.stride(columns.axes.back()) == 1 && chunk_of(columns) >= kNarrowestChunk &&
        (stores.empty() || type == region.tensors[stores[0]->tensor].dtype))
      stores.push_back(&store);
  }
  return stores;
}

/// What the work after `sums` needs.
std::vector<TermId> terms_after(const Region& region, const std::vector<TermId>& sums) {
  return region.terms.needed_by(region.stored_terms(), [&](TermId id) { return std::ranges::count(sums, id) > 0; });
}

std::vector<TermId> whole_loads(const Region& region, const std::vector<TermId>& sums, const Side& rows,
                                const Side& columns) {
  std::vector<TermId> loads = terms_after(region, sums);
  std::erase_if(loads, [&](TermId id) {
    const Index& offset = region.terms[id].index;
    return !is_direct_load(region.terms, id) || !uses_any(offset, rows.axes) || !uses_any(offset, columns.axes);
  });
  return loads;
}

}  // namespace

std::vector<TermId> Epilogue::inputs_to_stage(const Region& region, const std::vector<TermId>& sums, const Side& rows,
                                              const Side& columns) {
  const std::vector<const Region::Store*> stores = stores_to_stage(region, columns);
  const Axis& dense = columns.axes.back();
  if (stores.empty() || !divisible(dense.length(), kCopiedElements) || columns.box.back() % kCopiedElements != 0)
    return {};
  std::vector<TermId> loads = whole_loads(region, sums, rows, columns);
  std::erase_if(loads, [&](TermId id) {
    const Term& load = region.terms[id];
    const Index start = load.index - dense.index();
    return load.dtype != region.tensors[stores[0]->tensor].dtype || region.is_overwritten(load.tensor) ||
           !load.guard.is(1) || start.uses(dense.name) || !divisible(start, kCopiedElements) ||
           region.tensors[load.tensor].alignment < kCopiedElements * size_of(load.dtype);
  });
  loads.resize(std::min(loads.size(), kMostStagedInputs));
  return loads;
}

int64_t Epilogue::shared_bytes(const Region& region, const Side& columns, const Fragments& fragments, const Array& idle,
                               const std::vector<TermId>& inputs) {
  const std::vector<const Region::Store*> stores = stores_to_stage(region, columns);
  if (stores.empty()) return 0;
  const int64_t in_row =
      inputs.empty() ? kStagingBuffers * chunk_of(columns)
                     : fragments.tile.extent * columns.size() * std::max(std::ssize(inputs), std::ssize(stores));
  const int64_t elements = fragments.consumers * fragments.wgmma_rows * in_row;
  const bool suits = idle.dtype == region.tensors[stores[0]->tensor].dtype && idle.elements >= elements &&
                     idle.swizzle == chunk_of(columns) * 2;
  return suits ? 0 : elements * 2;
}

Epilogue::Epilogue(const Region& region, Fragments& fragments, Side rows, Side columns, const Array& idle,
                   std::vector<TermId> inputs)
    : region_(region),
      f_(fragments),
      builder_(fragments.builder),
      rows_(std::move(rows)),
      columns_(std::move(columns)),
      chunk_(chunk_of(columns_)),
      chunk_eights_(f_.add_eights("chunk_eights", chunk_)),
      staged_inputs_(std::move(inputs)) {
  const std::vector<const Region::Store*> stores = stores_to_stage(region, columns_);
  if (stores.empty()) return;
  const int64_t bytes = shared_bytes(region, columns_, f_, idle, staged_inputs_);
  staging_ = bytes == 0 ? idle
                        : builder_.shared("staging", region.tensors[stores[0]->tensor].dtype, bytes / 2,
                                          static_cast<int>(chunk_) * 2);
  for (const Region::Store* store : stores) {
    const std::optional<TmaOperand> operand = as_operand(*store);
    if (!staged_.empty() && operand.has_value() != uses_maps()) continue;
    Staged& staged = staged_.emplace_back(Staged{store});
    if (operand)
      staged.map = declare_map(builder_, *operand, chunk_, rows_.part(f_.warp_rows), true, staged.coordinates);
  }
}

std::optional<TmaOperand> Epilogue::as_operand(const Region::Store& store) const {
  const TensorSpec& spec = region_.tensors[store.tensor];
  const TensorUnits::Tma& tma = builder_.units.tma;
  const Axes& axes = region_.rows;
  const std::optional<Shape> strides = strides_of(store.offset, axes);
  if (!strides || !strides->back().is_constant() || !store.guard.is(1) || spec.alignment < tma.global_alignment ||
      columns_.box.back() % chunk_ != 0 || rows_.part(f_.warp_rows).size() != f_.warp_rows) {
    return std::nullopt;
  }
  TmaOperand operand{store.tensor, spec.dtype, strides->back().constant()};
  for (size_t d = 0; d < axes.size(); ++d)
    operand.dimensions.push_back({axes[d].index(), axes[d].length(), (*strides)[d]});
  // TMA writes 16 bytes at a time, so it would run over the end of an odd row.
  const bool legal = operand.arrange(tma) && operand.dense_along(columns_.axes.back()) &&
                     divisible(operand.dimensions[0].size, tma.global_alignment / size_of(spec.dtype));
  return legal ? std::optional(operand) : std::nullopt;
}

Emitter Epilogue::emitter_at(const ResultTile& place, const Index& number) const {
  const Index column = number % chunks_in_row() * chunk_ + f_.column(chunk_eights_);
  return {region_, builder_, place.at(rows_, f_.row(number / chunks_in_row()), columns_, column)};
}

void Epilogue::load_ahead(const ResultTile& place, const std::vector<TermId>& sums, int64_t words) {
  look_up_rows(place, terms_after(region_, sums));
  int64_t words_of_chunk = 0;
  for (const TermId id : whole_loads(region_, sums, rows_, columns_)) {
    if (std::ranges::count(staged_inputs_, id) > 0) continue;
    const Term& load = region_.terms[id];
    early_loads_.push_back(id);
    const int width = emitter_at(place, 0).load_of(id).vector.width;
    words_of_chunk += chunk_ / 2 / width * ceil_div(width * size_of(load.dtype), 4);
  }
  for (int64_t n = 0; words_of_chunk > 0 && n < std::min(words / words_of_chunk, chunk_count()); ++n)
    load_chunk(place, n);
}

void Epilogue::copy_ahead(const ResultTile& place) {
  if (staged_inputs_.empty()) return;
  if (uses_maps()) builder_.when(less(f_.lane(), 1), [&] { builder_.add(AwaitStores{}); });
  builder_.add(Barrier{true});
  const Axis piece =
      builder_.window_axis("piece", f_.warp_rows * chunk_ / volume({f_.octet, f_.quad}) / kCopiedElements);
  const Index element = position_in({piece, f_.octet, f_.quad, builder_.window_axis("run", kCopiedElements)});
  for (int64_t number = 0; number < chunk_count(); ++number) {
    Emitter emitter(region_, builder_, staged_point(place, number, element));
    for (int64_t which = 0; which < std::ssize(staged_inputs_); ++which) {
      const Load load = emitter.load_of(staged_inputs_[which]);
      builder_.add(Copy{{staging_.name, buffer_of(number, which) + element}, load.from, load.vector, load.guard});
    }
  }
  builder_.add(CommitCopies{});
}

/// With an odd number of stores, the next tile would start in the buffer that this one ended in.
bool Epilogue::alternates() const { return chunk_count() * std::ssize(staged_) % 2 == 0; }

Index Epilogue::buffer_of(const Index& number, int64_t which) const {
  const int64_t size = f_.warp_rows * chunk_;
  const int64_t buffers =
      staged_inputs_.empty() ? kStagingBuffers : staging_.elements / size / f_.consumers / f_.warp.extent;
  const Index own = !staged_inputs_.empty() ? number + which * chunk_count()
                    : alternates()          ? (number * std::ssize(staged_) + which) % kStagingBuffers
                                            : 0;
  return (position_in({f_.group, f_.warp}) * buffers + own) * size;
}

/// The builder reuses what is in scope, so the stores then wait for none of these loads.
void Epilogue::look_up_rows(const ResultTile& place, const std::vector<TermId>& terms) {
  if (f_.tile.extent > 1) return;
  for (const TermId id : terms) {
    const bool is_looked_up = region_.terms[id].kind == Term::Kind::Load && !is_direct_load(region_.terms, id);
    if (is_looked_up && is_known_for_row(region_, id, columns_)) emitter_at(place, 0)(id);
  }
  for (const Staged& staged : staged_) {
    if (staged.store->lookups().empty()) continue;
    const auto point = [&](const Index& element) { return staged_point(place, 0, element); };
    Emitter emitter(region_, builder_,
                    point(copied_out(f_, region_, *staged.store, f_.warp_rows * chunk_, point).element));
    for (const TermId lookup : staged.store->lookups()) emitter(lookup);
  }
}

Placement Epilogue::staged_point(const ResultTile& place, const Index& number, const Index& element) const {
  return place.at(rows_, f_.warp_row(number / chunks_in_row()) + element / chunk_, columns_,
                  number % chunks_in_row() * chunk_ + element % chunk_);
}

void Epilogue::load_chunk(const ResultTile& place, int64_t number) {
  loaded_.emplace_back(emitter_at(place, number)).load_first(early_loads_);
}

void Epilogue::store(const ResultTile& place, const Axis& eights, const std::vector<Source>& sources,
                     const std::map<TermId, std::string>& of_rows) {
  const auto store_chunk = [&](Emitter emitter, const Index& number) {
    emitter.known.insert(of_rows.begin(), of_rows.end());
    for (const Source& source : sources) {
      const Index first = number % chunks_in_row() * chunk_ + source.first;
      Pick pick{{}, source.name, {eights.name}, {first / builder_.units.fragment.columns() + chunk_eights_.index()}};
      if (f_.tile.extent > 1) pick.axes.push_back(f_.tile.name), pick.places.push_back(number / chunks_in_row());
      emitter.known[source.term] = builder_.define("result", std::move(pick));
    }
    for (int64_t which = 0; which < std::ssize(staged_inputs_); ++which) {
      const Element from{staging_.name, buffer_of(number, which) + fragment_offset()};
      emitter.known[staged_inputs_[which]] = builder_.define("staged", Load{{}, from, {f_.pair.name, 2}});
    }
    emitter.load_first(region_.stored_terms());
    for (const Region::Store& each : region_.stores) {
      if (each.total) continue;
      const auto staged = std::ranges::find(staged_, &each, &Staged::store);
      staged != staged_.end() ? store_staged(emitter, place, number, staged - staged_.begin()) : emitter.store(each);
    }
    if (totals_) totals_->take(emitter, number.constant() % chunks_in_row());
  };
  if (!staged_inputs_.empty()) {
    builder_.add(AwaitCopies{0});
    builder_.add(Barrier{true});
  }
  if (loaded_.empty() && totals_) load_chunk(place, 0);
  if (loaded_.empty()) {
    const auto each_chunk = [&](const Index& number) { store_chunk(emitter_at(place, number), number); };
    return builder_.loop("chunk", chunk_count(), each_chunk, static_cast<int>(chunk_count()));
  }
  for (int64_t number = 0, next = std::ssize(loaded_); !loaded_.empty(); ++number, loaded_.pop_front()) {
    store_chunk(loaded_.front(), number);
    if (next < chunk_count()) load_chunk(place, next++);
  }
}

void Epilogue::store_staged(Emitter& emitter, const ResultTile& place, const Index& number, int64_t which) {
  const Staged& staged = staged_[which];
  const Index buffer = buffer_of(number, which);
  const std::string value = emitter(staged.store->value);
  const Index is_first = less(f_.lane(), 1);
  if (staged_inputs_.empty()) {
    if (uses_maps()) builder_.when(is_first, [&] { builder_.add(AwaitStores{alternates() ? 1 : 0}); });
    builder_.add(Barrier{true});
  }
  builder_.add(Store{{staging_.name, buffer + fragment_offset()}, value, {f_.pair.name, 2}});
  builder_.add(Barrier{true, uses_maps()});

  const Index first_row = f_.warp_row(number / chunks_in_row());
  const Index first_column = number % chunks_in_row() * chunk_;
  if (!uses_maps()) {
    return copy_out(f_, region_, *staged.store, f_.warp_rows * chunk_, [&](const Index& element) {
      return std::pair(staged_point(place, number, element), Element{staging_.name, buffer + element});
    });
  }
  Bindings values = rows_.at(place.row_tile, place.first_row + first_row);
  values.merge(columns_.at(place.column_tile, first_column));
  values.insert(place.others.values.begin(), place.others.values.end());
  Box box{staged.map};
  for (const Index& coordinate : staged.coordinates) box.coordinates.push_back(coordinate.substitute(values));
  builder_.when(is_first, [&] { builder_.add(TmaStore{box, {staging_.name, buffer}}); });
}

void Epilogue::finish() {
  if (uses_maps()) builder_.when(less(f_.lane(), 1), [&] { builder_.add(AwaitStores{}); });
}

}  // namespace warpsmith::strategy
