#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace warpsmith {

/// Puts into the SPIR-V of `text` what its intrinsics mean, and glslang 12 can't say.
void repair_spirv(const std::string& text, std::vector<uint32_t>& words);

}  // namespace warpsmith
