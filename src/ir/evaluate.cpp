#include "ir/evaluate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/loop.h"
#include "ir/reducer_state.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"

namespace warpsmith {
namespace {

constexpr int64_t kMaxHeldElements = int64_t{1} << 28;
constexpr int64_t kMaxSteps = int64_t{1} << 33;
constexpr int64_t kAlwaysHeld = int64_t{1} << 18;
constexpr int kMaxLazyDepth = 8;
constexpr int kLookupSlots = 32;  // coordinates come first in a Slots, then looked-up values

using Values = std::vector<Scalar>;
using Slots = std::array<int64_t, 2 * kLookupSlots>;

/// An index expression with its variables resolved to slots, which evaluates several times faster.
class SlotIndex {
 public:
  explicit SlotIndex(const Index& index) : constant_(index.constant()) {
    for (const auto& [factor, atom] : index.terms()) {
      Term& term = terms_.emplace_back(Term{factor, atom->kind});
      if (atom->kind == Atom::Kind::Variable) {
        term.slot = std::stoi(atom->name.substr(1)) + (atom->name[0] == 'k' ? kLookupSlots : 0);
      }
      for (const Index& operand : atom->operands) term.operands.emplace_back(operand);
    }
  }

  int64_t operator()(const Slots& slots) const {
    int64_t sum = constant_;
    for (const Term& term : terms_) {
      int64_t value = term.operands.empty() ? slots[term.slot] : term.operands[0](slots);
      if (term.kind == Atom::Kind::Negative) value = value < 0 ? 1 : 0;
      for (size_t i = 1; i < term.operands.size(); ++i) value = fold_operand(term.kind, value, term.operands[i](slots));
      sum += term.factor * value;
    }
    return sum;
  }

 private:
  struct Term {
    int64_t factor;
    Atom::Kind kind;
    int slot = 0;
    std::vector<SlotIndex> operands;
  };
  int64_t constant_;
  std::vector<Term> terms_;
};

void locate(int64_t position, const Extents& extents, Slots& slots) {
  for (size_t d = extents.size(); d-- > 0;) {
    slots[d] = position % extents[d];
    position /= extents[d];
  }
}

/// The offset of element `position` of a tensor with these strides.
int64_t strided(int64_t position, const Extents& extents, const Extents& strides) {
  int64_t offset = 0;
  for (size_t d = extents.size(); d-- > 0; position /= extents[d]) offset += position % extents[d] * strides[d];
  return offset;
}

class Evaluator {
 public:
  Evaluator(const Graph& graph, std::span<const void* const> inputs, const StepChange& change)
      : graph_(graph), change_(change), inputs_(inputs) {
    if (inputs.size() != graph.inputs().size()) {
      fail("the graph has {} inputs, but was given {}", graph.inputs().size(), inputs.size());
    }
  }

  /// For a step of a loop, whose state keeps all its bits.
  Evaluator(const Graph& body, const std::vector<Values>& given, const StepChange& change)
      : graph_(body), change_(change), given_(&given) {}

  std::vector<Values> run() {
    const std::vector<bool> live = live_nodes(graph_);
    tensors_.resize(graph_.node_count());
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      if (live[id]) prepare(id);
    }
    std::vector<Values> outputs;
    for (const Port& port : graph_.outputs()) {
      hold(port.node);
      outputs.push_back(tensors_[port.node].held);
    }
    return outputs;
  }

 private:
  /// Large views and products, such as the terms of a matmul, are computed as they are read and not held.
  struct Tensor {
    Extents extents;
    std::vector<SlotIndex> index;
    std::optional<SlotIndex> valid;
    std::vector<Scalar> held;
    std::vector<int64_t> offsets;  // of ragged rows
    int lazy_depth = 0;
  };

  void prepare(NodeId id) {
    const Node& node = graph_[id];
    Tensor& tensor = tensors_[id];
    tensor.extents = graph_.extents(id);
    for (const Index& index : node.index) tensor.index.emplace_back(index);
    tensor.valid.emplace(node.valid);
    if (product(tensor.extents) > kMaxSteps || node.bounds.size() > kLookupSlots) too_large(id);
    for (const NodeId operand : node.operands) {
      tensor.lazy_depth = std::max(tensor.lazy_depth, tensors_[operand].lazy_depth + 1);
    }
    if (node.primitive >= Primitive::Ragged) tensor.offsets = offsets_of(node);
    const bool pointwise = (node.primitive > Primitive::Input && node.primitive <= Primitive::Gather) ||
                           node.primitive == Primitive::Repeat;
    if (!pointwise || product(tensor.extents) <= kAlwaysHeld || tensor.lazy_depth > kMaxLazyDepth) hold(id);
  }

  [[noreturn]] void too_large(NodeId id) const {
    fail<Undecided>("a tensor of {} elements is too large for the float64 evaluator", product(tensors_[id].extents));
  }

  void hold(NodeId id) {
    const Node& node = graph_[id];
    Tensor& tensor = tensors_[id];
    const int64_t count = product(tensor.extents);
    if (!tensor.held.empty() || count == 0) return;
    if ((held_elements_ += count) > kMaxHeldElements) too_large(id);
    std::vector<Scalar> values(count);
    if (node.primitive == Primitive::Input && given_ != nullptr) {
      values = (*given_)[node.input];
    } else if (node.primitive == Primitive::Input) {
      read_input(node, values);
    } else if (node.primitive == Primitive::Loop) {
      values = results_of(node)[node.field];
    } else if (node.primitive == Primitive::Reduce || node.primitive == Primitive::Scan) {
      reduce(node, values);
    } else if (node.primitive == Primitive::Sort) {
      sort(node, values);
    } else if (node.primitive == Primitive::Scatter) {
      scatter(id, values);
    } else if (node.primitive == Primitive::Ragged) {
      reduce_rows(id, values);
    } else {
      for (int64_t i = 0; i < count; ++i) values[i] = compute(id, i);
    }
    tensor.held = std::move(values);
    tensor.lazy_depth = 0;
  }

  void read_input(const Node& node, std::vector<Scalar>& values) const {
    const TensorSpec spec = graph_.spec(graph_.inputs()[node.input]);
    const void* data = inputs_[node.input];
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t at = strided(i, spec.shape, spec.strides);
      values[i] = is_float(spec.dtype) ? Scalar{read_real(spec.dtype, data, at)}
                                       : Scalar{0, read_integer(spec.dtype, data, at)};
    }
  }

  const std::vector<Values>& results_of(const Node& node) {
    const auto known = std::ranges::find_if(runs_, [&](const auto& run) { return same_run(*run.first, node); });
    return known != runs_.end() ? known->second : runs_.emplace_back(&node, run_loop(node)).second;
  }

  std::vector<Values> run_loop(const Node& node) const {
    const Loop& loop = *node.loop;
    std::vector<Values> given;
    for (const Port& port : loop.body.inputs()) given.emplace_back(product(loop.body.extents(port.node)));
    const auto read = [&](int n, int64_t slice) {
      const int64_t length = std::ssize(given[n]);
      for (int64_t i = 0; i < length; ++i) given[n][i] = at(node.operands[n], slice * length + i);
    };
    for (int n = 0; n < std::ssize(given); ++n) read(n, 0);
    std::vector<Values> results(loop.results());
    for (int n = loop.carried; n < loop.results(); ++n) {
      const int64_t length = product(loop.body.extents(loop.body.outputs()[n].node));
      if (length > kMaxHeldElements / loop.count) fail<Undecided>("a loop stacks too much for the float64 evaluator");
      results[n].resize(length * loop.count);
    }
    const bool is_while = loop.kind == Loop::Kind::While;
    for (int64_t step = 0; is_while ? given[0][0].integer != 0 : step < loop.count; ++step) {
      if (step == loop.count) fail("a while loop has not ended after {} steps, which is its limit", loop.count);
      const int64_t slice = loop.kind == Loop::Kind::Reversed ? loop.count - 1 - step : step;
      for (int n = loop.carried; loop.is_sliced(n); ++n) read(n, slice);
      std::vector<Values> made = Evaluator(loop.body, given, change_).run();
      for (int n = loop.carried; n < loop.results(); ++n)
        std::ranges::copy(made[n], results[n].begin() + slice * std::ssize(made[n]));
      std::move(made.begin(), made.begin() + loop.carried, given.begin());
    }
    std::move(given.begin(), given.begin() + loop.carried, results.begin());
    return results;
  }

  void reduce(const Node& node, std::vector<Scalar>& values) const {
    const NodeId source = node.operands[0];
    const Extents& extents = tensors_[source].extents;
    const Extents strides = contiguous_strides(extents);
    std::array<Extents, 2> kept;  // extents and strides
    std::array<Extents, 2> reduced;
    for (int d = 0; d < std::ssize(extents); ++d) {
      auto& part = std::ranges::binary_search(node.axes, d) ? reduced : kept;
      part[0].push_back(extents[d]);
      part[1].push_back(strides[d]);
    }
    const bool scan = node.primitive == Primitive::Scan;
    const int64_t length = product(reduced[0]);
    for (int64_t row = 0; row < product(kept[0]); ++row) {
      const int64_t start = strided(row, kept[0], kept[1]);
      ReducerState state(*node.reducer, graph_[source].dtype, scan);
      for (int64_t i = 0; i < length; ++i) {
        const int64_t position = start + strided(i, reduced[0], reduced[1]);
        state.add(at(source, position));
        if (scan) values[position] = state.field(node.field);
      }
      if (!scan) values[row] = state.field(node.field);
    }
  }

  void sort(const Node& node, std::vector<Scalar>& values) const {
    const NodeId source = node.operands[0];
    const DType type = graph_[source].dtype;
    const int64_t length = tensors_[source].extents[node.axes[0]];
    const int64_t count = node.shape[node.axes[0]].constant();
    const int64_t step = contiguous_strides(tensors_[source].extents)[node.axes[0]];
    using Placed = std::pair<Scalar, int64_t>;
    const auto precedes = [&](const Placed& first, const Placed& second) {
      const Scalar a = (node.descending ? second : first).first;
      const Scalar b = (node.descending ? first : second).first;
      return is_float(type) ? a.real < b.real || (std::isnan(b.real) && !std::isnan(a.real)) : a.integer < b.integer;
    };
    std::vector<Placed> line(length);
    for (int64_t row = 0; row < std::ssize(values) / count; ++row) {
      for (int64_t i = 0; i < length; ++i) {
        line[i] = {at(source, (row / step * length + i) * step + row % step), i};
        if (is_float(type)) line[i].first.real = round_to(type, line[i].first.real);
      }
      std::ranges::stable_sort(line, precedes);
      for (int64_t i = 0; i < count; ++i)
        values[(row / step * count + i) * step + row % step] =
            node.field == 0 ? line[i].first : Scalar{0, line[i].second};
    }
  }

  std::vector<int64_t> offsets_of(const Node& node) const {
    std::vector<int64_t> offsets(tensors_[node.operands[1]].extents[0]);
    for (int64_t n = 0; n < std::ssize(offsets); ++n) offsets[n] = at(node.operands[1], n).integer;
    const int64_t entries = node.bounds[0].constant() - 1;
    const bool ends_well = node.primitive == Primitive::Repeat ? offsets.back() == entries : offsets.back() <= entries;
    if (offsets.front() != 0 || !ends_well || !std::ranges::is_sorted(offsets)) {
      fail("the offsets of ragged rows must run from 0 to {}, and never fall", entries);
    }
    return offsets;
  }

  void reduce_rows(NodeId id, std::vector<Scalar>& values) const {
    const Node& node = graph_[id];
    const std::vector<int64_t>& offsets = tensors_[id].offsets;
    const int64_t width = std::ssize(values) / tensors_[id].extents[0];
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      ReducerState state(*node.reducer, graph_[node.operands[0]].dtype);
      for (int64_t entry = offsets[i / width]; entry < offsets[i / width + 1]; ++entry)
        state.add(at(node.operands[0], entry * width + i % width));
      values[i] = state.field(node.field);
    }
  }

  void scatter(NodeId id, std::vector<Scalar>& values) const {
    const Node& node = graph_[id];
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = at(node.operands[0], i);
    const Extents& extents = tensors_[node.operands[1]].extents;
    Slots slots;
    for (int64_t i = 0; i < product(extents); ++i) {
      locate(i, extents, slots);
      look_up(node, i, slots);
      if ((*tensors_[id].valid)(slots) == 0) continue;
      Scalar& target = values[source_position(id, slots)];
      const std::array pair = {target, at(node.operands[1], i)};
      target = node.reducer ? apply(reducer_op(*node.reducer), node.dtype, node.dtype, pair) : pair[1];
    }
  }

  void look_up(const Node& node, int64_t position, Slots& slots) const {
    const size_t first = node.operands.size() - node.bounds.size();
    for (size_t n = 0; n < node.bounds.size(); ++n) {
      const int64_t value = slots[kLookupSlots + n] = at(node.operands[first + n], position).integer;
      const int64_t bound = node.bounds[n].constant();
      if (value < 0 || value >= bound) fail("the index {} is out of range for a dimension of size {}", value, bound);
    }
  }

  int64_t source_position(NodeId id, const Slots& slots) const {
    const Extents& extents = tensors_[graph_[id].operands[0]].extents;
    int64_t position = 0;
    for (size_t d = 0; d < extents.size(); ++d) {
      const int64_t coordinate = tensors_[id].index[d](slots);
      if (coordinate < 0 || coordinate >= extents[d]) {
        fail("the index {} reaches {} in a dimension of size {}", graph_[id].index[d].text(), coordinate, extents[d]);
      }
      position = position * extents[d] + coordinate;
    }
    return position;
  }

  Scalar at(NodeId id, int64_t position) const {
    const Tensor& tensor = tensors_[id];
    return tensor.held.empty() ? compute(id, position) : tensor.held[tensor.extents.empty() ? 0 : position];
  }

  Scalar compute(NodeId id, int64_t position) const {
    const Node& node = graph_[id];
    if (node.primitive == Primitive::Constant) return node.value;
    if (node.primitive == Primitive::Elementwise) {
      std::array<Scalar, 3> operands;
      for (size_t n = 0; n < node.operands.size(); ++n) operands[n] = at(node.operands[n], position);
      const Scalar result =
          apply(node.op, graph_[node.operands.back()].dtype, node.dtype, {operands.data(), node.operands.size()});
      return change_ && is_float(node.dtype) ? Scalar{change_(id, node, result.real)} : result;
    }
    if (node.primitive == Primitive::Repeat) {
      const Tensor& tensor = tensors_[id];
      const int64_t width = product(tensor.extents) / tensor.extents[0];
      const int64_t row = std::ranges::upper_bound(tensor.offsets, position / width) - tensor.offsets.begin() - 1;
      return at(node.operands[0], row * width + position % width);
    }
    Slots slots;
    locate(position, tensors_[id].extents, slots);
    if (node.primitive == Primitive::Iota) {
      return apply(Op::Cast, DType::I64, node.dtype, std::array{Scalar{0, tensors_[id].index[0](slots)}});
    }
    look_up(node, position, slots);
    if ((*tensors_[id].valid)(slots) == 0) return at(node.operands[1], position);
    return at(node.operands[0], source_position(id, slots));
  }

  const Graph& graph_;
  const StepChange& change_;
  std::span<const void* const> inputs_;
  const std::vector<Values>* given_ = nullptr;  // in place of `inputs_`
  std::vector<Tensor> tensors_;
  std::vector<std::pair<const Node*, std::vector<Values>>> runs_;  // of loops
  int64_t held_elements_ = 0;
};

}  // namespace

std::vector<Elements> evaluate(const Graph& graph, std::span<const void* const> inputs, const StepChange& change) {
  std::vector<Elements> outputs;
  for (const Values& values : Evaluator(graph, inputs, change).run()) {
    const bool floats = is_float(graph[graph.outputs()[outputs.size()].node].dtype);
    Elements& elements = outputs.emplace_back();
    for (const Scalar x : values) floats ? elements.reals.push_back(x.real) : elements.integers.push_back(x.integer);
  }
  return outputs;
}

}  // namespace warpsmith
