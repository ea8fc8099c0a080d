#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "compiler/schedule/statement.h"

namespace warpsmith::schedule {

using UseCounts = std::unordered_map<std::string, int>;

/// Counts each mention of a name in the statements and their bodies, other than before an "=".
void count_uses(std::span<const Statement> statements, UseCounts& counts);

}  // namespace warpsmith::schedule
