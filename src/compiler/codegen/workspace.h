#pragma once

#include "compiler/executable/executable.h"

namespace warpsmith::codegen {

/// Gives each scratch buffer an offset, so that buffers share memory unless some launch falls within both their lives.
void plan_workspace(Executable& executable);

}  // namespace warpsmith::codegen
