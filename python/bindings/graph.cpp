#include "bindings.h"

namespace warpsmith::python {
namespace {

std::vector<bool> inputs_read(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  return transformed(graph.inputs(), [&](const Port& input) { return live[input.node]; });
}

bool allows_tf32(const Graph& graph) {
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (graph[id].tf32 || (graph[id].loop && allows_tf32(graph[id].loop->body))) return true;
  }
  return false;
}

template <class Element>
nb::bytearray bytes_of(const std::vector<Element>& elements) {
  return nb::bytearray(elements.data(), elements.size() * sizeof(Element));
}

std::vector<nb::bytearray> evaluate_at(const Graph& graph, const std::vector<uintptr_t>& addresses) {
  return transformed(evaluate(graph, pointers_at<const void>(addresses)), [](const Elements& output) {
    return output.reals.empty() ? bytes_of(output.integers) : bytes_of(output.reals);
  });
}

void bind_tensor_spec(nb::module_& module) {
  nb::enum_<DType> dtype(module, "DType");
  for (int n = 0; n <= static_cast<int>(DType::F64); ++n) {
    dtype.value(std::string(name_of(static_cast<DType>(n))).c_str(), static_cast<DType>(n));
  }
  nb::class_<TensorSpec>(module, "TensorSpec")
      .def(nb::init<std::string, DType, Extents, Extents, int>(), "name"_a, "dtype"_a, "shape"_a, "strides"_a,
           "alignment"_a = 16)
      .def_ro("name", &TensorSpec::name)
      .def_ro("dtype", &TensorSpec::dtype)
      .def_ro("shape", &TensorSpec::shape)
      .def_ro("strides", &TensorSpec::strides)
      .def_ro("alignment", &TensorSpec::alignment)
      .def_prop_ro("span", &TensorSpec::span)
      .def("__str__", &TensorSpec::type_text);
}

void bind_index(nb::module_& module) {
  using Binary = Index (*)(const Index&, const Index&);
  nb::class_<Index> index(module, "Index");
  index.def(nb::init_implicit<int64_t>())
      .def_static("variable",
                  [](std::string name, int64_t low, int64_t high) {
                    return Index::variable(std::move(name), {low, high});
                  })
      .def_prop_ro("value", [](const Index& x) { return x.is_constant() ? std::optional(x.constant()) : std::nullopt; })
      .def("__str__", &Index::text);
  const std::pair<const char*, Binary> operations[] = {{"__add__", operator+ },
                                                        {"__sub__", operator- },
                                                         {"__mul__", operator* },
                                                          {"__floordiv__", operator/ },
                                                           {"__mod__", operator% },
                                                            {"__and__", both},
                                                            {"__or__", either},
                                                            {"min", min},
                                                            {"max", max},
                                                            {"less", less},
                                                            {"equal", equal}};
  for (const auto& [name, operation] : operations) index.def(name, operation);
}

void bind_derivatives(nb::class_<Graph>& graph_class) {
  using Places = std::optional<std::vector<int>>;
  for (const auto& [name, derive] : {std::pair("jvp", &jvp), std::pair("vjp", &vjp)}) {
    graph_class.def(
        name,
        [derive = derive](const Graph& graph, Places inputs, Places outputs, bool keep_outputs,
                          std::optional<int64_t> most_state_bytes) {
          return derive(graph, {std::move(inputs), std::move(outputs), keep_outputs, most_state_bytes});
        },
        "inputs"_a = nb::none(), "outputs"_a = nb::none(), "keep_outputs"_a = false, "most_state_bytes"_a = nb::none());
  }
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_index(module);
  bind_tensor_spec(module);
  nb::class_<Graph> graph_class(module, "Graph");
  bind_derivatives(graph_class);
  graph_class.def(nb::init<>())
      .def("declare", &Graph::declare, "sizes"_a)
      .def("input", &Graph::input, "name"_a, "dtype"_a, "shape"_a, "strides"_a, "alignment"_a)
      .def("output", &Graph::output, "name"_a, "node"_a, "strides"_a, "alignment"_a = 16)
      .def("update", &Graph::update, "input"_a, "value"_a)
      .def("pruned",
           [](const Graph& graph) {
             return rewrite(graph, [](Graph& copy, const Node& node) { return copy.add(node); });
           })
      .def_prop_ro("allows_tf32", allows_tf32)
      .def("inputs_read", inputs_read)
      .def_prop_ro("inputs", [](const Graph& graph) { return graph.specs(graph.inputs()); })
      .def_prop_ro("outputs", [](const Graph& graph) { return graph.specs(graph.outputs()); })
      .def("__len__", &Graph::node_count)
      .def("__str__", [](const Graph& graph) { return to_text(graph); })
      .def("evaluate", evaluate_at, "addresses"_a);
  module.def(
      "parse_graph",
      [](const nb::bytes& text, const std::string& origin) { return parse_graph(text_of(text), origin); }, "text"_a,
      "origin"_a = "graph");
}

}  // namespace warpsmith::python
