#include "agents/explore/reply.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <vector>

#include "ir/support/error.h"
#include "ir/support/lexer.h"
#include "ir/support/text.h"

namespace warpsmith::explore {
namespace {

constexpr size_t kLongestNote = 240;
constexpr size_t kLongestSkillName = 48;

/// By its content, since models label blocks as they like.
std::string form_of(std::string_view code) {
  const auto has_line = [lines = lines_in(code)](std::string_view start) {
    return std::ranges::any_of(lines, [&](std::string_view line) { return trimmed(line).starts_with(start); });
  };
  if (has_line("<<<<<<< SEARCH")) return "edit";
  if (has_line("warpsmith schedule ")) return "schedule";
  if (has_line("class ModelNew") || has_line("ModelNew =")) return "python";
  if (has_line(".version") && contains(code, ".entry")) return "ptx";
  if (contains(code, "__global__")) return "cuda";
  if (has_line("#version") || contains(code, "local_size_x")) return "glsl";
  return has_line("region ") && contains(code, ": plan ") ? "choice" : "";
}

bool has_launch(std::string_view code) { return contains(code, "// launch:") || contains(code, "//launch:"); }

struct Pieces {
  std::vector<std::string> blocks;
  std::vector<std::string_view> prose;
  bool unclosed = false;
};

Pieces pieces_of(std::string_view reply) {
  Pieces pieces;
  size_t indent = 0;
  for (const std::string_view line : lines_in(reply)) {
    const std::string_view bare = trimmed(line);
    if (pieces.unclosed && bare.starts_with("```") && trimmed(bare, "`").empty()) {
      pieces.unclosed = false;
    } else if (pieces.unclosed) {
      pieces.blocks.back().append(line.substr(std::min({indent, line.find_first_not_of(' '), line.size()}))) += '\n';
    } else if (bare.starts_with("```") && !contains(bare.substr(bare.find_last_of('`', 8) + 1), "`")) {
      pieces.blocks.emplace_back();
      pieces.unclosed = true;
      indent = line.find('`');
    } else {
      pieces.prose.push_back(bare);
    }
  }
  if (pieces.unclosed) pieces.blocks.pop_back();
  return pieces;
}

/// What follows "Label:" on the last line that starts so, with or without emphasis.
std::string labelled(const std::vector<std::string_view>& prose, std::string_view label) {
  std::string found;
  for (const std::string_view line : prose) {
    const std::string_view bare = trimmed(line, " *#-_");
    if (bare.starts_with(label) && trimmed(bare.substr(label.size()), "*_").starts_with(':'))
      found = trimmed(bare.substr(bare.find(':') + 1), " *_").substr(0, kLongestNote);
  }
  return found;
}

void choose_block(const std::vector<std::string>& blocks, Reply& reply) {
  bool whole = false;
  for (const std::string& block : blocks) {
    const std::string form = form_of(block);
    const bool complete = (form != "cuda" && form != "ptx" && form != "glsl") || has_launch(block);
    if (form.empty() || (whole && !complete)) continue;
    reply.text = (form == "edit" && reply.form == "edit" ? reply.text : "") + block;
    reply.form = form;
    whole = complete;
  }
  // Launch lines are often set apart from the code.
  for (auto block = blocks.rbegin(); !whole && !reply.form.empty() && block != blocks.rend(); ++block) {
    whole = has_launch(*block);
    if (whole) reply.text += *block;
  }
}

}  // namespace

std::string skill_name(std::string_view given) {
  std::string name;
  for (const unsigned char c : given.substr(0, std::min(given.find('('), kLongestSkillName))) {
    if (std::isalnum(c) != 0) {
      name += static_cast<char>(std::tolower(c));
    } else if (!name.ends_with('-')) {
      name += '-';
    }
  }
  name = trimmed(name, "-");
  return name == "none" || name == "n-a" ? "" : name;
}

Reply read_reply(std::string_view reply) {
  if (reply.size() > kMaxTextBytes) return {.failure = "the reply is too large"};
  // A model's reasoning holds drafts.
  constexpr std::string_view kThoughtEnd = "</think>";
  if (trimmed(reply).starts_with("<think>") && !contains(reply, kThoughtEnd))
    return {.failure = "the reply was cut off before its answer"};
  if (const size_t end = reply.rfind(kThoughtEnd); end != std::string_view::npos)
    reply.remove_prefix(end + kThoughtEnd.size());
  if (trimmed(reply).empty()) return {.failure = "the reply is empty"};

  Pieces pieces = pieces_of(reply);
  Reply found{.note = labelled(pieces.prose, "Change"), .skill = skill_name(labelled(pieces.prose, "Skill"))};
  if (pieces.blocks.empty() && !pieces.unclosed && (form_of(reply) != "cuda" || contains(reply, "{")))
    pieces.blocks.emplace_back(reply);
  choose_block(pieces.blocks, found);
  // Half of a list of edits is no candidate.
  if (pieces.unclosed && (found.form.empty() || found.form == "edit"))
    return {.failure = "the reply was cut off inside its code"};
  if (found.form.empty()) found.failure = "the reply holds no kernel, schedule, edit or choice of plans";
  return found;
}

std::string apply_edits(std::string code, std::string_view edits) {
  std::string sought;
  std::string replacement;
  std::string* filling = nullptr;
  code = "\n" + code + (code.ends_with('\n') ? "" : "\n");
  for (const std::string_view line : lines_in(edits)) {
    if (trimmed(line).starts_with("<<<<<<<")) {
      sought = replacement = "";
      filling = &sought;
    } else if (trimmed(line) == "=======" && filling == &sought) {
      filling = &replacement;
    } else if (trimmed(line).starts_with(">>>>>>>") && filling == &replacement) {
      // Whole lines, or else a part of one.
      if (!contains(code, "\n" + sought)) {
        sought = trimmed(sought);
        replacement = trimmed(replacement);
      } else {
        sought.insert(0, "\n");
        replacement.insert(0, "\n");
      }
      const size_t at = code.find(sought);
      const std::string_view shown = trimmed(sought).substr(0, trimmed(sought).find('\n'));
      if (at == std::string::npos) fail("the edit's text is not in the code: {}", shown);
      if (code.find(sought, at + 1) != std::string::npos)
        fail("the edit's text is in the code more than once: {}", shown);
      code.replace(at, sought.size(), replacement);
      filling = nullptr;
    } else if (filling != nullptr) {
      filling->append(line) += '\n';
    }
  }
  if (filling != nullptr) fail("an edit does not end with ======= and >>>>>>> REPLACE");
  return code.substr(1);
}

std::string changed_lines(std::string_view before, std::string_view after, size_t most_bytes) {
  const auto only_in = [](std::string_view text, std::string_view other, char sign, size_t most) {
    const std::vector<std::string_view> others = lines_in(other);
    const std::set<std::string_view> known(others.begin(), others.end());
    std::string lines;
    for (const std::string_view line : lines_in(text)) {
      if (known.contains(line) || trimmed(line).empty()) continue;
      if (lines.size() + line.size() > most) return lines + "\n    ...";
      lines += fmt::format("\n    {} {}", sign, line);
    }
    return lines;
  };
  return only_in(before, after, '-', most_bytes / 4) + only_in(after, before, '+', 3 * most_bytes / 4);
}

}  // namespace warpsmith::explore
