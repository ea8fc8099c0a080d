#include "apps/solve/views.h"

#include <algorithm>

namespace warpsmith::solve {
namespace {

constexpr int64_t kShortestSegment = 32;
constexpr int64_t kLongestSegment = 256;
constexpr int64_t kWarpsOfAGpu = 4096;

std::span<const int32_t> order_of(const Tables& tables, const Model::View& view) {
  return std::span(tables.numbers)
      .subspan(tables.starts.at(view.name("order")), tables.sizes.at(named("factors", view.kind)));
}

void add_segments(const Model::View& view, const Table& rows, int64_t longest, Tables& tables) {
  Table offsets, owners, segments;
  for (int32_t row = 0; row + 1 < std::ssize(rows); ++row) {
    segments.push_back(static_cast<int32_t>(owners.size()));
    for (int64_t first = rows[row]; first < rows[row + 1]; first += longest) {
      offsets.push_back(static_cast<int32_t>(first));
      owners.push_back(row);
    }
  }
  offsets.push_back(rows.back());
  segments.push_back(static_cast<int32_t>(owners.size()));
  tables.sizes[view.name("segments")] = std::ssize(owners);
  tables.add(view.name("offsets"), offsets);
  tables.add(view.name("owners"), owners);
  tables.add(view.name("segments"), segments);
}

}  // namespace

Table places_in(const Tables& tables, const Model::View& view) {
  const std::span<const int32_t> order = order_of(tables, view);
  Table places(order.size());
  for (int32_t place = 0; place < std::ssize(order); ++place) places[order[place]] = place;
  return places;
}

void add_views(const Problem& problem, const Model& model, bool fills_gpu, Tables& tables) {
  for (int set = 0; set < std::ssize(model.sets); ++set) {
    const Variables& given = problem.variables[set];
    tables.sizes[named("variables", set)] = given.count();
    tables.add(named("fixed", set), Table(given.fixed.begin(), given.fixed.end()));
  }
  for (const Model::View& view : model.views) {
    const Factors& kind = problem.factors[view.kind];
    tables.sizes[named("factors", view.kind)] = kind.count();
    const Buckets rows(kind.slots[view.slot].indices, problem.variables[view.set].count());
    tables.add(view.name("order"), rows.order);
    for (int slot = 0; slot < std::ssize(kind.slots); ++slot) {
      if (slot != view.slot)
        tables.add(named("variable", view.kind, view.slot, slot), rows.sorted(kind.slots[slot].indices));
    }
    const int64_t even = fills_gpu ? kind.count() / kWarpsOfAGpu / kShortestSegment * kShortestSegment : INT32_MAX;
    view.set == model.eliminated
        ? tables.add(view.name("offsets"), rows.offsets)
        : add_segments(view, rows.offsets, std::clamp(even, kShortestSegment, kLongestSegment), tables);
  }
  for (const Model::View& from : model.views) {
    for (const Model::View& to : model.views) {
      if (from.kind != to.kind || model.is_base(from) == model.is_base(to)) continue;
      const Table places = places_in(tables, to);
      tables.add(named("place", from.kind, from.slot, to.slot),
                 transformed(order_of(tables, from), [&](int32_t factor) { return places[factor]; }));
    }
  }
}

}  // namespace warpsmith::solve
