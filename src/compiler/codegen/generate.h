#pragma once

#include <map>
#include <string>

#include "compiler/codegen/sizing.h"
#include "compiler/schedule/schedule.h"
#include "ir/support/target.h"

namespace warpsmith {

enum class Sources : uint8_t {
  OneForEachKernel,  // they compile side by side and are cached one by one
  Single,            // one readable file that needs no header, for export; in GLSL, one for each kernel
};

/// What the model calls the tensors that a schedule knows by number, such as "x" for "in0". They are free text.
using ModelNames = std::map<std::string, std::string>;

/// The executable's buffer for each name of the schedule's.
std::map<std::string, Executable::Buffer> executable_buffers(const Schedule& schedule);

/// The CUDA or GLSL for `schedule`, which is validated first: an illegal one is an InputError that names its line. If
/// the schedule has sizes, the executable is for their usual values, and `kept` gets the means to change those. Only a
/// single source has comments and uses `names`, so that neither keeps a kernel from its cached binary.
Executable generate(const Schedule& schedule, const Target& target, Sources sources = Sources::OneForEachKernel,
                    Sizing* kept = nullptr, const ModelNames& names = {});

}  // namespace warpsmith
