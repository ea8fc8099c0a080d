#pragma once

#include "runtime/deploy/plan.h"
#include "tune/tune.h"

namespace warpsmith {

struct DeployedProgram {
  std::string name;
  const Tuned* tuned = nullptr;
  std::map<std::string, std::string> ports;  // new names for some, which "NAME.new" follows
};

/// Writes the very SPIR-V that the judge accepted. The first program is the model's own.
void export_for_vulkan(const std::string& folder, const std::vector<DeployedProgram>& programs, deploy::Roles roles,
                       const deploy::HostTensors& tensors, const Target& target);

}  // namespace warpsmith
