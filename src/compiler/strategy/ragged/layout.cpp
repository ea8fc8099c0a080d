#include "compiler/strategy/ragged/layout.h"

#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/strategy.h"
#include "ir/support/ranges.h"

namespace warpsmith::strategy::ragged {
namespace {

constexpr int64_t kMostChannelsOfThread = 32;

int64_t lanes_for(int64_t count, int64_t most) { return std::min(most, next_power_of_two(count)); }

/// The channels in one load of the narrowest tensor that is read for each entry.
int64_t widest_vector(const Form& form, const Target& target) {
  if (form.channels.empty()) return 1;
  const std::vector<bool> varies = form.region.terms.varying({form.entry}, {form.entry});
  int size = 8;
  for (const TermId id : form.live()) {
    const Term& term = form.region.terms[id];
    if (term.kind == Term::Kind::Load && varies[id] && uses_any(term.index, form.channels))
      size = std::min(size, size_of(term.dtype));
  }
  return dividing_vector(form.channels.back().extent, std::min(target.memories().vector_bytes / size, 8));
}

}  // namespace

int64_t Mapping::feature_blocks(const Form& form) const {
  return ceil_div(volume(form.heads), head_lanes) * ceil_div(volume(form.channels), channel_lanes * tiles * vector);
}

Parameters Mapping::parameters(const Form& form) const {
  Parameters p;
  p.add("lanes", lanes, "; {0} lane{s} a row")
      .add("unroll", unroll, ", {0} step{s} at once")
      .add("warps", warps, ", {0} warps");
  if (!form.channels.empty()) {
    p.add("tiles", tiles, ", channels {0}")
        .add("channel_lanes", channel_lanes, " x {0} lanes")
        .add("vector", vector, " x {0}");
  }
  if (head_lanes > 1) p.add("head_lanes", head_lanes, ", {0} heads a warp");
  if (features_slowest) p.flag("features_slowest", ", a part of the features at a time");
  if (streams) p.flag("streams", ", streamed");
  return p;
}

std::vector<Mapping> channel_mappings(const Form& form, const Target& target) {
  const int64_t subgroup = target.subgroup_size();
  const int64_t vector = widest_vector(form, target);
  const int64_t vectors = volume(form.channels) / vector;
  std::vector<Mapping> mappings;
  // With fewer lanes, a warp's load would take only a part of each line that it touches.
  const int64_t fewest = std::min<int64_t>(lanes_for(vectors, subgroup), form.reduces_channels ? 2 : 4);
  for (int64_t lanes = lanes_for(vectors, subgroup); lanes >= fewest; lanes /= 2) {
    const int64_t whole = ceil_div(vectors, lanes);
    if (form.reduces_channels) {
      if (whole * vector > (mappings.empty() ? kMostChannelsOfThread : kMostChannelsOfThread / 2)) break;
      mappings.push_back({subgroup, vector, lanes, whole, lanes_for(volume(form.heads), subgroup / lanes)});
      continue;
    }
    if (whole <= 4 && whole * vector <= kMostChannelsOfThread / 2) mappings.push_back({subgroup, vector, lanes, whole});
    if (whole > 1) mappings.push_back({subgroup, vector, lanes, 1});
  }
  return mappings;
}

int64_t Bin::lanes(const Mapping& mapping) const {
  return team == Team::Lanes ? mapping.lanes : mapping.positions() * (team == Team::Block ? mapping.warps : 1);
}

int64_t Layout::blocks() const { return sum_over(bins, &Bin::blocks); }

Layout in_place(const Form& form, const Mapping& mapping, Bin::Team team) {
  Layout layout{.bins = {{team}}};
  layout.bins[0].blocks = ceil_div(form.row.extent, layout.bins[0].places_in_block(mapping));
  layout.parameters.flag("in_place", "rows as they lie");
  if (team == Bin::Team::Block) layout.parameters.flag("block_teams", ", a block for each");
  return layout;
}

}  // namespace warpsmith::strategy::ragged
