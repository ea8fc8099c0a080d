#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/operators.h"
#include "ir/sizes.h"

namespace warpsmith {

using NodeId = int;
struct Loop;

Shape to_shape(const Extents& extents);
/// The sizes of a shape with no symbols in it; an InputError otherwise.
Extents to_extents(const Shape& shape);
Shape row_major_strides(const Shape& shape);

/// The variables i0, i1, ... that stand for an element's coordinates in a tensor of `shape`.
std::vector<Index> coordinates(const Shape& shape);
/// The variable k0, k1, ... that stands for the element of a gather's or scatter's index operand, in [0, extent).
Index looked_up(int operand, const Index& extent);

/// Values for i0, i1, ... and k0, k1, ...
Bindings at_coordinates(const std::vector<Index>& position, const std::vector<Index>& looked_up = {});
std::vector<Index> substituted(std::vector<Index> indices, const Bindings& values);
/// Every variable that an index expression over `shape` may use.
Bindings index_scope(const Bindings& sizes, const Shape& shape, const Shape& bounds = {});

// clang-format off
enum class Primitive : uint8_t {
  Input, Constant, Iota, Elementwise, View, Gather, Reduce, Scan, Sort, Scatter, Loop, Ragged, Repeat
};
// clang-format on

struct Node {
  Primitive primitive = Primitive::Input;
  DType dtype = DType::F32;
  Shape shape;
  /// View: source[, otherwise]. Gather: source, indices... Scatter: base, updates, indices...
  /// Ragged, Repeat: source, and offsets as an index operand. Loop: see loop.h.
  std::vector<NodeId> operands;

  Op op = Op::Add;                 // Elementwise
  Scalar value;                    // Constant
  std::vector<Index> index;        // Iota: the value. View, Gather: source coordinates. Scatter: base coordinates
  Index valid = 1;                 // View, Scatter
  Shape bounds;                    // Gather, Scatter: the extent of each index operand
  std::optional<Reducer> reducer;  // Reduce, Scan; Scatter unless it overwrites
  int field = 0;                   // Reduce, Scan, Sort, Loop
  std::vector<int> axes;           // Reduce (ascending), Scan and Sort (one)
  bool descending = false;         // Sort
  int ordered_bits = 0;            // Sort: elements that differ only in this many low bits are in order already
  bool tf32 = false;               // Reduce: the operands of the f32 products that it sums may be rounded to TF32
  int input = -1;                  // Input: its place in Graph::inputs()
  std::shared_ptr<const Loop> loop;
};

/// Where a graph meets memory.
struct Port {
  std::string name;
  NodeId node = -1;
  Shape strides;
  int alignment = 16;
  int updates = -1;  // of an output that is an input's new value and takes its memory: that input's place
};

/// Whether it is a view that reads its source at every element.
inline bool is_plain_view(const Node& node) { return node.primitive == Primitive::View && node.operands.size() == 1; }

/// A tensor program. Operands come before their users, and equal nodes are made once. Every method checks its
/// arguments and throws an InputError that names the shapes or types at fault. Nothing converts or broadcasts by
/// itself, except that a 0-d operand of `elementwise`, or a 0-d `otherwise`, stands for every element.
class Graph {
 public:
  /// A symbolic size. To be compiled as one, it needs a range that starts above 0, in which no length is ever 0.
  Index size(const std::string& name, Range range);
  /// Declares every size that `index` uses.
  void declare(const Index& index);

  /// Empty `strides` mean contiguous. Names are free text and must differ among inputs and outputs.
  NodeId input(std::string name, DType dtype, Shape shape, Shape strides = {}, int alignment = 16);
  /// The strides of an output must not let two elements overlap.
  void output(std::string name, NodeId node, Shape strides = {}, int alignment = 16);
  /// An output named "NAME.new", after all others, that is written over the input NAME. Every node still sees the
  /// input's old value. Where `value` is made by scatters into the input, only their elements are written.
  void update(NodeId input, NodeId value);

  /// 0-d constants. A 16-bit float constant keeps f32 precision, as a Python scalar does in eager PyTorch.
  NodeId constant(DType dtype, double value);
  NodeId integer_constant(DType dtype, int64_t value);
  /// Each element is `value` at its coordinates(shape), converted to `dtype`.
  NodeId iota(DType dtype, Shape shape, Index value);
  NodeId elementwise(Op op, std::vector<NodeId> operands);
  /// `op` is Cast, RoundTo or Bitcast.
  NodeId convert(Op op, NodeId operand, DType dtype);
  /// Each element is source[index] at its coordinates(shape). Where `valid` is 0, it is the element of `otherwise`
  /// and the source is not read.
  NodeId view(NodeId source, Shape shape, std::vector<Index> index, Index valid = 1, NodeId otherwise = -1);
  /// A view whose `index` may use looked_up(n, bounds[n]), the element of the integer tensor indices[n]. All of
  /// `indices` have the result's shape. A value outside [0, bounds[n]) stops the kernel, as it does in PyTorch.
  NodeId gather(NodeId source, std::vector<NodeId> indices, Shape bounds, std::vector<Index> index);
  /// Reduces `axes` away. An index field counts row-major over them. Sum and Prod keep the operand's type.
  NodeId reduce(Reducer reducer, NodeId operand, std::vector<int> axes, int field = 0, bool tf32 = false);
  /// The inclusive running reduction along `axis`. ArgMax and ArgMin give the last of equal extremes, as cummax does.
  NodeId scan(Reducer reducer, NodeId operand, int axis, int field = 0);
  /// The first `count` elements along `axis` in sorted order, or with field 1 their places. Equal elements keep their
  /// order, the two zeros are equal, and NaN is above every number.
  NodeId sort(NodeId operand, int axis, const Index& count, bool descending = false, int field = 0,
              int ordered_bits = 0);
  /// `base`, with each element of `updates` where `valid` holds put at `index`: over what is there, or reduced into it
  /// by Sum, Prod, Max or Min. `index` and `valid` use the coordinates of `updates`, and looked_up as in `gather`.
  NodeId scatter(std::optional<Reducer> reducer, NodeId base, NodeId updates, const std::vector<NodeId>& indices,
                 Shape bounds, std::vector<Index> index, Index valid = 1);
  /// Reduces rows of different lengths. Row r has the entries from offsets[r] to just before offsets[r + 1], along the
  /// first dimension of `entries`. The offsets start at 0 and never fall. Entries past the last are in no row.
  NodeId ragged(Reducer reducer, NodeId entries, NodeId offsets, int field = 0, bool tf32 = false);
  /// Each of `rows` once for each of its entries, of which there are `entries` in all, as the last offset must say.
  NodeId repeat(NodeId rows, NodeId offsets, const Index& entries);
  /// One result of a loop. The nodes of its other results stand for the same run.
  NodeId loop(std::shared_ptr<const Loop> loop, std::vector<NodeId> operands, int field);
  /// Adds a node like `node`, which is not an input, through the method above that makes its primitive.
  NodeId add(const Node& node);

  /// The reference is valid until the next node is added.
  const Node& operator[](NodeId id) const;
  int node_count() const { return static_cast<int>(nodes_.size()); }
  Extents extents(NodeId id) const { return to_extents((*this)[id].shape); }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const Bindings& sizes() const { return sizes_; }
  SizedTensor layout(const Port& port) const;
  /// The same for a graph with no symbolic sizes.
  TensorSpec spec(const Port& port) const;
  std::vector<TensorSpec> specs(const std::vector<Port>& ports) const;

 private:
  NodeId intern(Node node);
  void add_lookups(Node& node, const std::vector<NodeId>& indices, const Shape& shape) const;
  void add_output(Port port);
  Port make_port(std::string name, NodeId node, Shape strides, int alignment) const;

  std::vector<Node> nodes_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::unordered_set<std::string> port_names_;
  Bindings sizes_;
  std::unordered_multimap<size_t, NodeId> known_;
};

}  // namespace warpsmith
