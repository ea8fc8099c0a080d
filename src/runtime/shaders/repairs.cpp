#include "runtime/shaders/repairs.h"

#include <map>
#include <optional>
#include <regex>

#include "ir/support/text.h"

namespace warpsmith {
namespace {

constexpr size_t kHeaderWords = 5;

/// glslang keeps only the last of the declarations of one execution mode, and each width of float needs its own.
void restore_float_modes(const std::string& text, std::vector<uint32_t>& words) {
  constexpr uint32_t kModeWithOneOperand = 4 << 16 | 16;
  static const std::regex declaration(R"(^spirv_execution_mode\(capabilities = \[\d{4}\], (\d{4}), (16|32|64)\);)");
  for (const std::string_view line : lines_in(text)) {
    std::cmatch found;
    if (!line.starts_with("spirv_execution_mode") || !std::regex_search(line.begin(), line.end(), found, declaration))
      continue;
    const auto [mode, bits] = std::pair<uint32_t, uint32_t>(std::stoi(found[1]), std::stoi(found[2]));
    std::optional<size_t> other_width;
    bool is_there = false;
    for (size_t at = kHeaderWords; at < words.size(); at += words[at] >> 16) {
      if (words[at] != kModeWithOneOperand || words[at + 2] != mode) continue;
      other_width = at;
      is_there = is_there || words[at + 3] == bits;
    }
    if (other_width && !is_there)
      words.insert(words.begin() + static_cast<ptrdiff_t>(*other_width),
                   {kModeWithOneOperand, words[*other_width + 1], mode, bits});
  }
}

/// It can't give a type as an operand, so a cooperative matrix names its floats by their width.
void name_matrix_elements(std::vector<uint32_t>& words) {
  constexpr uint32_t kFloatType = 3 << 16 | 22;
  constexpr uint32_t kWordConstant = 4 << 16 | 43;
  constexpr uint32_t kMatrixType = 7 << 16 | 4456;
  std::map<uint32_t, uint32_t> floats;
  std::map<uint32_t, uint32_t> constants;
  for (size_t at = kHeaderWords; at < words.size(); at += words[at] >> 16) {
    if (words[at] == kFloatType) floats[words[at + 2]] = words[at + 1];
    if (words[at] == kWordConstant) constants[words[at + 2]] = words[at + 3];
    if (words[at] == kMatrixType && constants.contains(words[at + 2])) words[at + 2] = floats[constants[words[at + 2]]];
  }
}

}  // namespace

void repair_spirv(const std::string& text, std::vector<uint32_t>& words) {
  restore_float_modes(text, words);
  name_matrix_elements(words);
}

}  // namespace warpsmith
