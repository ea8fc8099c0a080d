#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "runtime/device/compile.h"

namespace warpsmith {

/// The parameters of the kernel `symbol` in `ptx`, if it is there. Only the kernel's head is read, so this works for
/// any PTX that a GPU takes, whatever the simulator makes of it.
std::optional<std::vector<KernelInfo::Parameter>> read_parameters(std::string_view ptx, std::string_view symbol);

/// What `ptxas -v` said of `symbol` in `log`.
std::optional<Resources> read_resources(std::string_view log, std::string_view symbol);

}  // namespace warpsmith
