#pragma once

#include "ir/graph.h"

namespace warpsmith {

/// Rewrites the cases that no kernel should have to know:
///   a reduction of nothing    ->  a constant
///   a reduction of positions alone ->  an index expression, if it is linear
///   a shifted scan            ->  the scan of its shifted operand
///   a scatter that overwrites ->  the last update's place by an atomic max, then a gather, so that the last one wins
///   a scatter of a small type ->  one of 32 bits between casts
Graph normalize(const Graph& graph);

}  // namespace warpsmith
