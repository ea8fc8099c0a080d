#pragma once

#include <functional>

#include "compiler/strategy/builder.h"

namespace warpsmith::strategy {

/// Where a thread's elements of a load lie close together but are not a vector (a sliding window, a stride of 2, the
/// fields of a packed word), loads the aligned vectors that cover them once, and picks each element out. Returns the
/// value's name, or nothing if that would not save loads. The load's offset must use no looked-up index.
std::optional<std::string> load_as_window(Builder& builder, const schedule::Array& array, const schedule::Load& load);

/// Where two of a thread's axes step over the same far-apart lines, as rows of results and the rows of their window do,
/// has `load_lines` load each line once, and picks from those. Where only one of `unused` fails, the value may be any.
std::optional<std::string> load_as_lines(Builder& builder, const schedule::Array& array, const schedule::Load& load,
                                         const std::vector<Index>& unused,
                                         const std::function<std::string(const schedule::Load&)>& load_lines);

}  // namespace warpsmith::strategy
