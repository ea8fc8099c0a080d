#include "bindings.h"

namespace warpsmith::python {
namespace {

using aten::Argument;

Argument to_argument(nb::handle object) {
  if (object.is_none()) return {};
  if (nb::isinstance<Argument::Value>(object)) return {nb::cast<Argument::Value>(object)};
  if (nb::isinstance<Argument::Real>(object)) return {nb::cast<Argument::Real>(object)};
  if (nb::isinstance<Index>(object)) {
    const auto& index = nb::cast<const Index&>(object);
    return index.is_constant() ? Argument{index.constant()} : Argument{index};
  }
  if (nb::isinstance<DType>(object)) return {nb::cast<DType>(object)};
  if (nb::isinstance<nb::bool_>(object)) return {nb::cast<bool>(object)};
  if (nb::isinstance<nb::float_>(object)) return {nb::cast<double>(object)};
  if (nb::isinstance<nb::str>(object)) return {nb::cast<std::string>(object)};
  if (int64_t integer = 0; nb::isinstance<nb::int_>(object) && nb::try_cast(object, integer)) return {integer};
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) return {transformed(object, to_argument)};
  return {Argument::Opaque{nb::str(object).c_str()}};
}

std::vector<NodeId> lower_call(Graph& graph, std::string name, const nb::dict& arguments,
                               const std::vector<std::optional<std::pair<DType, Shape>>>& results, bool decomposed,
                               std::pair<bool, bool> tf32, std::pair<bool, bool> release) {
  aten::Operation operation{.name = std::move(name),
                            .decomposed = decomposed,
                            .tf32 = {tf32.first, tf32.second},
                            .release = {release.first, release.second}};
  for (const auto [key, value] : arguments) operation.arguments.emplace_back(nb::str(key).c_str(), to_argument(value));
  for (const auto& result : results) {
    operation.results.emplace_back();
    if (result) operation.results.back() = {result->first, result->second};
  }
  return aten::lower(graph, operation);
}

}  // namespace

void bind_aten(nb::module_& module) {
  nb::class_<Argument::Value>(module, "Value")
      .def(nb::init<NodeId, Shape, Index>(), "node"_a, "strides"_a, "offset"_a,
           nb::sig("def __init__(self, node: int, strides: collections.abc.Sequence[Index | int], offset: Index | int) "
                   "-> None"))
      .def_ro("node", &Argument::Value::node);
  nb::class_<Argument::Real>(module, "Real").def(nb::init<NodeId>(), "node"_a);
  module.def("lower", lower_call, "graph"_a, "name"_a, "arguments"_a, "results"_a, "decomposed"_a, "tf32"_a,
             "release"_a);
  module.def("lower_scan", aten::lower_scan, "graph"_a, "step"_a, "operands"_a, "carried"_a, "sliced"_a);
  module.def("lower_scan_backward", aten::lower_scan_backward, "graph"_a, "step"_a, "operands"_a, "carried"_a,
             "sliced"_a, "gradients"_a, "wanted"_a);
  module.def("lower_associative_scan", aten::lower_associative_scan, "graph"_a, "combine"_a, "operands"_a);
  module.def("lower_while_loop", aten::lower_while_loop, "graph"_a, "condition"_a, "step"_a, "operands"_a);
  module.def("lower_cond", aten::lower_cond, "graph"_a, "condition"_a, "if_true"_a, "if_false"_a, "operands"_a);
  module.attr("WHILE_LOOP_LIMIT") = Loop::kUsualLimit;
  module.def("axes_to_slice", aten::axes_to_slice, "graph"_a);
  module.def("inputs_that_can_fault", aten::inputs_that_can_fault, "graph"_a);
  module.def("fuses_attention_gradient", fuses_attention_gradient, "device"_a, "dtype"_a, "features"_a);
  module.def("lowered_operators", aten::lowered_operators);
}

}  // namespace warpsmith::python
