#pragma once

#include <string_view>
#include <vector>

namespace warpsmith {

struct DiffLine {
  char mark = ' ';  // '-' if only the first text has it, and '+' if only the second does
  std::string_view text;
};

/// A shortest edit by lines, unless the part that differs is thousands of lines long: then it is replaced whole.
std::vector<DiffLine> diff_lines(std::string_view before, std::string_view after);

/// The share of the two texts' lines that they have in common, from 0 to 1.
double similarity(std::string_view before, std::string_view after);

}  // namespace warpsmith
