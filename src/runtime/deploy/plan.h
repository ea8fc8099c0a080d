// What an export for Vulkan holds. docs/optimize/deploy.md describes its files.
#pragma once

#include <map>

#include "runtime/deploy/safetensors.h"
#include "runtime/device/compile.h"
#include "runtime/export/folder.h"

namespace warpsmith::deploy {

constexpr std::string_view kWeightsFile = "deployed/weights.safetensors";
constexpr std::string_view kConstantsFile = "deployed/constants.safetensors";

/// The programs' ports share tensors by name, and an output "NAME.new" is NAME's next value.
struct Roles {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> weights;  // those of the state_dict
  std::vector<std::string> constants;
  std::map<std::string, std::string> tied;                   // a weight's other names, each with the one that ports use
  std::map<std::string, std::vector<std::string>> routines;  // the programs of "run", and of a step of "sgd" or "adamw"
  std::string no_training;                                   // why it has no such steps
};

struct Plan {
  Roles roles;
  int subgroup = 0;
  std::map<std::string, Compiled> programs;
};

/// All but the verdict. `tensors` has the weights and the constants.
std::vector<File> export_files(const Plan& plan, const HostTensors& tensors);
/// An InputError that names the file if one is missing or damaged.
Plan read_plan(const std::string& folder);

}  // namespace warpsmith::deploy
