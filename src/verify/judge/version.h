#pragma once

#include <string_view>

namespace warpsmith::embedded {

/// A digest of the sources of the judge and the simulator. A verdict that is kept is good only for the same one.
std::string_view judge_version();

}  // namespace warpsmith::embedded
