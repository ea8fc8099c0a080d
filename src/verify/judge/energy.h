#pragma once

#include <functional>
#include <optional>

#include "runtime/device/device.h"

namespace warpsmith {

/// The whole card's mean power while `work` runs, from NVML's energy counter. Nothing without NVML, or if the work
/// ends before the counter has moved twice.
std::optional<double> watts_during(Device& device, const std::function<void()>& work);

}  // namespace warpsmith
