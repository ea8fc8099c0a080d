#include "apps/sparse/choice.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "compiler/strategy/ragged/ragged.h"
#include "compiler/strategy/ragged/steps.h"

namespace warpsmith::sparse {
namespace {

using FormatKind = Format::Kind;

constexpr int64_t kSortedWindow = 4096;
constexpr int64_t kMostHeldWords = 80;
constexpr double kLeastDiagonalFill = 0.4;
/// Columns that fit in a multiprocessor's cache when they lie together.
constexpr double kCachedColumns = 40000;

int64_t power_above(double value) { return std::bit_ceil(static_cast<uint64_t>(std::max(1.0, std::ceil(value)))); }

class Chooser {
 public:
  Chooser(const Job& job, const Target& target)
      : job_(job),
        target_(target),
        profile_(job.structure.profile()),
        scalar_(job.form.channels.empty() && job.form.heads.empty()),
        needs_entries_(job.needs_entries()),
        renumbers_(scalar_ && !needs_entries_ && job.indices.size() == 1 &&
                   profile_.hot_share(kCachedColumns) >
                       2 * kCachedColumns / static_cast<double>(job.structure.columns()) &&
                   strategy::ragged::can_renumber(job.form, job.indices[0])) {}

  std::vector<Choice> run() {
    for (const Mapping& channels : strategy::ragged::channel_mappings(job_.form, target_)) {
      for (const Mapping& mapping : with_lanes(channels)) {
        in_place(mapping);
        if (std::ranges::count(job_.indices, -1) > 0) continue;
        for (const Profile::Blocking& blocking : profile_.blockings) slices(mapping, blocking);
        diagonals(mapping);
      }
    }
    merge_path();
    tensor_blocks();
    return std::move(choices_);
  }

 private:
  /// Whether a block that has more rows, or better chosen ones, would find more of their operands in L1.
  bool shares_columns() const {
    const Profile::Locality& locality = profile_.localities[0];
    return !scalar_ && std::min(locality.distinct, locality.distinct_in_cluster) < 0.6;
  }

  void merge_path() {
    if (!strategy::ragged::suits_merge_path(job_.form)) return;
    const int64_t lanes = std::clamp<int64_t>(power_above(profile_.mean / 8), 1, target_.subgroup_size());
    for (const int64_t unroll : {4, 8})
      add({FormatKind::MergePath}, {.subgroup = target_.subgroup_size(), .lanes = lanes}, unroll);
  }

  void tensor_blocks() {
    using strategy::ragged::kTensorBlock;
    if (profile_.blockings.back().rows != kTensorBlock ||
        !strategy::ragged::suits_tensor_blocks(job_.form, job_.values, job_.indices[0]))
      return;
    const int64_t channels = volume(job_.form.channels);
    for (const int64_t vector : {8, 4, 2, 1}) {
      if (channels % (8 * vector) != 0 || (vector < 4 && channels % (16 * vector) == 0)) continue;
      for (const int64_t unroll : {2, 4})
        choices_.push_back({{FormatKind::TensorBlocks, kTensorBlock, kTensorBlock},
                            {.subgroup = target_.subgroup_size(),
                             .vector = vector,
                             .channel_lanes = 8,
                             .unroll = unroll,
                             .warps = 4}});
    }
  }

  std::vector<Mapping> with_lanes(Mapping mapping) const {
    std::vector<Mapping> mappings;
    for (mapping.lanes = 1; mapping.lanes <= mapping.positions(); mapping.lanes *= 2) {
      for (const int64_t warps : {8, 4, 16}) {
        if (warps == 16 && !shares_columns()) continue;
        mapping.warps = warps;
        for (const bool apart : {false, true}) {
          mapping.features_slowest = apart;
          if (!apart || mapping.feature_blocks(job_.form) > 1) mappings.push_back(mapping);
        }
      }
    }
    return mappings;
  }

  void add(const Format& format, Mapping mapping, int64_t unroll) {
    mapping.unroll = unroll;
    const int64_t channels = mapping.tiles * mapping.vector;
    const int64_t held =
        unroll * format.run * format.block_columns * (channels + format.block_rows) + format.block_rows * channels;
    if (held > kMostHeldWords && !choices_.empty()) return;
    // Tables that fit in the cache are better left there for the next call.
    const bool large = 8 * job_.structure.entries() > target_.l2_bytes / 4;
    for (const bool streams : {true, false}) {
      mapping.streams = streams;
      if (!streams || (large && format.kind >= FormatKind::Slices)) choices_.push_back({format, mapping});
    }
  }

  void in_place(const Mapping& mapping) {
    if (job_.form.reduces_channels && mapping.lanes < mapping.positions()) return;
    for (const int64_t unroll : {2, 4}) add({}, mapping, unroll);
  }

  void slices(const Mapping& mapping, const Profile::Blocking& blocking) {
    const auto elements = static_cast<double>(blocking.rows * blocking.columns);
    if (blocking.rows == strategy::ragged::kTensorBlock || (elements > 1 && needs_entries_)) return;
    const double slots_per_entry = static_cast<double>(blocking.rows) / (elements * blocking.fill);
    const double mean = profile_.mean * slots_per_entry;
    const auto lanes = static_cast<double>(mapping.lanes);
    if (lanes > 2 * mean && lanes > 1) return;

    // A lane may take as long as a fair share of all the work, and longer if most rows need that.
    const double share =
        mean * static_cast<double>(ceil_div(job_.structure.rows(), blocking.rows) * mapping.feature_blocks(job_.form)) *
        target_.subgroup_size() /
        static_cast<double>(mapping.positions() * target_.multiprocessors * target_.threads_per_multiprocessor);
    const int64_t patience =
        std::max({std::min<int64_t>(power_above(share / 2), 128), power_above(2 * mean / lanes), int64_t{8}});
    Format format{FormatKind::Slices, blocking.rows, blocking.columns};
    format.narrow = volume(job_.form.heads + job_.form.channels) <= 16;
    for (const int64_t run : {1, 2, 4}) {
      format.run = run;
      for (const int64_t entries : {1, 2, 4, 8}) {
        if (entries < run || (entries == 1 && elements == 1 && mean > 2 * lanes)) continue;
        for (const int64_t factor : {1, 4}) {
          format.patience = patience * factor;
          const bool all_light =
              static_cast<double>(profile_.longest) * slots_per_entry <= static_cast<double>(format.patience) * lanes;
          orders(format, mapping, entries / run, all_light);
          if (all_light) break;
        }
      }
    }
  }

  void orders(Format format, const Mapping& mapping, int64_t unroll, bool all_light) {
    const bool even = profile_.deviation < 0.05 * profile_.mean;
    const bool skewed = renumbers_ && format.block_rows == 1;
    const Profile::Locality& locality = profile_.localities[0];
    if (shares_columns() && locality.distinct_in_cluster < 0.85 * locality.distinct) {
      Format clustered = format;
      clustered.clustered = true;
      add(clustered, mapping, unroll);
    }
    for (const int64_t window : {int64_t{0}, kSortedWindow}) {
      if (window > 0 && even) continue;
      format.window = window;
      for (const bool uniform : {false, true}) {
        if (uniform && (window > 0 || !all_light || static_cast<double>(profile_.longest) > 4 * profile_.mean))
          continue;
        format.uniform = uniform;
        for (const bool renumbered : {false, true}) {
          format.renumbered = renumbered;
          if (!renumbered || skewed) add(format, mapping, unroll);
        }
      }
    }
  }

  void diagonals(const Mapping& mapping) {
    const int64_t count = std::ssize(profile_.diagonals);
    if (count == 0 || mapping.lanes > 1 || !profile_.canonical || job_.indices.size() > 1 || needs_entries_ ||
        profile_.mean < kLeastDiagonalFill * static_cast<double>(count)) {
      return;
    }
    for (const int64_t run : {1, 4}) {
      const int64_t steps = ceil_div(count, run);
      int64_t before = 0;
      for (const int64_t entries : {4, 9, 16, 32}) {
        const int64_t unroll = ceil_div(steps, ceil_div(steps * run, entries));
        if (unroll != std::exchange(before, unroll)) add({.kind = FormatKind::Diagonals, .run = run}, mapping, unroll);
      }
    }
  }

  const Job& job_;
  const Target& target_;
  const Profile& profile_;
  bool scalar_;
  bool needs_entries_;
  bool renumbers_;
  std::vector<Choice> choices_;
};

}  // namespace

bool Job::needs_entries() const {
  const Terms& terms = form.region.terms;
  const auto needs = [&](TermId id) {
    const Term& term = terms[id];
    const bool packed = term.tensor == values || std::ranges::count(indices, term.tensor) > 0;
    return !(packed && form.loads_entry(id)) && (term.index.uses(form.entry.name) || term.guard.uses(form.entry.name));
  };
  return std::ranges::any_of(form.live(), needs) ||
         std::ranges::any_of(form.region.stores,
                             [&](const Region::Store& store) { return form.region.per_column(store); });
}

int64_t Format::piece(const Mapping& mapping) const {
  return mapping.positions() * mapping.warps * std::clamp<int64_t>(patience, 32, 256);
}

Parameters Format::parameters() const {
  Parameters p;
  if (kind == Kind::InPlace) return p.flag("in_place", "rows as they lie");
  if (kind == Kind::MergePath) return p.flag("merge_path", "rows as they lie, cut along the merge path");
  if (kind == Kind::TensorBlocks) return p.add("tensor_blocks", block_rows, "{0} x {0} blocks on the tensor cores");
  kind == Kind::Diagonals ? p.flag("diagonals", "diagonals")
  : uniform               ? p.flag("even_slices", "even slices")
                          : p.flag("slices", "slices");
  if (block_rows * block_columns > 1)
    p.add("block_rows", block_rows, " of {0}").add("block_columns", block_columns, " x {0} blocks");
  if (run > 1) p.add("run", run, " in runs of {0}");
  if (window > 0) p.add("window", window, ", sorted among {0} rows");
  if (clustered) p.flag("clustered", ", rows in clusters");
  if (kind == Kind::Slices && !uniform) p.add("patience", patience, ", up to {0} for a lane");
  if (renumbered) p.flag("renumbered", ", hot columns first");
  return p;
}

std::vector<Choice> choices_for(const Job& job, const Target& target) { return Chooser(job, target).run(); }

}  // namespace warpsmith::sparse
