// Register tiling for stencils. A thread takes a strip of several lines, which share the loads of their neighbours, and
// in a stencil of several steps also the earlier steps' results.
#include <algorithm>

#include "compiler/fuse/parts.h"
#include "compiler/fuse/unrolling.h"
#include "compiler/strategy/tiling.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kFewestStencilLoads = 4;
constexpr int64_t kTallestStrip = 8;
constexpr int64_t kFewestStrips = 1 << 14;  // with fewer, the launch takes most of the time
constexpr int64_t kMostStripTerms = 1200;
constexpr double kMostLoadsKept = 0.85;

int64_t loads_in(const Region& region) {
  int64_t count = 0;
  for (TermId id = 0; id < region.terms.size(); ++id) count += region.terms[id].kind == Term::Kind::Load ? 1 : 0;
  return count;
}

/// Whether it reads one tensor at two places a step of `line` apart.
bool reads_next_line(const Region& region, const Axis& line) {
  std::vector<Term> loads;
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].kind == Term::Kind::Load && region.terms[id].index.uses(line.name))
      loads.push_back(region.terms[id]);
  }
  const Axis inner = {line.name, line.extent - 1};
  return std::ranges::any_of(loads, [&](const Term& load) {
    const Index next = load.index.substitute({{line.name, inner.index() + 1}});
    return std::ranges::any_of(loads, [&](const Term& other) {
      return other.tensor == load.tensor && other.index.substitute({{line.name, inner.index()}}) == next;
    });
  });
}

Region in_strips(const Region& region, const Axis& line, int64_t height) {
  const Axis strip = {line.name, line.extent / height};
  const Axis inside = {"in_strip", height};
  Axes rows = region.rows;
  std::ranges::replace(rows, line, strip);
  return unrolled(rebound(region, rows + Axes{inside}, {}, {{line.name, position_in({strip, inside})}}), inside);
}

}  // namespace

void offer_stencil_strips(const Region& region, const Context& context, Plans& plans) {
  if (!region.columns.empty() || region.rows.size() < 2 || !region.sizes.empty() || !is_plain(region) ||
      region.has(Term::Kind::Lookup) || volume(region.rows) < 2 * kFewestStrips ||
      loads_in(region) < kFewestStencilLoads)
    return;
  const Tiling tiling = in_memory_order(region);
  if (tiling.rows.size() < 2 || !reads_next_line(region, tiling.rows.end()[-2])) return;
  const Axis line = tiling.rows.end()[-2];
  const auto fits = [&](int64_t height) {
    return line.extent % height == 0 && line.extent > height && height * region.terms.size() <= kMostStripTerms &&
           volume(region.rows) >= height * kFewestStrips;
  };
  int64_t height = kTallestStrip;
  while (height > 1 && !fits(height)) height /= 2;
  if (height == 1) return;
  const Region strips = in_strips(region, line, height);
  if (static_cast<double>(loads_in(strips)) > kMostLoadsKept * static_cast<double>(height * loads_in(region))) return;
  Plans own;
  offer_maps(strips, context, own);
  for (Plan& plan : own) {
    plan.subject = summary(region);
    plan.parameters.add("strip_lines", height, "; strips of {0} lines");
    plans.push_back(std::move(plan));
  }
}

}  // namespace warpsmith::strategy
