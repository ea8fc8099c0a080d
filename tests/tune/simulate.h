#pragma once

#include <string>

#include "compiler/pipeline.h"
#include "compiler/schedule/schedule.h"
#include "ir/graph.h"
#include "ir/support/target.h"

namespace warpsmith {

/// Runs `schedule` on the simulator, with hazard detection, and compares its outputs with the float64 evaluator's for
/// `graph`. Floats are small multiples of 1/4, so that ties are common; integers are in [0, 3]. Empty if they agree.
/// With WARPSMITH_TEST_DEVICE=cuda it runs on the GPU instead, where compute-sanitizer can watch.
/// A Vulkan target runs on the first Vulkan device.
/// `infinities` of the first input's elements are infinite, so that one which a zero should have hidden shows.
std::string disagreement(const Graph& graph, const Schedule& schedule, unsigned seed = 1, const Target& target = {},
                         int infinities = 0);

/// With WARPSMITH_TEST_DEVICE=vulkan it is that device's, on which any plan stands in for the one that is wanted.
Target tested_target(const Target& usual);

/// Of a graph's text without its first line.
Planning planning_of(const std::string& graph_text);

/// Whether each word of `wanted` is the plan's strategy, a parameter's name, or NAME=VALUE for one.
bool plan_has(const Plan& plan, const std::string& wanted);

/// The places of the plans that have `wanted`.
std::vector<size_t> plans_with(const std::vector<Plan>& plans, const std::string& wanted);

/// Tries the plans of the graph's regions that have `wanted`, at most `most` for a region, evenly chosen.
/// At least one must have it.
void expect_plans_agree(const std::string& graph_text, const std::string& wanted = "", size_t most = 4,
                        const Target& usual = {});

}  // namespace warpsmith
