// Sparse operators as graphs. Nothing here knows how they will run.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "apps/sparse/structure.h"
#include "ir/graph.h"

namespace warpsmith::sparse {

/// A graph, and the structures that some of its inputs hold.
struct Operator {
  /// Each int is a place among the graph's inputs.
  struct Matrix {
    std::shared_ptr<const Structure> structure;
    int offsets = -1;
    std::vector<int> indices;
    int values = -1;  // which change seldom, and so may be stored in another order
  };

  Graph graph;
  std::vector<Matrix> matrices;
};

struct OperatorOptions {
  std::string reduce = "sum";  // or "mean", "min" or "max"
  double slope = 0.2;          // of GATv2's leaky ReLU
  double dropout = 0;          // the share of attention weights that the operand "seed" drops
  /// Work on "x" before a matmul, and on its result after. Each has one output, and its first input is that tensor;
  /// the others are operands, by name.
  std::optional<Graph> before;
  std::optional<Graph> after;
};

/// The graph's inputs are `operands`, which are told apart by name, and then the offsets and index arrays of each
/// structure, as i32. A second structure is the transpose of the first.
///
///   matmul              [values] x [bias]               out[i] = reduce over j of values[i, j] * x[j], + bias
///   sum_gradient        gradient                        of the matmul's sum or mean with no values
///   extreme_gradient    x gradient                      of the matmul's min or max, shared evenly among ties
///   sampled             [values] left right             out[i, j] = values[i, j] * dot(left[i], right[j])
///   pairs               left right                      out[i] = sum of left[second index] * right[first index]
///   gatv2               source target weight [seed]     out, and the logarithm of each softmax's sum
///   transformer         query key value [seed]          likewise
///   gatv2_gradient, transformer_gradient                the same operands, and out, log_sum and gradient
///
/// Attention may have features for each entry, "edge", whose gradient comes last and needs "transposed_edge" too.
Operator make_operator(std::string_view name, std::vector<std::shared_ptr<const Structure>> structures,
                       const std::vector<TensorSpec>& operands, const OperatorOptions& options = {});

}  // namespace warpsmith::sparse
