#pragma once

#include "runtime/device/build.h"

namespace warpsmith {

/// The SPIR-V of a compute shader, for Vulkan 1.3. An InputError holds the log.
Binary run_glslang(const Build& build);
/// Like "glslang 12.0.0".
std::string glslang_version();

}  // namespace warpsmith
