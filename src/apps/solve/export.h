#pragma once

#include "apps/solve/stages.h"
#include "runtime/export/folder.h"

namespace warpsmith::solve {

/// The files of an export for C of the program that was `linked` from these stages.
std::vector<File> export_of_stages(const std::string& name, Executable linked,
                                   const std::vector<const Stages::Stage*>& stages, const Target& target,
                                   std::vector<std::string> inputs);

}  // namespace warpsmith::solve
