// A few elements of a GEMM's result, computed from its operands, so that the whole need not be stored for them.
#pragma once

#include "ir/graph.h"

namespace warpsmith {

/// The depth of the GEMMs from which `result` is made by elementwise work and views, if nothing but `readers` needs
/// them; otherwise 0.
int64_t private_gemm_depth(const Graph& graph, NodeId result, const std::vector<NodeId>& readers);

/// What graph.gather(result, {places}, {bound}, index) gives, without reading those GEMMs.
NodeId sampled(Graph& graph, NodeId result, NodeId places, const Index& bound, const std::vector<Index>& index);

}  // namespace warpsmith
