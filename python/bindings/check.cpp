#include "bindings.h"

namespace warpsmith::python {
namespace {

std::vector<TensorSpec> tensors_from_texts(const std::vector<std::string>& texts, const std::string& prefix) {
  std::vector<TensorSpec> specs;
  for (const std::string& text : texts) specs.push_back(tensor_from_text(text, prefix + std::to_string(specs.size())));
  return specs;
}

/// With the `addresses` of the inputs, it runs on those and makes up no data.
CheckReport check_text(const std::string& name, const nb::bytes& text, const std::vector<std::string>& inputs,
                       const std::vector<std::string>& outputs, const CheckOptions& options,
                       const std::vector<uintptr_t>& addresses) {
  std::string source = text_of(text);
  const nb::gil_scoped_release unlocked;
  const Compiled compiled = compile_for_check(name, std::move(source), options.target, tensors_from_texts(inputs, "in"),
                                              tensors_from_texts(outputs, "out"));
  return addresses.empty() ? check(compiled, options) : check_in_place(compiled, pointers_at(addresses), options);
}

}  // namespace

void bind_check(nb::module_& module) {
  nb::class_<CheckOptions>(module, "CheckOptions")
      .def(
          "__init__",
          [](CheckOptions* options, std::string_view arch) { new (options) CheckOptions{target_named(arch)}; },
          "arch"_a)
      .def_prop_ro("capability", [](const CheckOptions& options) { return options.target.capability; })
      .def_prop_ro("name", [](const CheckOptions& options) { return options.target.name; })
      .def_prop_ro("multiprocessors", [](const CheckOptions& options) { return options.target.multiprocessors; })
      .def_prop_ro("shared_bytes", [](const CheckOptions& options) { return options.target.shared_bytes_per_block; })
      .def_rw("step_limit", &CheckOptions::step_limit)
      .def_rw("sample_blocks", &CheckOptions::sample_blocks)
      .def_rw("integers_below", &CheckOptions::integers_below);
  nb::class_<CheckReport>(module, "CheckReport")
      .def_prop_ro("outcome", &CheckReport::outcome)
      .def("raise_unless_clean", [](const CheckReport& report) { raise_unless_clean(report, "in "); })
      .def("to_json", [](const CheckReport& report) { return to_json_text(report); })
      .def("__str__", [](const CheckReport& report) { return lossy(to_text(report)); });
  module.def("check_text", check_text);
  module.def("check_on_tensors", check_on_tensors, Unlocked());
  module.def("simulate_launch", simulate_launch, Unlocked());
  module.def("add_simulated", add_simulated);
}

}  // namespace warpsmith::python
