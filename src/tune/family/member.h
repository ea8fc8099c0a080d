#pragma once

#include "compiler/codegen/sizing.h"
#include "tune/family/source.h"
#include "tune/tune.h"
#include "warpsmith/error.h"

namespace warpsmith::family {

/// No one schedule serves a range of sizes, though each may have its own.
class Irregular : public InputError {
 public:
  using InputError::InputError;
};

/// One schedule, with the facts under which it is valid.
struct Member {
  Box served;
  Box built;                          // the schedule's sizes count its steps. It holds `served`
  std::vector<Condition> conditions;  // on those steps
  Graph graph;                        // in terms of those steps
  Tuned tuned;                        // at the usual sizes
  Sizing sizing;

  bool holds(const Extents& values) const;
  Graph graph_at(const Extents& values) const;
  /// Its code, with the numbers for these sizes.
  Compiled at(const Extents& values) const;
};

/// Plans and tunes `graph`, which is the source's over `built`, and proves that it stays in bounds. As a check, the
/// judge takes it at both ends of `served`, and at `example` if that is among them. Irregular if it is not accepted.
Member make_member(const Source& source, const Graph& graph, Box served, Box built, const Extents& example,
                   const std::shared_ptr<Device>& device, const TuneOptions& options);

}  // namespace warpsmith::family
