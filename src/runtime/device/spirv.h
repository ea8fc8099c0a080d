#pragma once

#include "runtime/device/compile.h"

namespace warpsmith {

/// What a compute shader asks of its launch and of the device.
struct ShaderFacts {
  std::vector<KernelInfo::Parameter> parameters;  // the members of the uniform block at binding 0
  std::vector<uint32_t> offsets;                  // of each, in bytes
  std::vector<uint32_t> capabilities;
  bool uses_atomics = false;
};

/// An InputError if the bytes are not SPIR-V.
ShaderFacts read_spirv(std::string_view spirv);

}  // namespace warpsmith
