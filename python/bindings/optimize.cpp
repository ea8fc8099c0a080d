

#include "apps/engine/graphs.h"
#include "apps/engine/kernels.h"
#include "bindings.h"
#include "reference.h"

namespace warpsmith::python {
namespace {

nb::dict roofline_fields(const Work& work, const Target& target) {
  const Roofline limit = roofline(work, target);
  nb::dict fields;
  fields["bytes"] = work.bytes;
  fields["product_flops"] = work.gemm_flops;
  fields["microseconds"] = limit.microseconds();
  fields["bound"] = limit.memory_bound() ? "memory" : "compute";
  return fields;
}

nb::dict explain_graph(const Graph& graph, const Device& device) {
  const Explanation explanation = explain(graph, device.target());
  nb::list regions;
  for (const ExplainedRegion& region : explanation.regions) {
    nb::dict fields;
    fields["summary"] = region.summary;
    fields["reads"] = region.reads;
    fields["writes"] = region.writes;
    fields["refusals"] = region.refusals;
    fields["plan"] = region.plan;
    fields["plans"] = region.plans;
    fields["estimated_microseconds"] = region.estimate;
    fields["roofline"] = roofline_fields(region.work, device.target());
    regions.append(fields);
  }
  nb::dict fields;
  fields["target"] = device.target().name;
  fields["regions"] = regions;
  fields["roofline"] = roofline_fields(explanation.work, device.target());
  fields["schedule"] = explanation.schedule;
  return fields;
}

nb::list machine_components() {
  nb::list components;
  for (const Component& component : examine_machine()) {
    nb::dict fields;
    fields["name"] = component.name;
    fields["found"] = component.found;
    fields["required"] = component.required;
    fields["detail"] = component.detail;
    fields["remedy"] = component.remedy;
    components.append(fields);
  }
  return components;
}

void export_tuned(const std::string& folder, const Tuned& tuned, const Device& device, std::string model,
                  const std::map<std::string, nb::bytes>& model_files, const Family* family, const ModelNames& names) {
  Export exported =
      family != nullptr ? export_of(tuned, *family, device.target(), names) : export_of(tuned, device.target(), names);
  exported.model = std::move(model);
  for (const auto& [name, bytes] : model_files) exported.model_files.push_back({name, text_of(bytes)});
  const nb::gil_scoped_release released;
  write_export_folder(folder, export_files(exported));
}

}  // namespace

void bind_optimize(nb::module_& module) {
  module.def("explain", explain_graph, "graph"_a, "device"_a);
  module.def("cuda_of", cuda_of, "schedule"_a, "device"_a);
  module.def("ptx_of", ptx_of, "schedule"_a, "device"_a);
  module.def("examine_machine", machine_components);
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
        std::vector<Baseline> baselines;
        for (const auto& [name, code] : named) baselines.push_back({name, code});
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
  module.def("check_export_folder", check_export_folder, "folder"_a);
  module.def("export", export_tuned, "folder"_a, "tuned"_a, "device"_a, "model"_a, "model_files"_a,
             "family"_a.none() = nb::none(), "names"_a = ModelNames());
}

}  // namespace warpsmith::python
