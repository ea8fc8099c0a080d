#include "compiler/strategy/gemm/epilogue.h"

#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/gemm/tma_tile.h"

namespace warpsmith::strategy {
namespace {

using namespace schedule;

constexpr int64_t kStagingBuffers = 2;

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
    if (size_of(type) == 2 && std::ranges::all_of(store.lookups(), is_of_row) &&
        Access{0, store.offset}.stride(columns.axes.back()) == 1 && chunk_of(columns) >= kNarrowestChunk &&
        (stores.empty() || type == region.tensors[stores[0]->tensor].dtype))
      stores.push_back(&store);
  }
  return stores;
}

}  // namespace

int64_t Epilogue::shared_bytes(const Region& region, const Side& columns, const Fragments& fragments,
                               const Array& idle) {
  const std::vector<const Region::Store*> stores = stores_to_stage(region, columns);
  if (stores.empty()) return 0;
  const int64_t elements = fragments.consumers * fragments.wgmma_rows * kStagingBuffers * chunk_of(columns);
  const bool suits = idle.dtype == region.tensors[stores[0]->tensor].dtype && idle.elements >= elements &&
                     idle.swizzle == chunk_of(columns) * 2;
  return suits ? 0 : elements * 2;
}

Epilogue::Epilogue(const Region& region, Fragments& fragments, Side rows, Side columns, const Array& idle)
    : region_(region),
      f_(fragments),
      builder_(fragments.builder),
      rows_(std::move(rows)),
      columns_(std::move(columns)),
      chunk_(chunk_of(columns_)),
      chunk_eights_(f_.add_eights("chunk_eights", chunk_)) {
  const std::vector<const Region::Store*> stores = stores_to_stage(region, columns_);
  if (stores.empty()) return;
  const int64_t bytes = shared_bytes(region, columns_, f_, idle);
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
  const auto is_sum = [&](TermId id) { return std::ranges::count(sums, id) > 0; };
  look_up_rows(place, region_.terms.needed_by(region_.stored_terms(), is_sum));
  int64_t words_of_chunk = 0;
  for (const TermId id : region_.terms.needed_by(region_.stored_terms(), is_sum)) {
    const Term& load = region_.terms[id];
    if (!is_direct_load(region_.terms, id) || !uses_any(load.index, rows_.axes) || !uses_any(load.index, columns_.axes))
      continue;
    early_loads_.push_back(id);
    const int width = emitter_at(place, 0).load_of(id).vector.width;
    words_of_chunk += chunk_ / 2 / width * ceil_div(width * size_of(load.dtype), 4);
  }
  for (int64_t n = 0; words_of_chunk > 0 && n < std::min(words / words_of_chunk, chunk_count()); ++n)
    load_chunk(place, n);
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
    emitter.load_first(region_.stored_terms());
    for (const Region::Store& each : region_.stores) {
      const auto staged = std::ranges::find(staged_, &each, &Staged::store);
      staged != staged_.end() ? store_staged(emitter, place, number, staged - staged_.begin()) : emitter.store(each);
    }
  };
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
  // With an odd number of stores, the next tile would start in the buffer that this one ended in.
  const bool alternates = chunk_count() * std::ssize(staged_) % 2 == 0;
  const Index which_buffer = alternates ? (number * std::ssize(staged_) + which) % kStagingBuffers : 0;
  const Index buffer = (position_in({f_.group, f_.warp}) * kStagingBuffers + which_buffer) * (f_.warp_rows * chunk_);
  const std::string value = emitter(staged.store->value);
  const Index is_first = less(f_.lane(), 1);
  if (uses_maps()) builder_.when(is_first, [&] { builder_.add(AwaitStores{alternates ? 1 : 0}); });
  builder_.add(Barrier{true});
  const Index offset = buffer + position_in({f_.half, f_.octet}) * chunk_ + f_.column(chunk_eights_);
  builder_.add(Store{{staging_.name, offset}, value, {f_.pair.name, 2}});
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
