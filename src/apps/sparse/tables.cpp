#include "apps/sparse/tables.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "apps/sparse/clusters.h"
#include "apps/sparse/places.h"
#include "ir/support/text.h"

namespace warpsmith::sparse {
namespace {

using Place = Places::Place;

DType narrowest_for(int64_t most) {
  return most <= UINT8_MAX ? DType::U8 : most <= INT16_MAX ? DType::I16 : most <= INT32_MAX ? DType::I32 : DType::I64;
}

DType mask_type(int64_t bits) { return narrowest_for(static_cast<int64_t>((uint64_t{1} << bits) - 1)); }

Arranger::Blocks blocks_of(const Structure& structure, int64_t height, int64_t width) {
  const int64_t lines = ceil_div(structure.rows(), height);
  const auto for_lines = [&](const auto& visit) {
    for_runs(lines, 4096, [&](int64_t first, int64_t end) {
      std::vector<int32_t> found;
      for (int64_t line = first; line < end; ++line) {
        block_columns_of(structure, line * height, std::min(structure.rows(), (line + 1) * height), width, found);
        visit(line, found);
      }
    });
  };
  Arranger::Blocks blocks{std::vector<int32_t>(lines + 1)};
  for_lines([&](int64_t line, const std::vector<int32_t>& found) {
    blocks.offsets[line + 1] = static_cast<int32_t>(found.size());
  });
  std::partial_sum(blocks.offsets.begin(), blocks.offsets.end(), blocks.offsets.begin());
  blocks.columns.resize(blocks.offsets.back());
  blocks.entries.assign(blocks.offsets.back() * height * width, -1);
  for_lines([&](int64_t line, const std::vector<int32_t>& found) {
    std::ranges::copy(found, blocks.columns.begin() + blocks.offsets[line]);
    for (int64_t row = line * height; row < std::min(structure.rows(), (line + 1) * height); ++row) {
      int64_t block = blocks.offsets[line];
      int32_t entry = structure.offsets()[row];
      for (const int32_t column : structure.columns_of(row)) {
        while ((blocks.columns[block] + 1) * width <= column) ++block;
        blocks.entries[(block * height + row % height) * width + column - blocks.columns[block] * width] = entry++;
      }
    }
  });
  return blocks;
}

class TableMaker {
 public:
  TableMaker(const Job& job, const Choice& choice, const std::string& prefix)
      : job_(job), format_(choice.format), mapping_(choice.mapping), prefix_(prefix) {
    layout_.parameters = format_.parameters();
    layout_.storage = Layout::Storage::Slices;
    layout_.run = format_.run;
    layout_.block_rows = format_.block_rows;
    layout_.block_columns = format_.block_columns;
  }

  std::optional<Arranged> diagonals() {
    const Structure& structure = job_.structure;
    const std::vector<int64_t>& diagonals = layout_.diagonals = structure.profile().diagonals;
    Bin& bin = layout_.bins.emplace_back(Bin{.steps = ceil_div(std::ssize(diagonals), format_.run)});
    bin.blocks = ceil_div(structure.rows(), bin.places_in_block(mapping_));
    const int64_t places = bin.blocks * bin.places_in_block(mapping_);
    if (places * bin.steps * format_.run > INT32_MAX) return std::nullopt;
    layout_.packed = {{job_.indices[0], -1, structure.columns()}};
    layout_.masks = add("masks", mask_type(std::ssize(diagonals)), places);
    const int values = add_values(places * bin.steps * format_.run);
    for_runs(structure.rows(), 4096, [&](int64_t first, int64_t end) {
      for (int64_t row = first; row < end; ++row) {
        const int64_t start =
            row / mapping_.positions() * bin.steps * unit_slots() + row % mapping_.positions() * format_.run;
        int64_t mask = 0;
        int64_t n = 0;
        int32_t entry = structure.offsets()[row];
        for (const int32_t column : structure.columns_of(row)) {
          while (diagonals[n] != column - row) ++n;
          mask |= int64_t{1} << n;
          if (values >= 0) tables_[values].set(start + n / format_.run * unit_slots() + n % format_.run, entry++);
        }
        tables_[layout_.masks].set(row, mask);
      }
    });
    set_interior_apart();
    return finish();
  }

  /// `blocks` is null for single entries, and `order` empty for columns as they are.
  std::optional<Arranged> slices(const Arranger::Blocks* blocks, const std::vector<int32_t>& order) {
    const Structure& structure = job_.structure;
    const LineGraph graph{blocks != nullptr ? blocks->offsets : structure.offsets(),
                          blocks != nullptr ? blocks->columns : structure.indices()[0].values, format_.block_rows,
                          format_.block_columns};
    const int64_t window =
        std::max<int64_t>(1 << 15, 8 * structure.profile().localities[0].usual_spread / format_.block_rows);
    const std::vector<int32_t> lines =
        format_.clustered ? clustered_lines(graph, Bin().places_in_block(mapping_), window) : std::vector<int32_t>();
    const Places places(graph.offsets, lines, {format_, mapping_}, job_.form.can_cut() && blocks == nullptr);
    const int64_t slots = places.starts.back() * unit_slots();
    if (slots * format_.block_rows * format_.block_columns > INT32_MAX) return std::nullopt;
    add_places(places);

    std::vector<int32_t> renumbered;
    if (!order.empty()) renumbered = renumbered_columns(order);
    for (size_t n = 0; n < job_.indices.size(); ++n) {
      const std::vector<int32_t>& own = n == 0 && !order.empty() ? renumbered : structure.indices()[n].values;
      add_indices(places, blocks != nullptr ? blocks->columns : own, n, slots);
    }
    blocks != nullptr ? add_blocks(places, *blocks, slots) : add_entries(places, slots);
    return finish();
  }

  Arranged merge_path() {
    const MergeTiles tiles(job_.structure.offsets(), mapping_);
    layout_.storage = Layout::Storage::MergePath;
    layout_.bins = tiles.bins;
    layout_.tiles = add("tiles", DType::I32, tiles.fields, std::identity());
    add_cuts(tiles.cut_rows, tiles.cut_offsets);
    return finish();
  }

  /// Nothing unless every block is full.
  std::optional<Arranged> tensor_blocks(const Arranger::Blocks& blocks) {
    if (std::ssize(blocks.entries) != job_.structure.entries()) return std::nullopt;
    layout_.storage = Layout::Storage::TensorBlocks;
    layout_.bins = {{.blocks = ceil_div(std::ssize(blocks.offsets) - 1, mapping_.warps)}};
    std::vector<int32_t> starts = blocks.offsets;
    starts.resize(layout_.blocks() * mapping_.warps + 1, starts.back());
    layout_.starts = add("starts", DType::I32, starts, std::identity());
    const int columns = add("columns", DType::I32, blocks.columns, std::identity());
    layout_.packed = {{job_.indices[0], columns, job_.structure.columns() / format_.block_columns}};
    const int values = add_values(std::ssize(blocks.entries));
    std::ranges::copy(blocks.entries, static_cast<int32_t*>(tables_[values].data.get()));
    return finish();
  }

 private:
  int64_t unit_slots() const { return mapping_.positions() * format_.run; }

  /// Most blocks of a large matrix of diagonals need not check their columns.
  void set_interior_apart() {
    constexpr int64_t kLeastBlocks = 8;
    const Bin all = layout_.bins[0];
    const int64_t rows = all.places_in_block(mapping_);
    const int64_t first = ceil_div(std::max<int64_t>(-layout_.diagonals.front(), 0), rows);
    const int64_t end = std::min(all.blocks, (job_.structure.columns() - layout_.diagonals.back()) / rows);
    if (end - first < kLeastBlocks) return;
    layout_.bins.clear();
    for (const auto& [from, to] : {std::pair<int64_t, int64_t>{0, first}, {first, end}, {end, all.blocks}}) {
      if (to > from)
        layout_.bins.push_back({.blocks = to - from,
                                .first_place = from * rows,
                                .first_slice = from * mapping_.warps,
                                .steps = all.steps,
                                .interior = from == first});
    }
  }

  int add(const std::string& name, DType dtype, int64_t count) {
    layout_.tables.push_back(tables_.emplace_back(prefix_ + name, dtype, count).spec);
    return static_cast<int>(tables_.size()) - 1;
  }

  template <class Items, class Number>
  int add(const std::string& name, DType dtype, const Items& items, Number number) {
    const int table = add(name, dtype, std::ssize(items));
    for_runs(std::ssize(items), 1 << 16, [&](int64_t first, int64_t end) {
      for (int64_t n = first; n < end; ++n) tables_[table].set(n, std::invoke(number, items[n]));
    });
    return table;
  }

  int add_values(int64_t count) {
    if (job_.values < 0) return -1;
    const int table = add("values", DType::I32, count);
    tables_[table].picks_values = true;
    layout_.tables[table].dtype = job_.form.region.tensors[job_.values].dtype;
    layout_.packed.push_back({job_.values, table});
    return table;
  }

  void add_cuts(const std::vector<int32_t>& rows, const std::vector<int32_t>& offsets) {
    if (rows.empty()) return;
    layout_.parameters.flag("cut", ", the longest rows cut");
    layout_.cut_rows = add("cut_rows", DType::I32, rows, std::identity());
    layout_.cut_offsets = add("cut_offsets", DType::I32, offsets, std::identity());
  }

  void add_places(const Places& places) {
    layout_.bins = places.bins;
    const int64_t longest = std::ranges::max(places.places, {}, &Place::length).length;
    layout_.lengths = add("lengths", narrowest_for(longest), places.places, &Place::length);
    if (!places.in_order) layout_.rows = add("rows", DType::I32, places.places, &Place::line);
    if (!places.uniform) layout_.starts = add("starts", DType::I32, places.starts, std::identity());
    if (job_.needs_entries()) layout_.firsts = add("firsts", DType::I32, places.places, &Place::first);
    add_cuts(places.cut_lines, places.cut_offsets);
    for (const Bin& bin : places.bins) {
      if (!bin.cut && bin.team == Bin::Team::Warp) layout_.parameters.flag("warp_teams", ", a warp for long rows");
      if (!bin.cut && bin.team == Bin::Team::Block) layout_.parameters.flag("block_teams", ", a block for heavy rows");
    }
  }

  /// Calls `visit` with each slice, each of its slots that is used, and that slot's number among those of the lines.
  template <class Visit>
  void for_slots(const Places& places, Visit visit) const {
    places.for_slices([&](const Bin& bin, int64_t slice, std::span<const Place> members) {
      const int64_t in_step = bin.lanes(mapping_) * format_.run;
      const int64_t step_slots = in_step * std::ssize(members);
      int64_t start = places.starts[slice] * unit_slots();
      for (const Place& place : members) {
        for (int64_t done = 0, slot = start; done < place.length; done += in_step, slot += step_slots) {
          for (int64_t n = 0; n < std::min(in_step, place.length - done); ++n)
            visit(slice, slot + n, place.first + done + n);
        }
        start += in_step;
      }
    });
  }

  std::vector<int32_t> renumbered_columns(const std::vector<int32_t>& order) {
    layout_.order = add("order", DType::I32, order, std::identity());
    std::vector<int32_t> numbers(order.size());
    for (int32_t n = 0; n < std::ssize(order); ++n) numbers[order[n]] = n;
    // Each row starts with its hottest columns, so that the lanes of one load share lines.
    const Structure& structure = job_.structure;
    std::vector<int32_t> columns(structure.entries());
    moved_entries_.resize(columns.size());
    for_runs(structure.rows(), 2048, [&](int64_t first, int64_t end) {
      std::vector<std::pair<int32_t, int32_t>> sorted;
      for (int64_t row = first; row < end; ++row) {
        sorted.clear();
        int32_t entry = structure.offsets()[row];
        for (const int32_t column : structure.columns_of(row)) sorted.emplace_back(numbers[column], entry++);
        std::ranges::sort(sorted);
        entry = structure.offsets()[row];
        for (const auto& [column, source] : sorted) {
          columns[entry] = column;
          moved_entries_[entry++] = source;
        }
      }
    });
    return columns;
  }

  void add_indices(const Places& places, const std::vector<int32_t>& indices, size_t number, int64_t slots) {
    std::vector<Range> ranges(places.starts.size() - 1, {0, format_.narrow ? 0 : INT32_MAX});
    if (format_.narrow) {
      places.for_slices([&](const Bin& /*bin*/, int64_t slice, std::span<const Place> members) {
        Range range{INT32_MAX, 0};
        for (const Place& place : members) {
          for (const int64_t index : std::span(indices).subspan(place.first, place.length))
            range = {std::min(range.low, index), std::max(range.high, index)};
        }
        ranges[slice] = {std::min(range.low, range.high), range.high};
      });
    }
    int64_t widest = 0;
    int64_t highest = 0;
    for (const Range& range : ranges) {
      widest = std::max(widest, range.high - range.low);
      highest = std::max(highest, range.high);
    }
    const DType type = widest <= UINT8_MAX ? DType::U8 : widest <= UINT16_MAX ? DType::I16 : DType::I32;
    const bool relative = type != DType::I32 && highest >> 8 * size_of(type) != 0;
    const auto base = [&](const Range& range) { return relative ? range.low : 0; };
    const std::string name = layout_.packed.empty() ? "columns" : fmt::format("indices{}", layout_.packed.size());
    const int table = add(name, type, slots);
    layout_.packed.push_back({job_.indices[number], table,
                              job_.structure.indices()[number].bound / format_.block_columns,
                              relative ? add(name + "_bases", DType::I32, ranges, base) : -1});
    if (type != DType::I32) layout_.parameters.add(name + "_bits", 8 * size_of(type), ", " + name + " of {0} bits");
    const Table& target = tables_[table];
    for_slots(places, [&](int64_t slice, int64_t slot, int64_t source) {
      target.set(slot, indices[source] - base(ranges[slice]));
    });
  }

  void add_entries(const Places& places, int64_t slots) {
    const int values = add_values(slots);
    if (values >= 0)
      for_slots(places, [&](int64_t, int64_t slot, int64_t source) {
        tables_[values].set(slot, moved_entries_.empty() ? source : moved_entries_[source]);
      });
  }

  void add_blocks(const Places& places, const Arranger::Blocks& blocks, int64_t slots) {
    const int64_t elements = format_.block_rows * format_.block_columns;
    if (std::ssize(blocks.entries) > job_.structure.entries()) layout_.masks = add("masks", mask_type(elements), slots);
    const int values = add_values(slots * elements);
    for_slots(places, [&](int64_t, int64_t slot, int64_t source) {
      const int64_t start = slot / unit_slots() * unit_slots() * elements + slot % unit_slots();
      int64_t mask = 0;
      for (int64_t n = 0; n < elements; ++n) {
        const int32_t entry = blocks.entries[source * elements + n];
        if (entry < 0) continue;
        mask |= int64_t{1} << n;
        if (values >= 0) tables_[values].set(start + n * unit_slots(), entry);
      }
      if (layout_.masks >= 0) tables_[layout_.masks].set(slot, mask);
    });
  }

  Arranged finish() { return {std::move(layout_), std::move(tables_)}; }

  const Job& job_;
  const Format& format_;
  const Mapping& mapping_;
  const std::string& prefix_;
  Layout layout_;
  std::vector<Table> tables_;
  std::vector<int32_t> moved_entries_;  // where columns are renumbered, the entry that takes each one's place
};

}  // namespace

// The system gives zeroed pages only as they are touched, and then to all cores at once.
Table::Table(std::string name, DType dtype, int64_t count)
    : spec(TensorSpec::contiguous(std::move(name), dtype, {count})),
      data(std::calloc(count + 1, size_of(dtype)), std::free) {
  if (!data) throw std::bad_alloc();
}

std::string Arranger::key_of(const Choice& choice) {
  const auto& [format, mapping] = choice;
  return fmt::format("{} {} {} {} {}", format.parameters().key(),
                     format.kind == Format::Kind::MergePath ? mapping.unroll : format.patience, mapping.positions(),
                     mapping.lanes, mapping.warps);
}

std::optional<Arranged> Arranger::arrange(const Choice& choice) {
  const auto& [format, mapping] = choice;
  if (format.kind == Format::Kind::InPlace) return Arranged{strategy::ragged::in_place(job_.form, mapping)};
  TableMaker maker(job_, choice, prefix_);
  if (format.kind == Format::Kind::MergePath) return maker.merge_path();
  if (format.kind == Format::Kind::Diagonals) return maker.diagonals();
  if (format.renumbered) {
    if (by_heat_.empty()) by_heat_ = columns_by_heat(job_.structure);
    return maker.slices(nullptr, by_heat_);
  }
  if (format.block_rows * format.block_columns == 1) return maker.slices(nullptr, {});
  const auto [blocks, is_new] = blocks_.try_emplace({format.block_rows, format.block_columns});
  if (is_new) blocks->second = blocks_of(job_.structure, format.block_rows, format.block_columns);
  return format.kind == Format::Kind::TensorBlocks ? maker.tensor_blocks(blocks->second)
                                                   : maker.slices(&blocks->second, {});
}

}  // namespace warpsmith::sparse
