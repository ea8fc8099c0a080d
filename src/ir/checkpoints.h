// Reverse mode reads the state of each step of a loop. This is where those states come from.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ir/loop.h"
#include "ir/value.h"

namespace warpsmith::autodiff {

/// A few times what a counted loop slices and stacks itself.
double proportionate_bytes(const Loop& loop);
/// What its derivative may stack: that, or any amount that is small.
double affordable_bytes(const Loop& loop);

/// The results of a loop, in the form that reverse mode differentiates. If its states take more than `most_bytes`, by
/// default what is affordable, it becomes a loop over segments of about sqrt(count) steps. The derivative then keeps
/// the first state of each segment, and makes those of one segment at a time again.
std::vector<NodeId> add_checkpointed(Graph& graph, const std::shared_ptr<const Loop>& loop,
                                     const std::vector<NodeId>& operands, std::optional<int64_t> most_bytes);

/// For each carried value of the counted loop `node`, the stack of what the steps start from. If the loop came from
/// `add_checkpointed`, that takes no second run.
std::vector<Value> states_before_steps(Graph& graph, const Node& node);

/// How many steps a while loop takes from these operands.
Value steps_taken(const Loop& loop, const std::vector<Value>& operands);
/// How many of its states are kept at a time.
int64_t window_length(const Loop& loop, std::optional<int64_t> most_bytes);
/// Runs it for `end` steps, at least one. Gives each carried value as the last `length` of them found it, for
/// `state_at`.
std::vector<Value> states_in_window(const Loop& loop, const std::vector<Value>& operands, const Value& end,
                                    int64_t length);
Value state_at(const Value& window, const Value& step);

}  // namespace warpsmith::autodiff
