#pragma once

#include "ir/graph.h"

namespace warpsmith {

/// Whether a node sums outer products of two tensors' entries over ragged rows, which is a GEMM for each row.
bool sums_outer_products(const Graph& graph, const Node& node);

}  // namespace warpsmith
