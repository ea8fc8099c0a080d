// Finds the candidate in what a model wrote.
#pragma once

#include <string>
#include <string_view>

namespace warpsmith::explore {

struct Reply {
  /// "schedule", "cuda", "ptx", "glsl" or "python"; or "edit" or "choice", which mean something only beside a parent.
  std::string form;
  std::string text;
  std::string note;     // from a line "Change: ..."
  std::string skill;    // from a line "Skill: ...", in lower case with hyphens
  std::string failure;  // why there is no text
};

/// Of several code blocks the last whole candidate counts. A text with no block may be a candidate as it is.
Reply read_reply(std::string_view reply);

/// Applies SEARCH/REPLACE blocks. An InputError unless each matches exactly one place.
std::string apply_edits(std::string code, std::string_view edits);

/// The lines that `after` has and `before` lacks, and the other way round, as far as `most_bytes` allow.
std::string changed_lines(std::string_view before, std::string_view after, size_t most_bytes);

std::string skill_name(std::string_view given);

}  // namespace warpsmith::explore
