#include "bindings.h"

namespace warpsmith::python {

void bind_confine(nb::module_& module) {
  nb::class_<Limits>(module, "Limits")
      .def(nb::init<>())
      .def_rw("seconds_per_call", &Limits::seconds_per_call)
      .def_rw("seconds_to_load", &Limits::seconds_to_load)
      .def_rw("memory_bytes", &Limits::memory_bytes)
      .def_rw("output_bytes", &Limits::output_bytes)
      .def_rw("build_folder", &Limits::build_folder);
  module.def("add_installation", add_installation);
  module.def("add_to_toolchain", add_to_toolchain);
  module.def("add_module_folder", add_module_folder);
  module.def("imports_triton", imports_triton);
  module.def("own_source", own_source);
  module.def("included_names", included_names);
  module.def("run_confined",
             [](const std::vector<std::string>& command, const std::vector<std::string>& variables,
                const Limits& limits) -> std::optional<nb::bytes> {
               std::optional<std::string> message;
               {
                 const nb::gil_scoped_release released;
                 message = run_confined(command, variables, limits);
               }
               return message ? std::optional(as_bytes(*message)) : std::nullopt;
             });
  module.def("tell_parent", parent::send);
  module.def("confinement_mechanisms",
             [] { return transformed(mechanisms_for(true), [](Mechanism mechanism) { return name_of(mechanism); }); });
  module.def("judge_version", embedded::judge_version);
}

}  // namespace warpsmith::python
