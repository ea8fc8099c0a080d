#include "ir/graph.h"

#include <algorithm>
#include <bit>

#include "ir/index_text.h"
#include "ir/loop.h"
#include "ir/support/error.h"
#include "ir/support/hash.h"

namespace warpsmith {
namespace {

constexpr size_t kMaxRank = 32;

size_t hash_of(const Node& node) {
  size_t hash = mix(static_cast<size_t>(node.primitive), static_cast<size_t>(node.op));
  hash = mix(mix(hash, std::bit_cast<uint64_t>(node.value.real)), mix(node.value.integer, node.input));
  for (const NodeId operand : node.operands) hash = mix(hash, operand);
  for (const Index& index : node.index) hash = mix(hash, index.hash());
  return hash;
}

bool same_node(const Node& a, const Node& b) {
  const auto key = [](const Node& n) {
    return std::tie(n.primitive, n.dtype, n.shape, n.operands, n.op, n.value.integer, n.index, n.valid, n.bounds,
                    n.reducer, n.field, n.axes, n.descending, n.ordered_bits, n.tf32, n.input);
  };
  return key(a) == key(b) && std::bit_cast<uint64_t>(a.value.real) == std::bit_cast<uint64_t>(b.value.real) &&
         (!a.loop || same_run(a, b));
}

/// `index` on the variables of `scope`, which must hold all that it uses.
Index bound_to(const Bindings& scope, const Index& index) {
  index.for_each_atom([&](const Atom& atom) {
    if (atom.kind == Atom::Kind::Variable && !scope.contains(atom.name)) {
      fail("the index {} uses {}, which is not defined there", index.text(), atom.name);
    }
  });
  return index.substitute(scope);
}

void check_shape(const Bindings& sizes, const Shape& shape) {
  if (shape.size() > kMaxRank) fail("a tensor has {} dimensions; the limit is {}", shape.size(), kMaxRank);
  for (const Index& size : shape) {
    if (bound_to(sizes, size).range().high < 0) fail("the shape [{}] has a negative size", text_of(shape));
  }
  element_count(shape);  // throws if it overflows
}

/// Binds the index expressions of `node`, which run over `domain` and point into `target`.
void bind_indices(Node& node, const Bindings& sizes, const Shape& domain, const Shape& target) {
  if (node.index.size() != target.size()) {
    fail("the index [{}] does not suit the shape [{}]", text_of(node.index), text_of(target));
  }
  const Bindings scope = index_scope(sizes, domain, node.bounds);
  node.valid = both(bound_to(scope, node.valid), 1);
  const Index count = element_count(domain);
  const bool all_read = node.valid.is(1) && count.is_constant() && !count.is(0) && node.bounds.empty();
  for (size_t d = 0; d < target.size(); ++d) {
    const Index& index = node.index[d] = bound_to(scope, node.index[d]);
    if (all_read && index.is_linear() && (index.range().low < 0 || index.range().high >= target[d].range().high)) {
      fail("the index [{}] leaves the shape [{}] in dimension {}", text_of(node.index), text_of(target), d);
    }
  }
}

void check_no_overlap(const std::string& name, const Shape& shape, const Shape& strides) {
  std::vector<std::pair<int64_t, int64_t>> dimensions;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (!shape[d].is_constant() || !strides[d].is_constant() || shape[d].is(0)) return;
    if (!shape[d].is(1)) dimensions.emplace_back(strides[d].constant(), shape[d].constant());
  }
  std::ranges::sort(dimensions);
  int64_t span = 1;
  for (const auto& [stride, size] : dimensions) {
    if (stride < span) fail("the strides [{}] of output {} let its elements overlap", text_of(strides), name);
    span += stride * (size - 1);
  }
}

}  // namespace

Shape to_shape(const Extents& extents) { return {extents.begin(), extents.end()}; }

Extents to_extents(const Shape& shape) {
  Extents extents;
  for (const Index& size : shape) {
    if (!size.is_constant()) fail("[{}] is symbolic; give its sizes values first", text_of(shape));
    extents.push_back(size.constant());
  }
  return extents;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;) strides[d - 1] = strides[d] * max(shape[d], 1);
  return strides;
}

std::vector<Index> coordinates(const Shape& shape) {
  std::vector<Index> variables;
  for (size_t d = 0; d < shape.size(); ++d) {
    variables.push_back(Index::axis("i" + std::to_string(d), shape[d]));
  }
  return variables;
}

Index looked_up(int operand, const Index& extent) { return Index::axis("k" + std::to_string(operand), extent); }

Bindings at_coordinates(const std::vector<Index>& position, const std::vector<Index>& looked_up) {
  Bindings values;
  for (size_t d = 0; d < position.size(); ++d) values["i" + std::to_string(d)] = position[d];
  for (size_t n = 0; n < looked_up.size(); ++n) values["k" + std::to_string(n)] = looked_up[n];
  return values;
}

std::vector<Index> substituted(std::vector<Index> indices, const Bindings& values) {
  for (Index& index : indices) index = index.substitute(values);
  return indices;
}

Bindings index_scope(const Bindings& sizes, const Shape& shape, const Shape& bounds) {
  std::vector<Index> lookups;
  for (int n = 0; n < std::ssize(bounds); ++n) lookups.push_back(looked_up(n, bounds[n]));
  Bindings scope = at_coordinates(coordinates(shape), lookups);
  scope.insert(sizes.begin(), sizes.end());
  return scope;
}

Index Graph::size(const std::string& name, Range range) {
  const bool reserved = name.size() > 1 && (name[0] == 'i' || name[0] == 'k') &&
                        name.find_first_not_of("0123456789", 1) == std::string::npos;
  if (reserved || name != identifier(name)) fail("'{}' can't name a size", name);
  if (range.low < 0 || range.high < range.low) fail("size {} has the range [{}, {}]", name, range.low, range.high);
  Index variable = Index::variable(name, range);
  if (sizes_.try_emplace(name, variable).first->second != variable) fail("size {} is given two ranges", name);
  return variable;
}

void Graph::declare(const Index& index) {
  index.for_each_atom([&](const Atom& atom) {
    if (atom.kind == Atom::Kind::Variable) size(atom.name, atom.range);
  });
}

Port Graph::make_port(std::string name, NodeId node, Shape strides, int alignment) const {
  if (port_names_.contains(name)) fail("two inputs or outputs are named {}", name);
  const Shape& shape = (*this)[node].shape;
  if (strides.empty()) strides = row_major_strides(shape);
  if (strides.size() != shape.size() ||
      std::ranges::any_of(strides, [&](const Index& stride) { return bound_to(sizes_, stride).range().high < 0; })) {
    fail("the strides [{}] of {} do not suit its shape [{}]", text_of(strides), name, text_of(shape));
  }
  Index bytes = size_of((*this)[node].dtype);  // throws if it overflows
  for (size_t d = 0; d < shape.size(); ++d) bytes = bytes + shape[d] * strides[d] * size_of((*this)[node].dtype);
  if (alignment < size_of((*this)[node].dtype) || alignment > 16 || !std::has_single_bit(unsigned(alignment))) {
    fail("the alignment of {} is {}; it must be a power of two from its element's size to 16", name, alignment);
  }
  return {std::move(name), node, std::move(strides), alignment};
}

NodeId Graph::input(std::string name, DType dtype, Shape shape, Shape strides, int alignment) {
  check_shape(sizes_, shape);
  const NodeId id = intern({.dtype = dtype, .shape = std::move(shape), .input = static_cast<int>(inputs_.size())});
  inputs_.push_back(make_port(std::move(name), id, std::move(strides), alignment));
  port_names_.insert(inputs_.back().name);
  return id;
}

void Graph::output(std::string name, NodeId node, Shape strides, int alignment) {
  if (!outputs_.empty() && outputs_.back().updates >= 0) fail("the output {} must come before every update", name);
  add_output(make_port(std::move(name), node, std::move(strides), alignment));
}

void Graph::update(NodeId input, NodeId value) {
  const Node& old = (*this)[input];
  const Node& node = (*this)[value];
  if (old.primitive != Primitive::Input) fail("only an input can be updated");
  const Port& own = inputs_[old.input];
  if (node.dtype != old.dtype || node.shape != old.shape) {
    fail("{} is {}[{}], and can't be updated with {}[{}]", own.name, name_of(old.dtype), text_of(old.shape),
         name_of(node.dtype), text_of(node.shape));
  }
  Port port = make_port(own.name + ".new", value, own.strides, own.alignment);
  port.updates = old.input;
  add_output(std::move(port));
}

void Graph::add_output(Port port) {
  check_no_overlap(port.name, (*this)[port.node].shape, port.strides);
  port_names_.insert(port.name);
  outputs_.push_back(std::move(port));
}

NodeId Graph::constant(DType dtype, double value) {
  if (!is_float(dtype)) {
    const Scalar real{value};
    return integer_constant(dtype, apply(Op::Cast, DType::F64, dtype, {&real, 1}).integer);
  }
  return intern({.primitive = Primitive::Constant, .dtype = dtype, .value = {round_to(compute_type(dtype), value)}});
}

NodeId Graph::integer_constant(DType dtype, int64_t value) {
  if (is_float(dtype)) return constant(dtype, static_cast<double>(value));
  return intern({.primitive = Primitive::Constant, .dtype = dtype, .value = {0, wrap_to(dtype, value)}});
}

NodeId Graph::iota(DType dtype, Shape shape, Index value) {
  check_shape(sizes_, shape);
  value = bound_to(index_scope(sizes_, shape), value);
  return intern({.primitive = Primitive::Iota, .dtype = dtype, .shape = std::move(shape), .index = {value}});
}

NodeId Graph::elementwise(Op op, std::vector<NodeId> operands) {
  if (converts(op)) fail("{} needs a type to convert to", info(op).name);
  std::vector<DType> types;
  Shape shape;
  for (const NodeId id : operands) {
    const Node& operand = (*this)[id];
    types.push_back(operand.dtype);
    if (!shape.empty() && !operand.shape.empty() && operand.shape != shape) {
      fail("the operands of {} have shapes [{}] and [{}]", info(op).name, text_of(shape), text_of(operand.shape));
    }
    if (shape.empty()) shape = operand.shape;
  }
  return intern({Primitive::Elementwise, result_type(op, types, {}), std::move(shape), std::move(operands), op});
}

NodeId Graph::convert(Op op, NodeId operand, DType dtype) {
  if (!converts(op)) fail("{} is not a conversion", info(op).name);
  const Node& source = (*this)[operand];
  result_type(op, {&source.dtype, 1}, dtype);
  if (op == Op::RoundTo && (!is_float(dtype) || (dtype == DType::F64 && source.dtype != dtype))) op = Op::Cast;
  if (op != Op::RoundTo && source.dtype == dtype) return operand;
  return intern({Primitive::Elementwise, dtype, source.shape, {operand}, op});
}

NodeId Graph::view(NodeId source, Shape shape, std::vector<Index> index, Index valid, NodeId otherwise) {
  check_shape(sizes_, shape);
  const Node& from = (*this)[source];
  Node node{Primitive::View, from.dtype, std::move(shape), {source}};
  node.index = std::move(index);
  node.valid = std::move(valid);
  bind_indices(node, sizes_, node.shape, from.shape);
  if (node.valid.is(1)) {
    return node.shape == from.shape && node.index == coordinates(node.shape) ? source : intern(std::move(node));
  }
  if (otherwise < 0) fail("a view that is valid only if {} needs a value for its other elements", node.valid.text());
  const Node& other = (*this)[otherwise];
  if (other.dtype != node.dtype || (!other.shape.empty() && other.shape != node.shape)) {
    fail("a view of {}[{}] can't take its other elements from {}[{}]", name_of(node.dtype), text_of(node.shape),
         name_of(other.dtype), text_of(other.shape));
  }
  node.operands.push_back(otherwise);
  return intern(std::move(node));
}

void Graph::add_lookups(Node& node, const std::vector<NodeId>& indices, const Shape& shape) const {
  if (indices.size() != node.bounds.size())
    fail("{} index operands have {} bounds", indices.size(), node.bounds.size());
  for (const Index& bound : node.bounds) check_shape(sizes_, {bound});
  for (const NodeId id : indices) {
    const Node& operand = (*this)[id];
    if (!is_integer(operand.dtype) || operand.shape != shape) {
      fail("an index operand is {}[{}]; it must hold integers in the shape [{}]", name_of(operand.dtype),
           text_of(operand.shape), text_of(shape));
    }
    node.operands.push_back(id);
  }
}

NodeId Graph::gather(NodeId source, std::vector<NodeId> indices, Shape bounds, std::vector<Index> index) {
  if (indices.empty()) fail("a gather needs an index operand");
  Node node{Primitive::Gather, (*this)[source].dtype, (*this)[indices[0]].shape, {source}};
  node.index = std::move(index);
  node.bounds = std::move(bounds);
  add_lookups(node, indices, node.shape);
  bind_indices(node, sizes_, node.shape, (*this)[source].shape);
  return intern(std::move(node));
}

NodeId Graph::reduce(Reducer reducer, NodeId operand, std::vector<int> axes, int field, bool tf32) {
  const Node& source = (*this)[operand];
  Node node{Primitive::Reduce, field_type(reducer, field, source.dtype), {}, {operand}};
  std::ranges::sort(axes);
  for (int d = 0; d < std::ssize(source.shape); ++d) {
    if (!std::ranges::binary_search(axes, d)) node.shape.push_back(source.shape[d]);
  }
  if (node.shape.size() + axes.size() != source.shape.size()) {
    fail("a reduction of the shape [{}] names an axis twice, or one that is not there", text_of(source.shape));
  }
  node.reducer = reducer;
  node.field = field;
  node.axes = std::move(axes);
  node.tf32 = tf32 && reducer == Reducer::Sum && node.dtype == DType::F32;
  return intern(std::move(node));
}

NodeId Graph::scan(Reducer reducer, NodeId operand, int axis, int field) {
  const Node& source = (*this)[operand];
  if (axis < 0 || axis >= std::ssize(source.shape)) fail("the shape [{}] has no axis {}", text_of(source.shape), axis);
  Node node{Primitive::Scan, field_type(reducer, field, source.dtype), source.shape, {operand}};
  node.reducer = reducer;
  node.field = field;
  node.axes = {axis};
  return intern(std::move(node));
}

NodeId Graph::sort(NodeId operand, int axis, const Index& count, bool descending, int field, int ordered_bits) {
  const Node& source = (*this)[operand];
  if (axis < 0 || axis >= std::ssize(source.shape)) fail("the shape [{}] has no axis {}", text_of(source.shape), axis);
  if (field != 0 && field != 1) fail("a sort has no field {}", field);
  check_shape(sizes_, {count});
  if ((source.shape[axis] - count).range().high < 0)
    fail("a sort can't give the first {} of {} elements", count.text(), source.shape[axis].text());
  Node node{Primitive::Sort, field == 0 ? source.dtype : DType::I64, source.shape, {operand}};
  node.shape[axis] = count;
  node.field = field;
  node.axes = {axis};
  node.descending = descending;
  node.ordered_bits = ordered_bits;
  return intern(std::move(node));
}

NodeId Graph::scatter(std::optional<Reducer> reducer, NodeId base, NodeId updates, const std::vector<NodeId>& indices,
                      Shape bounds, std::vector<Index> index, Index valid) {
  if (reducer > Reducer::Min) fail("a scatter reduces by sum, prod, max or min, not by {}", info(*reducer).name);
  Node node{Primitive::Scatter, (*this)[base].dtype, (*this)[base].shape, {base, updates}};
  if ((*this)[updates].dtype != node.dtype) {
    fail("a scatter can't put {} into {}", name_of((*this)[updates].dtype), name_of(node.dtype));
  }
  node.reducer = reducer;
  node.index = std::move(index);
  node.valid = std::move(valid);
  node.bounds = std::move(bounds);
  add_lookups(node, indices, (*this)[updates].shape);
  bind_indices(node, sizes_, (*this)[updates].shape, node.shape);
  return intern(std::move(node));
}

NodeId Graph::add(const Node& node) {
  const auto& in = node.operands;
  switch (node.primitive) {
    case Primitive::Constant:
      return is_float(node.dtype) ? constant(node.dtype, node.value.real)
                                  : integer_constant(node.dtype, node.value.integer);
    case Primitive::Iota:
      return iota(node.dtype, node.shape, node.index[0]);
    case Primitive::Elementwise:
      return converts(node.op) ? convert(node.op, in[0], node.dtype) : elementwise(node.op, in);
    case Primitive::View:
      return view(in[0], node.shape, node.index, node.valid, in.size() > 1 ? in[1] : -1);
    case Primitive::Gather:
      return gather(in[0], {in.begin() + 1, in.end()}, node.bounds, node.index);
    case Primitive::Reduce:
      return reduce(*node.reducer, in[0], node.axes, node.field, node.tf32);
    case Primitive::Scan:
      return scan(*node.reducer, in[0], node.axes[0], node.field);
    case Primitive::Sort:
      return sort(in[0], node.axes[0], node.shape[node.axes[0]], node.descending, node.field, node.ordered_bits);
    case Primitive::Scatter:
      return scatter(node.reducer, in[0], in[1], {in.begin() + 2, in.end()}, node.bounds, node.index, node.valid);
    case Primitive::Loop:
      return loop(node.loop, in, node.field);
    case Primitive::Ragged:
      return ragged(*node.reducer, in[0], in[1], node.field, node.tf32);
    case Primitive::Repeat:
      return repeat(in[0], in[1], node.bounds[0] - 1);
    case Primitive::Input:
      break;
  }
  bug("an input is added with Graph::input");
}

const Node& Graph::operator[](NodeId id) const {
  if (id < 0 || id >= node_count()) fail("the graph has no node {}", id);
  return nodes_[id];
}

SizedTensor Graph::layout(const Port& port) const {
  const Node& node = (*this)[port.node];
  return {{port.name, node.dtype, {}, {}, port.alignment}, node.shape, port.strides};
}

TensorSpec Graph::spec(const Port& port) const {
  return {port.name, (*this)[port.node].dtype, extents(port.node), to_extents(port.strides), port.alignment};
}

std::vector<TensorSpec> Graph::specs(const std::vector<Port>& ports) const {
  std::vector<TensorSpec> all;
  for (const Port& port : ports) all.push_back(spec(port));
  return all;
}

NodeId Graph::intern(Node node) {
  const size_t hash = hash_of(node);
  for (auto [at, end] = known_.equal_range(hash); at != end; ++at) {
    if (same_node(nodes_[at->second], node)) return at->second;
  }
  known_.emplace(hash, node_count());
  nodes_.push_back(std::move(node));
  return node_count() - 1;
}

}  // namespace warpsmith
