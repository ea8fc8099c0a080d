// The headers are read as clang-format leaves them: a definition starts in the first column, and ends there.
#include <algorithm>
#include <cctype>
#include <set>
#include <utility>
#include <vector>

#include "compiler/codegen/cuda/kernel.h"
#include "warpsmith/embedded.h"

namespace warpsmith::codegen {
namespace {

using Words = std::set<std::string_view>;

struct Helper {
  std::string_view text;   // with its comment
  std::string_view scope;  // the namespace inside ws, if any
  bool spaced = false;     // a blank line comes before it
  std::string_view name;
  bool is_struct = false;
  Words parameters;  // the words of a function's parameter list
  Words uses;
};

bool in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

/// Calls `visit` with each word outside comments, and the text before it.
void for_each_word(std::string_view code, const auto& visit) {
  for (size_t at = 0; at < code.size();) {
    const size_t end = std::find_if_not(code.begin() + at, code.end(), in_word) - code.begin();
    if (end > at) visit(code.substr(at, end - at), code.substr(0, at));
    at = code.substr(at).starts_with("//") ? code.find('\n', at) : std::max(end, at + 1);
  }
}

/// Members and CUDA's own functions may share a helper's name.
Words free_words(std::string_view code) {
  Words words;
  for_each_word(code, [&](std::string_view word, std::string_view before) {
    const bool is_global = before.ends_with("::") && !word.starts_with("WS_") && !in_word(before[before.size() - 3]);
    if (!before.ends_with('.') && !is_global) words.insert(word);
  });
  return words;
}

/// Fills in what a helper's text declares.
void read_declaration(Helper& helper) {
  std::string_view rest = helper.text;
  while (rest.starts_with("//") || rest.starts_with("template")) rest.remove_prefix(rest.find('\n') + 1);
  helper.is_struct = rest.starts_with("struct");
  const size_t end = helper.is_struct ? rest.find(" {") : rest.find_first_of("(=");
  std::string_view head =
      rest.starts_with("#define") ? rest.substr(0, rest.find_first_of("( ", 8)) : rest.substr(0, end);
  if (rest.starts_with("constexpr")) head = head.substr(0, head.find('<'));
  for_each_word(head, [&](std::string_view word, std::string_view) { helper.name = word; });
  if (rest.starts_with("WS_INLINE")) helper.parameters = free_words(rest.substr(end, rest.find(')') - end));
  helper.uses = free_words(helper.text);
}

void read_header(std::string_view header, std::vector<Helper>& helpers) {
  std::string_view scope;
  size_t start = header.find("#pragma once");
  for (size_t at = start; at < header.size();) {
    const size_t end = header.find('\n', at);
    const std::string_view line = header.substr(at, end - at);
    const std::string_view code = line.substr(0, line.find("  //"));
    const bool is_macro = header.substr(start, end - start).find("#define") != std::string_view::npos;
    at = end + 1;
    if (line.starts_with("namespace") || line.starts_with("}  // namespace")) {
      scope = line.starts_with('}') || line == "namespace ws {" ? "" : line;
      start = at;
    } else if ((line.empty() && start == end) || line.starts_with("#include") || line.starts_with("#pragma once")) {
      start = at;
    } else if (is_macro ? !line.ends_with('\\')
                        : !line.starts_with(' ') && !line.starts_with("//") &&
                              (code.ends_with(';') || code.ends_with('}'))) {
      read_declaration(
          helpers.emplace_back(Helper{header.substr(start, at - start), scope, header[start - 2] == '\n'}));
      start = at;
    }
  }
}

const std::vector<Helper>& standard_helpers() {
  static const std::vector<Helper> helpers = [] {
    std::vector<Helper> all;
    for (const auto header :
         {embedded::types_header, embedded::math_header, embedded::memory_header, embedded::reducers_header,
          embedded::collective_header, embedded::sorting_header, embedded::tensor_header, embedded::pairs_header})
      read_header(header(), all);
    return all;
  }();
  return helpers;
}

/// Which helpers `wanted` leads to. An overload for a struct is needed only if that struct is.
std::vector<bool> needed(const std::vector<Helper>& helpers, Words wanted) {
  std::multiset<std::string_view> names;
  Words structs;
  for (const Helper& helper : helpers) {
    names.insert(helper.name);
    if (helper.is_struct) structs.insert(helper.name);
  }
  const auto is_idle = [&](std::string_view word) { return structs.contains(word) && !wanted.contains(word); };
  std::vector<bool> kept(helpers.size());
  for (bool grew = true; grew;) {
    grew = false;
    for (size_t n = helpers.size(); n-- > 0;) {
      const Helper& helper = helpers[n];
      if (kept[n] || !wanted.contains(helper.name)) continue;
      if (names.count(helper.name) > 1 && std::ranges::any_of(helper.parameters, is_idle)) continue;
      wanted.insert(helper.uses.begin(), helper.uses.end());
      kept[n] = grew = true;
    }
  }
  return kept;
}

}  // namespace

std::string with_helpers(const std::string& code, std::string_view library) {
  std::vector<Helper> helpers = standard_helpers();
  read_header(library, helpers);
  Words wanted;
  for_each_word(code, [&](std::string_view word, std::string_view before) {
    if (before.ends_with("ws::") || before.ends_with("approximate::") || word.starts_with("WS_")) wanted.insert(word);
  });
  const std::vector<bool> kept = needed(helpers, std::move(wanted));

  std::string text = "\nnamespace ws {  // the helpers that the kernels below call\n";
  std::string_view scope;
  bool spaced = false;
  for (size_t n = 0; n < helpers.size(); ++n) {
    const Helper& helper = helpers[n];
    spaced = spaced || helper.spaced;
    if (!kept[n]) continue;
    if (helper.scope != scope && !scope.empty()) text += "}\n";
    if (std::exchange(spaced, false)) text += "\n";
    if (helper.scope != scope && !helper.scope.empty()) (text += helper.scope) += "\n";
    scope = helper.scope;
    text += helper.text;
  }
  return text + (scope.empty() ? "" : "}\n") + "\n}  // namespace ws\n\n" + code;
}

}  // namespace warpsmith::codegen
