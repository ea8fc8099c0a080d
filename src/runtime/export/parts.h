// The generated files of an export, and the text that they share.
#pragma once

#include <array>
#include <string>

#include "runtime/device/arguments.h"
#include "runtime/export/export.h"

namespace warpsmith::exporting {

constexpr int kPlanVersion = 1;
/// Where `kernels` looks for a build that suits every version of PyTorch and CUDA.
constexpr std::string_view kPackageFolder = "build/torch-cuda";
/// Of `Export::passes`.
constexpr std::array<std::string_view, 2> kPassFolders = {"training_forward", "training_backward"};

constexpr std::string_view kSolverInputs = "solver_inputs.bin";
/// The room that an input takes in that file.
constexpr size_t padded(size_t bytes) { return (bytes + 255) / 256 * 256; }

/// A user's name as an ASCII string literal, which can't end the comment that holds it.
std::string name_literal(std::string_view name);
/// A user's name as an identifier of C and of Python.
std::string identifier(std::string_view name);
std::string indented_json(const std::string& json);

/// Whether a launch may start before the one ahead of it has ended, which it must not after a clear.
inline bool starts_early(const Executable::Launch& launch, const PackedLaunch& packed, const Target& target) {
  return launch.dependent && target.features().dependent_launch && packed.clears.empty();
}

std::string nvcc_command(const Target& target);
/// A comment line for each input and output.
std::string tensor_comments(const Export& exported);

std::string launcher_header(const std::string& name, const Compiled& compiled, const Export& exported);
std::string launcher_source(const std::string& name, const Compiled& compiled, const Export& exported);
/// Those of an export's files that PyTorch needs, again in kPackageFolder, as Hugging Face's `kernels` loads them.
std::vector<File> package_files(const std::string& name, std::vector<File> files, const Target& target);
/// What model_new.py needs to know.
std::string plan_json(const std::string& name, const Compiled& compiled, const Export& exported);

}  // namespace warpsmith::exporting
