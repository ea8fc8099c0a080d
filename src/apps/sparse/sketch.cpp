#include "apps/sparse/sketch.h"

#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith::sparse {

Sketch::Sketch(std::vector<std::shared_ptr<const Structure>> structures, const std::vector<TensorSpec>& operands) {
  for (const TensorSpec& spec : operands) {
    operands_[spec.name] =
        graph.input(spec.name, spec.dtype, to_shape(spec.shape), to_shape(spec.strides), spec.alignment);
    if (spec.dtype == DType::F64) type_ = DType::F64;
  }
  for (std::shared_ptr<const Structure>& structure : structures) {
    const auto input = [&](const std::string& name, int64_t count) {
      return graph[graph.input((matrices_.size() > 1 ? "transposed_" : "") + name, DType::I32, {count})].input;
    };
    Operator::Matrix& matrix = matrices_.emplace_back(Operator::Matrix{std::move(structure)});
    matrix.offsets = input("offsets", matrix.structure->rows() + 1);
    for (size_t n = 0; n < matrix.structure->indices().size(); ++n)
      matrix.indices.push_back(input(n == 0 ? "columns" : fmt::format("indices{}", n), matrix.structure->entries()));
  }
  if (has("values") && !matrices_.empty()) matrices_[0].values = graph[stored("values")].input;
}

NodeId Sketch::stored(const std::string& name) const {
  if (!has(name)) fail("the sparse operator needs the operand {}", name);
  return operands_.at(name);
}

NodeId Sketch::operand(const std::string& name, const Extents& wanted) {
  if (shape(stored(name)) != wanted)
    fail("{} has the shape [{}], but must have [{}]", name, join(shape(stored(name))), join(wanted));
  return operand(name);
}

const Structure& Sketch::structure(size_t matrix) const {
  if (matrix >= matrices_.size()) fail("the sparse operator needs {} structures", matrix + 1);
  return *matrices_[matrix].structure;
}

NodeId Sketch::offsets(size_t matrix) const { return graph.inputs()[matrices_.at(matrix).offsets].node; }

NodeId Sketch::indices(size_t matrix, size_t which) const {
  if (which >= structure(matrix).indices().size()) fail("the sparse operator needs {} index arrays", which + 1);
  return graph.inputs()[matrices_[matrix].indices[which]].node;
}

NodeId Sketch::spread(NodeId id, const Extents& shape) {
  std::vector<Index> point = coordinates(to_shape(shape));
  point.resize(graph[id].shape.size());
  return graph.view(id, to_shape(shape), point);
}

NodeId Sketch::tiled(NodeId id, const Extents& shape) {
  const std::vector<Index> point = coordinates(to_shape(shape));
  return graph.view(id, to_shape(shape), {point.end() - std::ssize(graph[id].shape), point.end()});
}

NodeId Sketch::sum_of_last(NodeId id) {
  return graph.reduce(Reducer::Sum, id, {static_cast<int>(graph[id].shape.size()) - 1});
}

NodeId Sketch::call(const Graph& piece, NodeId first) {
  if (piece.inputs().empty() || piece.outputs().size() != 1) fail("fused work takes a tensor or more, and gives one");
  std::vector<NodeId> copies(piece.node_count());
  for (NodeId id = 0; id < piece.node_count(); ++id) {
    Node node = piece[id];
    for (NodeId& operand : node.operands) operand = copies[operand];
    if (node.primitive != Primitive::Input) {
      copies[id] = graph.add(node);
      continue;
    }
    copies[id] = graph.convert(Op::Cast, node.input == 0 ? first : stored(piece.inputs()[node.input].name), node.dtype);
    if (graph[copies[id]].shape != node.shape)
      fail("fused work was traced for another shape than [{}]", join(shape(copies[id])));
  }
  return copies[piece.outputs()[0].node];
}

NodeId Sketch::at_columns(size_t matrix, NodeId source, size_t which) {
  const NodeId places = indices(matrix, which);
  const int64_t bound = structure(matrix).indices()[which].bound;
  Extents result = shape(source);
  if (result.empty() || result[0] != bound)
    fail("a sparse matrix with {} columns can't be applied to the shape [{}]", bound, join(result));
  result[0] = structure(matrix).entries();
  std::vector<Index> point = coordinates(to_shape(result));
  point[0] = looked_up(0, bound);
  return graph.gather(source, {spread(places, result)}, {bound}, point);
}

NodeId Sketch::at_rows(size_t matrix, NodeId source) {
  const int64_t entries = structure(matrix).entries();
  return graph.repeat(source, offsets(matrix), entries);
}

NodeId Sketch::reduce(size_t matrix, Reducer reducer, NodeId entries, int field) {
  return graph.ragged(reducer, entries, offsets(matrix), field);
}

NodeId Sketch::lengths(size_t matrix) {
  const Shape rows = {structure(matrix).rows()};
  const auto from = [&](int64_t first) { return graph.view(offsets(matrix), rows, {coordinates(rows)[0] + first}); };
  return widened((*this)(Op::Sub, {from(1), from(0)}));
}

void Sketch::output(const std::string& name, NodeId id, const std::string& like) {
  graph.output(name, graph.convert(Op::Cast, id, graph[stored(like)].dtype));
}

}  // namespace warpsmith::sparse
