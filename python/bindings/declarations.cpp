#include "bindings.h"
#include "python_candidate.h"
#include "reference.h"

namespace warpsmith::python {
namespace {

/// Python's functions get tensors as a pair of their specs and their byte spans.
nb::tuple tensors_at(OutputPointers pointers, const std::vector<TensorSpec>& specs, const Arena& arena) {
  return nb::make_tuple(specs, byte_spans({pointers.data(), pointers.size()}, specs, arena.device()));
}

nb::tuple inputs_in(const Arena& arena) { return tensors_at(arena.writable_inputs(), arena.signature().inputs, arena); }

}  // namespace

void bind_declarations(nb::module_& module) {
  nb::class_<Declarations>(module, "Declarations")
      .def(nb::init<>())
      .def_rw("tolerances", &Declarations::tolerances)
      .def("add_unordered",
           [](Declarations& declared, const std::vector<std::string>& rows, const std::string& count) {
             declared.unordered.push_back({rows, count});
           })
      .def("set_draw",
           [](Declarations& declared, const std::vector<std::string>& drawn, const nb::callable& draw) {
             declared.drawn = drawn;
             declared.draw = [draw = held(draw)](const Arena& arena, uint64_t seed) {
               const nb::gil_scoped_acquire acquired;
               (*draw)(inputs_in(arena), seed);
             };
           })
      .def("add_check", [](Declarations& declared, const std::string& name, double limit, const nb::callable& error) {
        const auto measure = [error = held(error)](const Arena& arena) {
          const nb::gil_scoped_acquire acquired;
          return nb::cast<double>(
              (*error)(inputs_in(arena), tensors_at(arena.outputs(), arena.signature().outputs, arena)));
        };
        declared.checks.push_back({name, limit, measure});
      });
}

}  // namespace warpsmith::python
