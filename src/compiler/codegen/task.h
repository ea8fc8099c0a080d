// The parts of a source, for a kernel whose blocks run the blocks of others.
#pragma once

#include <string>

#include "compiler/schedule/validate.h"

namespace warpsmith::codegen {

std::string task_symbol(const schedule::Kernel& kernel);
/// A device function that does the work of one block. It takes the block's number, and then the kernel's parameters.
std::string task_text(const schedule::Kernel& kernel, const schedule::Facts& facts);

}  // namespace warpsmith::codegen
