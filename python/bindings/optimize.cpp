#include "bindings.h"
#include "reference.h"

namespace warpsmith::python {
namespace {

nb::dict roofline_fields(const Work& work, const Target& target) {
  const Roofline limit = roofline(work, target);
  return dict_of("bytes"_a = work.bytes, "product_flops"_a = work.gemm_flops, "microseconds"_a = limit.microseconds(),
                 "bound"_a = (limit.memory_bound() ? "memory" : "compute"));
}

nb::dict explain_graph(const Graph& graph, const Device& device) {
  const Explanation explanation = explain(graph, device.target());
  nb::list regions;
  for (const ExplainedRegion& region : explanation.regions) {
    regions.append(dict_of("summary"_a = region.summary, "reads"_a = region.reads, "writes"_a = region.writes,
                           "refusals"_a = region.refusals, "plan"_a = region.plan, "plans"_a = region.plans,
                           "estimated_microseconds"_a = region.estimate,
                           "roofline"_a = roofline_fields(region.work, device.target())));
  }
  return dict_of("target"_a = device.target().name, "regions"_a = regions,
                 "roofline"_a = roofline_fields(explanation.work, device.target()),
                 "schedule"_a = explanation.schedule);
}

nb::dict component_fields(const Component& component) {
  const auto& [name, found, required, detail, remedy] = component;
  return dict_of("name"_a = name, "found"_a = found, "required"_a = required, "detail"_a = detail, "remedy"_a = remedy);
}

using ExportedPass = std::pair<const Tuned*, std::optional<const Family*>>;

void export_tuned(const std::string& folder, const Tuned& tuned, const Device& device, std::string model,
                  const std::map<std::string, nb::bytes>& model_files, const Family* family, const ModelNames& names,
                  const std::vector<ExportedPass>& passes) {
  const auto program = [&](const Tuned& own, const Family* members) {
    return members != nullptr ? export_of(own, *members, device.target(), names)
                              : export_of(own, device.target(), names);
  };
  Export exported = program(tuned, family);
  for (const auto& [pass, members] : passes) exported.passes.push_back(program(*pass, members.value_or(nullptr)));
  exported.model = std::move(model);
  for (const auto& [name, bytes] : model_files) exported.model_files.push_back({name, text_of(bytes)});
  const nb::gil_scoped_release released;
  write_export_folder(folder, export_files(exported));
}

using NamedProgram = std::tuple<std::string, const Tuned*, std::map<std::string, std::string>>;

void deploy_tuned(const std::string& folder, const std::vector<NamedProgram>& programs, const deploy::Roles& roles,
                  const std::vector<std::pair<TensorSpec, nb::bytes>>& tensors, const Device& device) {
  deploy::HostTensors stored;
  for (const auto& [spec, bytes] : tensors) stored[spec.name] = {spec.dtype, spec.shape, text_of(bytes)};
  const nb::gil_scoped_release released;
  export_for_vulkan(folder, structs_of<DeployedProgram>(programs), roles, stored, device.target());
}

}  // namespace

void bind_optimize(nb::module_& module) {
  module.def("explain", explain_graph, "graph"_a, "device"_a);
  module.def("source_of", source_of, "schedule"_a, "device"_a);
  module.def("ptx_of", ptx_of, "schedule"_a, "device"_a);
  module.def("examine_machine", [] { return transformed(examine_machine(), component_fields); });
  module.def(
      "adopt_schedule",
      [](const Graph& graph, const std::shared_ptr<Device>& device, TuneOptions options, nb::handle reference,
         const nb::bytes& text, std::string origin) {
        const ScheduleText schedule = {std::move(origin), text_of(text)};
        set_reference(options, reference, graph, *device);
        const nb::gil_scoped_release released;
        return adopt_schedule(graph, schedule, device, options);
      },
      "graph"_a, "device"_a, "options"_a, "reference"_a.none(), "text"_a, "origin"_a);
  module.def(
      "add_timing",
      [](Tuned& tuned, const Graph& graph, const std::shared_ptr<Device>& device, TuneOptions options,
         nb::handle reference, const std::vector<std::pair<std::string, std::shared_ptr<Candidate>>>& named) {
        const std::vector<Baseline> baselines = structs_of<Baseline>(named);
        set_reference(options, reference, graph, *device);
        const nb::gil_scoped_release released;
        add_timing(tuned, graph, device, options, baselines);
      },
      "tuned"_a, "graph"_a, "device"_a, "options"_a, "reference"_a.none(), "baselines"_a);
  module.def(
      "specialize",
      [](const Graph& graph, const std::map<std::string, int64_t>& sizes) {
        for (const auto& [name, value] : sizes) {
          if (!graph.sizes().contains(name)) fail("the problem has no symbolic size {}", name);
        }
        return specialize(graph, sizes);
      },
      "graph"_a, "sizes"_a);
  module.def("joined_verdict", joined_verdict, "parts"_a);
  module.def("require_accepted", require_accepted, "verdict"_a, "use"_a);
  nb::class_<deploy::Roles>(module, "Roles")
      .def(nb::init<>())
      .def_rw("inputs", &deploy::Roles::inputs)
      .def_rw("outputs", &deploy::Roles::outputs)
      .def_rw("weights", &deploy::Roles::weights)
      .def_rw("constants", &deploy::Roles::constants)
      .def_rw("tied", &deploy::Roles::tied)
      .def_rw("routines", &deploy::Roles::routines)
      .def_rw("no_training", &deploy::Roles::no_training);
  module.def("deploy", deploy_tuned, "folder"_a, "programs"_a, "roles"_a, "tensors"_a, "device"_a);
  module.def("check_export_folder", check_export_folder, "folder"_a);
  module.def("export", export_tuned, "folder"_a, "tuned"_a, "device"_a, "model"_a, "model_files"_a,
             "family"_a.none() = nb::none(), "names"_a = ModelNames(), "passes"_a = std::vector<ExportedPass>());
}

}  // namespace warpsmith::python
