#include "bench/suite/diff.h"

#include <algorithm>
#include <cstdint>
#include <span>

#include "ir/support/text.h"

namespace warpsmith {
namespace {

constexpr size_t kLargestTable = size_t{1} << 23;

using Lines = std::span<const std::string_view>;

void add_shortest_edit(Lines before, Lines after, std::vector<DiffLine>& edit) {
  // The length of the longest sequence of lines that the two ends from (i, j) on share.
  const size_t width = after.size() + 1;
  std::vector<uint16_t> shared((before.size() + 1) * width);
  for (size_t i = before.size(); i-- > 0;) {
    for (size_t j = after.size(); j-- > 0;) {
      const size_t at = i * width + j;
      shared[at] = before[i] == after[j] ? shared[at + width + 1] + 1 : std::max(shared[at + width], shared[at + 1]);
    }
  }
  for (size_t i = 0, j = 0; i < before.size() || j < after.size();) {
    const size_t at = i * width + j;
    if (i < before.size() && j < after.size() && before[i] == after[j]) {
      edit.push_back({' ', before[i++]});
      ++j;
    } else if (j == after.size() || (i < before.size() && shared[at + width] >= shared[at + 1])) {
      edit.push_back({'-', before[i++]});
    } else {
      edit.push_back({'+', after[j++]});
    }
  }
}

}  // namespace

std::vector<DiffLine> diff_lines(std::string_view before, std::string_view after) {
  const std::vector<std::string_view> old_lines = lines_in(before);
  const std::vector<std::string_view> new_lines = lines_in(after);
  const size_t shorter = std::min(old_lines.size(), new_lines.size());
  size_t head = 0;
  while (head < shorter && old_lines[head] == new_lines[head]) ++head;
  size_t tail = 0;
  while (head + tail < shorter && old_lines.rbegin()[tail] == new_lines.rbegin()[tail]) ++tail;

  std::vector<DiffLine> edit;
  const auto add = [&](char mark, Lines lines) {
    for (const std::string_view line : lines) edit.push_back({mark, line});
  };
  const Lines removed = Lines(old_lines).subspan(head, old_lines.size() - head - tail);
  const Lines added = Lines(new_lines).subspan(head, new_lines.size() - head - tail);
  add(' ', Lines(old_lines).first(head));
  if ((removed.size() + 1) * (added.size() + 1) <= kLargestTable) {
    add_shortest_edit(removed, added, edit);
  } else {
    add('-', removed);
    add('+', added);
  }
  add(' ', Lines(old_lines).last(tail));
  return edit;
}

double similarity(std::string_view before, std::string_view after) {
  const std::vector<DiffLine> edit = diff_lines(before, after);
  const auto common = static_cast<double>(std::ranges::count(edit, ' ', &DiffLine::mark));
  return edit.empty() ? 1 : 2 * common / (static_cast<double>(edit.size()) + common);
}

}  // namespace warpsmith
