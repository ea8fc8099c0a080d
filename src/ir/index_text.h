#pragma once

#include <string>
#include <vector>

#include "ir/index.h"
#include "ir/support/lexer.h"

namespace warpsmith {

/// Reads what Index::text writes: integers, the variables of `scope`, + - * / %, comparisons, && || !, min and max.
Index parse_index(Lexer& lexer, const Bindings& scope);
/// Reads comma-separated expressions up to `close`.
std::vector<Index> parse_indices(Lexer& lexer, const Bindings& scope, std::string_view close = "]");
std::string text_of(const std::vector<Index>& indices);

/// The terms of `index` in the order in which a reader expects them: added before subtracted, large before small.
std::vector<Index::Term> reading_order(const Index& index);
/// Two expressions with no negative factor such that `operand` < 0 means first < second.
std::pair<Index, Index> comparison_sides(const Index& operand);

}  // namespace warpsmith
