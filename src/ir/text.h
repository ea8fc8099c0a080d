#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"
#include "ir/support/lexer.h"

namespace warpsmith {

constexpr int kGraphFormatVersion = 1;

/// The text form of the inputs, the outputs and what they depend on.
std::string to_text(const Graph& graph);
/// `origin` names the text in errors, which give line and column.
Graph parse_graph(std::string_view text, const std::string& origin = "graph");

/// Reads the first line of a text form, "warpsmith KIND VERSION", and refuses a version after `newest`.
void parse_format_line(Lexer& lexer, std::string_view kind, int newest);

std::string constant_text(DType dtype, Scalar value);
Scalar parse_constant(Lexer& lexer, DType dtype);
Reducer parse_reducer(Lexer& lexer);

}  // namespace warpsmith
