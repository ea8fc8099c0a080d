// GLSL has no templates, so the libraries in device/ are instantiated here. An entry of theirs is a paragraph, whose
// first line after its comment is one of these:
//
//   template name<patterns>          the other lines are its definition, in which it calls itself ws::name<...>
//   alias name<patterns> = text
//
// A pattern is a variable, which starts with a capital and matches anything; or choices, as in `float|double` and
// `Sum<T>|Max<T>`; or both, as in `T:float|double`. The first entry that matches is taken.
#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "compiler/codegen/glsl/kernel.h"
#include "ir/support/error.h"
#include "ir/support/text.h"
#include "warpsmith/embedded.h"

namespace warpsmith::codegen {
namespace {

constexpr std::string_view kScope = "ws::";

using Variables = std::map<std::string, std::string, std::less<>>;

bool take(std::string_view& text, std::string_view start) {
  const bool found = text.starts_with(start);
  text.remove_prefix(found ? start.size() : 0);
  return found;
}

std::string_view take_word(std::string_view& text) {
  const auto in_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const std::string_view word(text.begin(), std::ranges::find_if_not(text, in_word));
  text.remove_prefix(word.size());
  return word;
}

/// The list in angle brackets that `text` starts with, if it does.
template <class Item>
std::vector<Item> take_list(std::string_view& text) {
  std::vector<Item> items;
  if (!take(text, "<")) return items;
  do items.push_back(Item::take_from(text));
  while (take(text, ", "));
  ensure(take(text, ">"), "a list of a GLSL helper's constants does not end");
  return items;
}

/// A helper with its constants, or one of those: a number, a name, or another helper.
struct Reference {
  bool is_helper = false;
  std::string name;
  std::vector<Reference> constants;

  static Reference take_from(std::string_view& text) {
    return {take(text, kScope), std::string(take_word(text)), take_list<Reference>(text)};
  }
  std::string text() const {
    const std::string list = join(constants, ", ", [](const Reference& each) { return each.text(); });
    return fmt::format("{}{}{}", is_helper ? kScope : "", name, constants.empty() ? "" : "<" + list + ">");
  }
  std::string words() const {
    return name + join(constants, "", [](const Reference& each) { return "_" + each.words(); });
  }
};

struct Pattern {
  std::string_view variable;
  std::vector<std::pair<std::string_view, std::vector<Pattern>>> choices;

  static Pattern take_from(std::string_view& text) {
    Pattern pattern;
    std::string_view rest = text;
    if (const std::string_view word = take_word(rest); std::isupper(word[0]) != 0 && !rest.starts_with('<')) {
      pattern.variable = word;
      text = rest;
      if (!take(text, ":")) return pattern;
    }
    do pattern.take_choice(text);
    while (take(text, "|"));
    return pattern;
  }

  void take_choice(std::string_view& text) {
    const std::string_view name = take_word(text);
    choices.emplace_back(name, take_list<Pattern>(text));
  }

  bool matches(const Reference& given, Variables& variables) const {
    if (!variable.empty()) variables[std::string(variable)] = given.text();
    const auto fits = [&](const Pattern& own, const Reference& each) { return own.matches(each, variables); };
    return choices.empty() || std::ranges::any_of(choices, [&](const auto& choice) {
             return choice.first == given.name && std::ranges::equal(choice.second, given.constants, fits);
           });
  }
};

struct Entry {
  Pattern pattern;
  bool is_alias = false;
  std::string comment;
  std::string text;
};

using Library = std::multimap<std::string_view, Entry>;

void read_library(std::string_view source, Library& library) {
  std::string comment;
  Entry* open = nullptr;
  for (std::string_view line : lines_in(source)) {
    if (const bool is_alias = take(line, "alias "); is_alias || take(line, "template ")) {
      Entry entry{.is_alias = is_alias, .comment = std::exchange(comment, "")};
      entry.pattern.take_choice(line);
      if (take(line, " = ")) entry.text = line;
      const std::string_view name = entry.pattern.choices[0].first;
      open = &library.emplace(name, std::move(entry))->second;
    } else if (line.empty()) {
      open = nullptr;
      comment.clear();
    } else {
      (open != nullptr ? open->text : comment).append(line) += '\n';
    }
  }
}

const Library& glsl_library(const Architecture& features) {
  const auto read = [](std::string_view preferred) {
    Library all;
    read_library(preferred, all);
    for (const auto source :
         {embedded::types_glsl, embedded::arithmetic_glsl, embedded::functions_glsl, embedded::memory_glsl,
          embedded::reducers_glsl, embedded::collective_glsl, embedded::sorting_glsl})
      read_library(source(), all);
    return all;
  };
  static const Library plain = read("");
  static const Library trusting = read(embedded::ieee_glsl());
  return features.ieee ? trusting : plain;
}

/// Calls `replace` on the text from each place outside comments where a word may start. It takes what it replaces.
std::string rewritten(std::string_view text, const auto& replace) {
  std::string result;
  while (!text.empty()) {
    const size_t before = text.size();
    if (!text.starts_with("//")) result += replace(text);
    if (text.size() < before) continue;
    const std::string_view kept = text.substr(0, text.starts_with("//") ? text.find('\n') : 1);
    result += kept;
    text.remove_prefix(kept.size());
  }
  return result;
}

std::string substituted(std::string_view text, const Variables& variables) {
  return rewritten(text, [&](std::string_view& rest) {
    const std::string_view word = take_word(rest);
    const auto found = variables.find(word);
    return found == variables.end() ? std::string(word) : found->second;
  });
}

class Instantiator {
 public:
  explicit Instantiator(const Library& library) : library_(library) {}

  std::string expanded(std::string_view text) {
    return rewritten(text, [&](std::string_view& rest) {
      return rest.starts_with(kScope) ? spelt(Reference::take_from(rest)) : std::string(take_word(rest));
    });
  }

  std::string helpers;

 private:
  std::pair<const Entry*, Variables> entry_for(const Reference& helper) const {
    for (auto [entry, end] = library_.equal_range(helper.name); entry != end; ++entry) {
      if (Variables variables; entry->second.pattern.matches(helper, variables)) return {&entry->second, variables};
    }
    bug("no GLSL helper matches " + helper.text());
  }

  /// With what each alias among its constants stands for.
  Reference resolved(Reference helper) const {
    for (Reference& constant : helper.constants) {
      while (constant.is_helper) {
        constant = resolved(constant);
        const auto [entry, variables] = entry_for(constant);
        if (!entry->is_alias) break;
        const std::string text = substituted(entry->text, variables);
        std::string_view rest = text;
        constant = Reference::take_from(rest);
      }
    }
    return helper;
  }

  std::string spelt(const Reference& given) {
    const Reference helper = resolved(given);
    std::string name = "ws_" + helper.words();
    if (defined_.contains(name)) return name;
    const auto [entry, variables] = entry_for(helper);
    if (entry->is_alias) return expanded(substituted(entry->text, variables));
    defined_.insert(name);
    const std::string definition = expanded(substituted(entry->text, variables));
    helpers += entry->comment + definition + "\n";
    return name;
  }

  const Library& library_;
  std::set<std::string> defined_;
};

}  // namespace

Instantiated instantiate_helpers(std::string_view code, const Architecture& features) {
  Instantiator instantiator(glsl_library(features));
  std::string plain = instantiator.expanded(code);
  return {std::move(instantiator.helpers), std::move(plain)};
}

}  // namespace warpsmith::codegen
