#include "runtime/device/includes.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <set>

#include "ir/support/error.h"
#include "ir/support/lexer.h"
#include "ir/support/ranges.h"
#include "ir/support/system.h"
#include "runtime/device/cache.h"

namespace warpsmith {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 20> kSourceSuffixes = {".h",   ".hh",  ".hpp", ".hxx",   ".cuh", ".inc", ".inl",
                                                              ".ipp", ".tpp", ".tcc", ".def",   ".c",   ".cc",  ".cpp",
                                                              ".cxx", ".cu",  ".ptx", ".cubin", ".py",  ".pyi"};
constexpr std::array<std::string_view, 4> kReadingDirectives = {"include", "include_next", "import", "embed"};
constexpr size_t kMostOwnHeaders = 1000;

struct IncludeDirective {
  size_t start;      // just past its '#'
  size_t end;        // just past its name, if it has one
  std::string name;  // empty if a macro or a comment hides it
  bool quoted = false;
};

/// A text without its line splices, and where each character came from.
struct Spliced {
  explicit Spliced(std::string_view source) {
    for (size_t at = 0; at < source.size(); ++at) {
      const size_t slash = source[at] == '\\' ? 1 : source.substr(at, 3) == "?\?/" ? 3 : 0;
      const size_t next = slash > 0 ? source.find_first_not_of(" \t\f\v", at + slash) : std::string_view::npos;
      if (next != std::string_view::npos && (source[next] == '\n' || source[next] == '\r')) {
        at = next + (source.substr(next, 2) == "\r\n" ? 1 : 0);
        continue;
      }
      text += source[at];
      origins.push_back(static_cast<uint32_t>(at));
    }
  }

  size_t past_blanks(size_t at) const {
    while (at < text.size() && text[at] != '\n' && std::isgraph(static_cast<unsigned char>(text[at])) == 0) ++at;
    return at;
  }

  std::string text;
  std::vector<uint32_t> origins;
};

/// It finds too many rather than too few: telling code from comments and raw strings takes the compiler's own lexer.
std::vector<IncludeDirective> find_includes(std::string_view source) {
  const Spliced spliced(source);
  const std::string_view text = spliced.text;
  std::vector<IncludeDirective> found;
  for (size_t at = 0; (at = text.find_first_of("#%?", at)) != std::string_view::npos;) {
    const bool pastes = at > 0 && text[at] == '#' && text[at - 1] == '#';
    const size_t mark = text[at] == '#' ? 1 : text.substr(at, 2) == "%:" ? 2 : text.substr(at, 3) == "?\?=" ? 3 : 0;
    at += std::max<size_t>(mark, 1);
    if (mark == 0 || pastes) continue;
    const size_t start = spliced.origins[at - 1] + 1;
    const size_t word = spliced.past_blanks(at);
    const size_t word_end = std::min(text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", word), text.size());
    const bool reads = std::ranges::count(kReadingDirectives, text.substr(word, word_end - word)) > 0;
    if (!reads && text.substr(word, 2) != "/*") continue;
    const size_t open = spliced.past_blanks(word_end);
    const bool quoted = text.substr(open, 1) == "\"";
    const size_t close = reads && (quoted || text.substr(open, 1) == "<")
                             ? text.find_first_of(quoted ? "\"\n\r#" : ">\n\r#", open + 1)
                             : std::string_view::npos;
    if (close == std::string_view::npos || text[close] != (quoted ? '"' : '>')) {
      found.push_back({start, start});
      continue;
    }
    found.push_back({start, spliced.origins[close] + 1, std::string(text.substr(open + 1, close - open - 1)), quoted});
    at = close;
  }
  return found;
}

std::string header_text(const fs::path& path) {
  std::error_code ignored;
  if (fs::file_size(path, ignored) > kMaxTextBytes) fail("{} has more than {} bytes", path.string(), kMaxTextBytes);
  return file_bytes(path);
}

class IncludeResolver {
 public:
  IncludeResolver(const std::string& source, const std::vector<std::string>& toolkit)
      : folder_(fs::path(source).parent_path()), toolkit_(toolkit) {}

  Includes resolve(const std::string& text) {
    Includes includes{rewritten(text, folder_)};
    while (includes.headers.size() < own_.size()) {
      if (own_.size() > kMostOwnHeaders) fail("a source may include {} headers of its own", kMostOwnHeaders);
      const fs::path path = own_[includes.headers.size()];
      includes.headers.push_back({path, rewritten(header_text(path), path.parent_path())});
    }
    includes.toolkit_digest = digest(toolkit_digests_);
    return includes;
  }

 private:
  /// Each header gets one name, so that `#pragma once` holds.
  std::string rewritten(const std::string& text, const fs::path& from) {
    std::string result;
    size_t copied = text.starts_with("\xEF\xBB\xBF") ? 3 : 0;
    for (const IncludeDirective& directive : find_includes(text)) {
      const std::string& name = directive.name;
      const bool is_plain = !name.empty() && name[0] != '/' && name.find("..") == std::string::npos;
      std::optional<std::string> own;
      if (directive.quoted || !is_plain) own = own_source(folder_, from, name);
      if (directive.quoted && !own) own = own_source(folder_, folder_, name);
      if (!own && is_plain) {
        read_toolkit(name, {});
        continue;
      }
      result.append(text, copied, directive.start - copied);
      copied = own ? directive.end : directive.start;
      if (!own) {
        result += "error only the headers of CUDA and those under the folder of the source can be named, in full: ";
        continue;
      }
      const std::string path = folder_ / *own;
      if (std::ranges::count(own_, path) == 0) own_.push_back(path);
      result += fmt::format("include \"{}\"", path);
    }
    return result.append(text, copied);
  }

  void read_toolkit(const std::string& name, const fs::path& beside) {
    std::vector<fs::path> folders(toolkit_.begin(), toolkit_.end());
    if (!beside.empty()) folders.insert(folders.begin(), beside);
    for (const fs::path& folder : folders) {
      const fs::path path = (folder / name).lexically_normal();
      if (read_.contains(path)) return;
      if (std::error_code ignored; !fs::is_regular_file(path, ignored)) continue;
      read_.insert(path);
      const std::string text = header_text(path);
      toolkit_digests_ += std::to_string(std::hash<std::string>()(text)) + ' ';
      for (const IncludeDirective& directive : find_includes(text))
        read_toolkit(directive.name, directive.quoted ? path.parent_path() : fs::path());
      return;
    }
  }

  fs::path folder_;
  const std::vector<std::string>& toolkit_;
  std::vector<std::string> own_;
  std::set<std::string> read_;
  std::string toolkit_digests_;
};

}  // namespace

std::optional<std::string> own_source(const std::string& folder, const std::string& from, const std::string& name) {
  if (name.find_first_of(std::string_view("\0\n\"", 3)) != std::string::npos) return std::nullopt;
  std::error_code error;
  const fs::path outer = fs::canonical(fs::path(".") / folder, error);
  const fs::path path = error ? "" : fs::canonical(fs::path(".") / from / name, error);
  if (error || !fs::is_regular_file(path, error) || std::ranges::mismatch(outer, path).in1 != outer.end())
    return std::nullopt;
  // An export's module reads its plan.
  if (std::ranges::count(kSourceSuffixes, path.extension().string()) == 0 && path.filename() != "plan.json")
    return std::nullopt;
  return path.lexically_relative(outer);
}

std::vector<std::string> included_names(std::string_view text) {
  return transformed(find_includes(text), &IncludeDirective::name);
}

Includes resolve_includes(const std::string& name, const std::string& text, const std::vector<std::string>& toolkit) {
  return IncludeResolver(name, toolkit).resolve(text);
}

}  // namespace warpsmith
