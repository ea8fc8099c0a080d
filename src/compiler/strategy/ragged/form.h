#pragma once

#include <map>
#include <optional>

#include "compiler/fuse/ragged.h"

namespace warpsmith::strategy::ragged {

/// A ragged region as its kernels see it. Its one column axis is the entry, and its reductions and stores have lost the
/// guards that kept them to a row. A softmax has become a maximum and a sum.
struct Form {
  Region region;
  RaggedSpan span;
  Axis row;
  Axis entry;
  /// The other axes of a row. Neighbouring lanes take neighbouring channels.
  Axes heads;
  Axes channels;
  /// Whether each entry has reductions over the channels, such as a dot product, which their lanes share.
  bool reduces_channels = false;

  /// The reductions over the entries, and how many passes must end before each term is known.
  std::vector<TermId> reductions;
  std::vector<int> levels;
  /// Sums of multiples of exp(x - max), with that maximum. They are rescaled as it grows, and so share its pass.
  std::map<TermId, TermId> scaled;

  /// The axes of the results, other than the row.
  Axes features() const { return {region.rows.begin() + 1, region.rows.end()}; }
  int passes() const;
  /// Whether pieces of a row can be walked apart, and their reductions joined afterwards.
  bool can_cut() const;
  /// The terms that the stores need.
  std::vector<TermId> live() const { return region.terms.needed_by(region.stored_terms()); }
  /// Whether a term is the plain load of the entry's own element.
  bool loads_entry(TermId id) const;
  /// The Lookups of the entry's own element of a tensor.
  std::vector<TermId> lookups_of(int tensor) const;
  /// Whether a term is exp(x - max) for this maximum of x.
  bool is_weight(TermId id, TermId maximum) const;
};

/// Nothing unless the region is ragged. Without `share_lanes`, each thread makes an entry's reductions alone.
std::optional<Form> form_of(const Region& region, bool share_lanes = true);

}  // namespace warpsmith::strategy::ragged
