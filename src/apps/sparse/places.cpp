#include "apps/sparse/places.h"

#include <algorithm>
#include <array>

namespace warpsmith::sparse {

Places::Places(std::span<const int32_t> offsets, std::span<const int32_t> order, const Choice& choice, bool may_cut)
    : starts{0}, choice_(choice) {
  const auto& [format, mapping] = choice;
  const auto lines = static_cast<int32_t>(offsets.size() - 1);
  const int64_t piece = format.piece(mapping);
  std::vector<Place> light;
  std::vector<Place> medium;
  std::vector<Place> heavy;
  std::vector<Place> pieces;
  light.reserve(lines);
  for (int32_t n = 0; n < lines; ++n) {
    const int32_t line = order.empty() ? n : order[n];
    const Place whole{line, offsets[line], offsets[line + 1] - offsets[line]};
    if (whole.length <= format.patience * mapping.lanes || format.uniform) {
      light.push_back(whole);
    } else if (whole.length <= format.patience * mapping.positions()) {
      medium.push_back(whole);
    } else if (whole.length < 2 * piece || !may_cut) {
      heavy.push_back(whole);
    } else {
      for (int64_t done = 0; done < whole.length; done += piece) {
        pieces.push_back({line, static_cast<int32_t>(whole.first + done),
                          static_cast<int32_t>(std::min(piece, whole.length - done))});
      }
      cut_lines.push_back(line);
      cut_offsets.push_back(static_cast<int32_t>(pieces.size()));
    }
  }

  // Lines that take as many steps keep their order, and so their neighbours.
  const auto sort = [&](std::span<Place> some, int64_t step) {
    std::ranges::stable_sort(some, std::greater{}, [&](const Place& place) { return ceil_div(place.length, step); });
  };
  sort(heavy, mapping.positions() * mapping.warps * format.run);
  sort(medium, mapping.positions() * format.run);
  const int64_t window = format.clustered ? Bin().places_in_block(mapping) : format.window;
  const int64_t step = mapping.lanes * format.run;
  if (window > 0) {
    for_runs(std::ssize(light), 64 * window, [&](int64_t first, int64_t end) {
      for (; first < end; first += window) sort(std::span(light).subspan(first, std::min(window, end - first)), step);
    });
  }
  in_order = window == 0 && std::ssize(light) == lines;
  uniform = format.uniform;
  // The longest start first, so that the short ones fill in behind them.
  add_bin({Bin::Team::Block}, heavy, lines);
  add_bin({Bin::Team::Block, true}, pieces, lines);
  add_bin({Bin::Team::Warp}, medium, lines);
  add_bin({Bin::Team::Lanes}, light, lines);
}

void Places::add_bin(Bin bin, std::span<const Place> members, int32_t lines) {
  if (members.empty()) return;
  const Format& format = choice_.format;
  const Mapping& mapping = choice_.mapping;
  bin.blocks = ceil_div(std::ssize(members), bin.places_in_block(mapping));
  bin.first_place = std::ssize(places);
  bin.first_slice = std::ssize(starts) - 1;
  places.insert(places.end(), members.begin(), members.end());
  places.resize(bin.first_place + bin.blocks * bin.places_in_block(mapping), {lines});

  const auto steps_of = [&](std::span<const Place> some) {
    return ceil_div(std::ranges::max(some, {}, &Place::length).length, bin.lanes(mapping) * format.run);
  };
  const std::span<const Place> all = std::span(places).subspan(bin.first_place);
  bin.steps = steps_of(all);
  const int64_t each = std::ssize(all) / slices_of(bin);
  for (int64_t slice = 0; slice < slices_of(bin); ++slice) {
    const int64_t steps = uniform ? bin.steps : steps_of(all.subspan(slice * each, each));
    starts.push_back(starts.back() + steps * (bin.team == Bin::Team::Block ? mapping.warps : 1));
  }
  bins.push_back(bin);
}

void Places::for_slices(const std::function<void(const Bin&, int64_t, std::span<const Place>)>& visit) const {
  for (const Bin& bin : bins) {
    const int64_t each = bin.blocks * bin.places_in_block(choice_.mapping) / slices_of(bin);
    for_runs(slices_of(bin), bin.team == Bin::Team::Block ? 16 : 2048 / each, [&](int64_t first, int64_t end) {
      for (int64_t slice = first; slice < end; ++slice)
        visit(bin, bin.first_slice + slice, std::span(places).subspan(bin.first_place + slice * each, each));
    });
  }
}

MergeTiles::MergeTiles(std::span<const int32_t> offsets, const Mapping& mapping) {
  constexpr int64_t kMostSteps = 256;
  const auto size = static_cast<int32_t>(32 * mapping.warps * mapping.unroll);
  const auto rows = static_cast<int32_t>(offsets.size() - 1);
  std::array<std::vector<int32_t>, 3> tiles;  // of pieces, of few rows, and of many
  const auto is_long = [&](int32_t row) { return offsets[row + 1] - offsets[row] > kMostSteps * mapping.lanes; };
  for (int32_t first = 0, end = 1; first < rows; first = end++) {
    if (offsets[end] - offsets[first] > size) {
      for (int64_t entry = offsets[first]; entry < offsets[end]; entry += size)
        tiles[0].insert(tiles[0].end(), {first, 1, static_cast<int32_t>(entry),
                                         static_cast<int32_t>(std::min<int64_t>(size, offsets[end] - entry))});
      cut_rows.push_back(first);
      cut_offsets.push_back(static_cast<int32_t>(tiles[0].size() / 4));
      continue;
    }
    while (end < rows && offsets[end + 1] - offsets[first] + end - first < size && is_long(end) == is_long(first))
      ++end;
    std::vector<int32_t>& into = tiles[is_long(first) ? 1 : 2];
    into.insert(into.end(), {first, end - first, offsets[first], offsets[end] - offsets[first]});
  }
  const std::array<Bin, 3> kinds = {Bin{Bin::Team::Block, true}, {Bin::Team::Warp}, {Bin::Team::Lanes}};
  for (size_t n = 0; n < tiles.size(); ++n) {
    if (tiles[n].empty()) continue;
    bins.emplace_back(kinds[n]).blocks = std::ssize(tiles[n]) / 4;
    fields.insert(fields.end(), tiles[n].begin(), tiles[n].end());
  }
}

}  // namespace warpsmith::sparse
