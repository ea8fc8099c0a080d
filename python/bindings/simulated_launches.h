#pragma once

#include <tuple>

#include "bindings.h"
#include "verify/check/check.h"

namespace warpsmith::python {

using HostTensor = std::tuple<std::string, uintptr_t, int64_t>;  // name, address and bytes

/// Runs Triton's PTX, with launch lines, on the tensors themselves.
CheckReport check_on_tensors(const std::string& name, const std::string& text, const std::vector<HostTensor>& tensors,
                             CheckOptions options);

void bind_simulated_launches(nb::module_& module, nb::class_<CheckReport>& reports);

}  // namespace warpsmith::python
