// The CUDA back end.
#pragma once

#include <string>

#include "compiler/codegen/writer.h"

namespace warpsmith::codegen {

const Spelling& cuda_spelling();

/// The name of a kernel's function.
inline std::string kernel_symbol(const schedule::Kernel& kernel) { return kernel.name + "_kernel"; }
/// The function of a kernel that the validator has passed, for `with_helpers`. With no legend it has no comments.
std::string kernel_text(const schedule::Kernel& kernel, const schedule::Facts& facts, const Legend* legend);

/// The same as a device function that does the work of one block, whose number is its first parameter.
inline std::string task_symbol(const schedule::Kernel& kernel) { return kernel.name + "_task"; }
std::string task_text(const schedule::Kernel& kernel, const schedule::Facts& facts);

/// `code` behind the device helpers that it calls, and no others. `library` is a further header to take them from,
/// written as those in device/ are.
std::string with_helpers(const std::string& code, std::string_view library = {});

}  // namespace warpsmith::codegen
