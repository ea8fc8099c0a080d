#pragma once

#include <string>

#include "compiler/schedule/validate.h"

namespace warpsmith::codegen {

/// The name of a kernel's function.
std::string kernel_symbol(const schedule::Kernel& kernel);

/// The function of a kernel that the validator has passed. It needs the device headers before it.
std::string kernel_text(const schedule::Kernel& kernel, const schedule::Facts& facts);

}  // namespace warpsmith::codegen
