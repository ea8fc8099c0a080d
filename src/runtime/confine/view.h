#pragma once

#include <string>
#include <vector>

namespace warpsmith {

/// All that a confined process can reach of the file system. Paths are absolute; one that does not exist is skipped.
struct View {
  std::vector<std::string> readable;  // with all that is under them
  std::vector<std::string> listable;  // folders whose names can be read, as Python's importer needs
  std::vector<std::string> writable;
};

/// The system's programs and libraries, compilers, CUDA, the GPU's devices, and what the functions below have added.
View toolchain_view();

/// Adds the folders of programs, libraries and headers in an installation such as a virtual environment.
void add_installation(const std::string& prefix);
/// Adds a package, a module or a program.
void add_to_toolchain(const std::string& path);
/// Adds the modules and packages in a folder of Python's path, and none of the other files there.
void add_module_folder(const std::string& folder);

/// The variables of this process that a candidate may see.
std::vector<std::string> candidate_environment();

}  // namespace warpsmith
