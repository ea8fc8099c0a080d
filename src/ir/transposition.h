// The transpose of the linear part of a graph, which turns forward mode into reverse mode.
#pragma once

#include <vector>

#include "ir/value.h"

namespace warpsmith::autodiff {

/// The cotangents of `inputs`, given those of `outputs`, which are linear in the inputs as tangents.h makes them.
std::vector<Value> transpose(const std::vector<Value>& inputs, const std::vector<Value>& outputs,
                             const std::vector<Value>& cotangents);

}  // namespace warpsmith::autodiff
