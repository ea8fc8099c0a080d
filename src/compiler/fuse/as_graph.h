#pragma once

#include "compiler/fuse/region.h"
#include "ir/graph.h"

namespace warpsmith {

/// A graph that computes what `region` does on flat tensors, so that the evaluator can be its reference. Unless each
/// store fills its tensor, the tensors that are written are the last inputs too, and the outputs, named "NAME.new", are
/// their new values.
Graph as_graph(const Region& region);

}  // namespace warpsmith
