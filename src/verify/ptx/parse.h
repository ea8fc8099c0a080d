#pragma once

#include <string>
#include <string_view>

#include "verify/ptx/module.h"

namespace warpsmith::ptx {

constexpr size_t kMaxPtxBytes = size_t{64} << 20;

/// Reads PTX's syntax; what an instruction means is left to the caller.
/// Malformed text is an InputError that starts with "origin:line:column: ".
Module parse(std::string_view text, std::string origin);

}  // namespace warpsmith::ptx
