#include "tune/deploy.h"

#include "tune/optimize.h"

namespace warpsmith {

void export_for_vulkan(const std::string& folder, const std::vector<DeployedProgram>& programs, deploy::Roles roles,
                       const deploy::HostTensors& tensors, const Target& target) {
  deploy::Plan plan{std::move(roles), target.subgroup_size()};
  std::vector<File> verdicts;
  for (const auto& [name, tuned, names] : programs) {
    require_accepted(tuned->verdict, "exported");
    Executable& executable = (plan.programs[name] = tuned->program->compiled()).executable;
    for (auto* ports : {&executable.inputs, &executable.outputs}) {
      for (TensorSpec& port : *ports) {
        const std::string stem = port.name.ends_with(".new") ? port.name.substr(0, port.name.size() - 4) : port.name;
        if (names.contains(stem)) port.name.replace(0, stem.size(), names.at(stem));
      }
    }
    verdicts.push_back({verdicts.empty() ? "verdict.json" : fmt::format("{}/{}.verdict.json", kDeployedFolder, name),
                        to_json_text(tuned->verdict) + "\n"});
  }
  std::vector<File> files = deploy::export_files(plan, tensors);
  files.insert(files.end(), verdicts.begin(), verdicts.end());
  write_export_folder(folder, files);
}

}  // namespace warpsmith
