// RNN, GRU and LSTM layers. Each direction of each layer is one GEMM over all steps, and then a loop.
#include <utility>

#include "frontend/control_flow.h"
#include "frontend/table.h"
#include "ir/loop.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"

namespace warpsmith::aten {
namespace {

struct RecurrentWeights {
  Tensor input;
  Tensor hidden;
  std::optional<Tensor> input_bias;
  std::optional<Tensor> hidden_bias;
  std::optional<Tensor> projection;
};

/// x times the transpose of `weight`, in the compute type.
Tensor linear_layer(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias, bool tf32) {
  const int k = x.rank();
  const Shape space = joined({part(x.shape(), 0, k - 1), weight.shape()});
  const Coordinates at = coordinates(space);
  const Tensor sum =
      (x.view(space, joined({part(at, 0, k - 1), {at[k]}})) * weight.view(space, part(at, k - 1))).sum({k}, tf32);
  return bias ? sum.wide() + bias->wide() : sum.wide();
}

/// One of `count` equal runs of columns.
Tensor gate_of(const Tensor& gates, int gate, int count) {
  const Shape shape = {gates.size(0), gates.size(1) / count};
  const Coordinates at = coordinates(shape);
  return gates.view(shape, {at[0], at[1] + shape[1] * gate});
}

/// The next state, with the hidden one first, from the input's and the hidden state's shares of the gates.
std::vector<Tensor> cell(const std::string& kind, const Tensor& of_input, const Tensor& of_hidden,
                         const std::vector<Tensor>& state) {
  if (kind == "rnn_tanh") return {tanh(of_input + of_hidden)};
  if (kind == "rnn_relu") return {maximum(of_input + of_hidden, 0)};
  const int gates = kind == "gru" ? 3 : 4;
  const auto gate = [&](int n) { return gate_of(of_input, n, gates) + gate_of(of_hidden, n, gates); };
  if (kind == "gru") {
    const Tensor fresh = tanh(gate_of(of_input, 2, gates) + sigmoid(gate(0)) * gate_of(of_hidden, 2, gates));
    return {(state[0].wide() - fresh) * sigmoid(gate(1)) + fresh};
  }
  const Tensor memory = sigmoid(gate(1)) * state[1].wide() + sigmoid(gate(0)) * tanh(gate(2));
  return {sigmoid(gate(3)) * tanh(memory), memory};
}

/// The last state, and then the hidden state of each step. A sequence keeps its state at a step where `mask` is false.
std::vector<NodeId> one_direction(const std::string& kind, const Tensor& x, const std::optional<Tensor>& mask,
                                  const std::vector<Tensor>& first, const RecurrentWeights& weights,
                                  Loop::Kind direction, bool tf32) {
  Loop loop{
      .carried = static_cast<int>(first.size()), .sliced = mask ? 2 : 1, .count = fixed(x.size(0)), .kind = direction};
  std::vector<NodeId> operands;
  const auto take = [&](const char* name, const Tensor& operand, size_t first_axis = 0) {
    operands.push_back(operand.id());
    return Tensor(loop.body, loop.body.input(name, operand.dtype(), part(operand.shape(), first_axis)));
  };
  std::vector<Tensor> state;
  for (const Tensor& each : first) state.push_back(take(state.empty() ? "hidden" : "cell", each));
  const Tensor of_input = take("gates", linear_layer(x, weights.input, weights.input_bias, tf32).to(x.dtype()), 1);
  const auto moves = mask ? std::optional(take("moves", *mask, 1)) : std::nullopt;
  const Tensor weight = take("weight", weights.hidden);
  const auto bias = weights.hidden_bias ? std::optional(take("bias", *weights.hidden_bias)) : std::nullopt;
  std::vector<Tensor> next = cell(kind, of_input.wide(), linear_layer(state[0], weight, bias, tf32), state);
  if (weights.projection)
    next[0] = linear_layer(next[0].to(x.dtype()), take("projection", *weights.projection), std::nullopt, tf32);
  for (size_t n = 0; n < next.size(); ++n) {
    const Tensor moved = next[n].to(x.dtype());
    const Tensor kept = moves ? where(moves->along(moved.shape(), 0), moved, state[n]) : moved;
    loop.body.output(n == 0 ? "next_hidden" : "next_cell", kept.id());
  }
  loop.body.output("output", loop.body.outputs()[0].node);
  return add_loop(x.graph(), checked_loop(std::move(loop)), operands);
}

Nodes nodes_in(const Call& c, std::initializer_list<const char*> lists, Nodes nodes = {}) {
  for (const char* list : lists) {
    for (const std::optional<Tensor>& each : c.tensors(list)) nodes.push_back(each.value().id());
  }
  return nodes;
}

Nodes recurrent_operands(const Call& c) {
  Nodes operands = nodes_in(c, {"states", "parameters"}, {c["input"].id()});
  if (c.has("mask")) operands.push_back(c["mask"].id());
  return operands;
}

Results results_in(Graph& graph, const Nodes& nodes) {
  Results results;
  for (const NodeId id : nodes) results.tensors.emplace_back(Tensor(graph, id));
  return results;
}

/// The input has its steps first. Each state has a first axis for the layers and their directions.
Nodes recurrent_layers(const Call& c, Graph& graph, const Nodes& operands) {
  const std::string& kind = c.text("kind");
  const std::vector<Tensor> tensors = transformed(operands, [&](NodeId id) { return Tensor(graph, id); });
  auto parameter = tensors.begin() + 1 + std::ssize(c.tensors("states"));
  const std::vector<Tensor> states(tensors.begin() + 1, parameter);
  const int directions = c.flag("bidirectional") ? 2 : 1;
  const int64_t runs = c.integer("layers") * directions;
  const bool projects = states.at(0).size(2) != states.back().size(2);
  // PyTorch's switch for recurrent layers is one of cuDNN's, so both of the others must allow it.
  const bool tf32 = c.tf32().matmul && c.tf32().convolution;
  const auto next_if = [&](bool is_there) { return is_there ? std::optional(*parameter++) : std::nullopt; };
  const auto mask = c.has("mask") ? std::optional(tensors.back()) : std::nullopt;
  if (std::ssize(c.tensors("parameters")) != runs * (2 + (c.flag("has_biases") ? 2 : 0) + (projects ? 1 : 0)))
    fail<Unsupported>("its parameters do not suit its layers");

  Tensor x = tensors[0];
  std::vector<std::vector<Tensor>> lasts(states.size());
  std::vector<Tensor> outputs;
  for (int64_t run = 0; run < runs; ++run) {
    const RecurrentWeights weights{next_if(true).value(), next_if(true).value(), next_if(c.flag("has_biases")),
                                   next_if(c.flag("has_biases")), next_if(projects)};
    std::vector<Tensor> first;
    for (const Tensor& state : states) {
      const Shape shape = part(state.shape(), 1);
      first.push_back(state.view(shape, joined({{run}, coordinates(shape)})));
    }
    const std::vector<NodeId> results = one_direction(
        kind, x, mask, first, weights, outputs.empty() ? Loop::Kind::Forward : Loop::Kind::Reversed, tf32);
    for (size_t n = 0; n < first.size(); ++n)
      lasts[n].push_back(Tensor(graph, results[n]).reshape(joined({{1}, first[n].shape()})));
    outputs.emplace_back(graph, results.back());
    if (std::ssize(outputs) == directions) x = concatenate(std::exchange(outputs, {}), 2);
  }
  Nodes results = {x.id()};
  for (const std::vector<Tensor>& last : lasts) results.push_back(concatenate(last, 0).id());
  return results;
}

Results recurrent(const Call& c) {
  return results_in(c.graph(), recurrent_layers(c, c.graph(), recurrent_operands(c)));
}

Results recurrent_backward(const Call& c) {
  const auto layers = [&](Graph& graph, const Nodes& operands) { return recurrent_layers(c, graph, operands); };
  return results_in(c.graph(), lower_backward(c.graph(), layers, recurrent_operands(c), nodes_in(c, {"gradients"})));
}

}  // namespace

void add_recurrent(Table& table) {
  table.add("warpsmith.recurrent", recurrent);
  table.add("warpsmith.recurrent_backward", recurrent_backward);
}

}  // namespace warpsmith::aten
