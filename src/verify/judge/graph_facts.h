#pragma once

#include <vector>

#include "runtime/device/random_fill.h"
#include "verify/judge/roofline.h"
#include "verify/judge/tolerance.h"

/// What the judge needs to know of a graph with no symbolic sizes.
namespace warpsmith {

class Graph;

Precision precision_of(const Graph& graph);
/// One for each input, with a range for those that are used as indices or as integer divisors.
std::vector<InputRule> rules_of(const Graph& graph);
Work work_of(const Graph& graph);

}  // namespace warpsmith
