#pragma once

#include <map>
#include <string>

#include "ir/support/tensor_spec.h"

namespace warpsmith::deploy {

struct HostTensor {
  DType dtype = DType::F32;
  Extents shape;
  std::string bytes;  // in row-major order
};

using HostTensors = std::map<std::string, HostTensor>;

std::string safetensors_of(const HostTensors& tensors);
/// An InputError that names the file if it is missing or damaged.
HostTensors read_safetensors(const std::string& path);

}  // namespace warpsmith::deploy
