#pragma once

#include "verify/ptx/module.h"
#include "verify/ptx/scanner.h"

namespace warpsmith::ptx {

/// Any operand but a call's list. Constant expressions are folded.
Operand parse_operand(Scanner& scanner, int depth = 0);

/// One integer literal from 0 to `limit`.
uint64_t parse_count(Scanner& scanner, uint64_t limit);

}  // namespace warpsmith::ptx
