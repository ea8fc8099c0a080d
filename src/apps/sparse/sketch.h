#pragma once

#include <map>

#include "apps/sparse/operators.h"

namespace warpsmith::sparse {

/// Builds an Operator in terms of rows and entries. Floats are computed in the widest type among the operands, and in
/// float32 at least.
class Sketch {
 public:
  Sketch(std::vector<std::shared_ptr<const Structure>> structures, const std::vector<TensorSpec>& operands);

  bool has(const std::string& name) const { return operands_.contains(name); }
  /// An operand as it is stored, and in the type of the computation.
  NodeId stored(const std::string& name) const;
  NodeId operand(const std::string& name) { return widened(stored(name)); }
  /// The same, or an InputError unless it has this shape.
  NodeId operand(const std::string& name, const Extents& shape);
  Extents shape(NodeId id) const { return graph.extents(id); }
  const Structure& structure(size_t matrix) const;

  NodeId widened(NodeId id) { return graph.convert(Op::Cast, id, type_); }
  NodeId number(double value) { return graph.constant(type_, value); }
  NodeId operator()(Op op, std::vector<NodeId> operands) { return graph.elementwise(op, std::move(operands)); }
  /// `id` with more dimensions after its own, or before them.
  NodeId spread(NodeId id, const Extents& shape);
  NodeId tiled(NodeId id, const Extents& shape);
  NodeId sum_of_last(NodeId id);
  /// The output of `piece`, whose first input is `first` and whose others are operands.
  NodeId call(const Graph& piece, NodeId first);

  /// For each entry of a matrix: an index; the slice of `source` that it points to; and the slice of its row.
  NodeId indices(size_t matrix, size_t which = 0) const;
  NodeId at_columns(size_t matrix, NodeId source, size_t which = 0);
  NodeId at_rows(size_t matrix, NodeId source);
  NodeId reduce(size_t matrix, Reducer reducer, NodeId entries, int field = 0);
  NodeId lengths(size_t matrix);

  /// In the type of the operand `like`.
  void output(const std::string& name, NodeId id, const std::string& like);
  Operator finish() { return {std::move(graph), std::move(matrices_)}; }

  Graph graph;

 private:
  NodeId offsets(size_t matrix) const;

  std::vector<Operator::Matrix> matrices_;
  std::map<std::string, NodeId> operands_;
  DType type_ = DType::F32;
};

/// In attention.cpp.
void sketch_attention(Sketch& sketch, std::string_view name, const OperatorOptions& options);

}  // namespace warpsmith::sparse
