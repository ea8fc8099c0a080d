#pragma once

#include "runtime/device/compile.h"

namespace warpsmith {

/// What a compute shader asks of its launch and of the device.
struct ShaderFacts {
  /// A capability of SPIR-V and 0, or an execution mode and the bits of the floats that it is for.
  using Need = std::pair<uint32_t, uint32_t>;
  static constexpr Need kCooperativeMatrices = {6022, 0};

  std::vector<KernelInfo::Parameter> parameters;  // the members of the uniform block at binding 0
  std::vector<uint32_t> offsets;                  // of each, in bytes
  std::vector<Need> needs;
  std::array<uint32_t, 3> block = {1, 1, 1};
  int64_t shared_bytes = 0;
  bool uses_atomics = false;
};

/// An InputError if the bytes are not SPIR-V, or the shader wants to be given anything in another way.
ShaderFacts read_spirv(std::string_view spirv);

}  // namespace warpsmith
