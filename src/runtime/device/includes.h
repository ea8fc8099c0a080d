// What a source may include, and what it does. A source is untrusted text, and its compiler's log quotes what it reads.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace warpsmith {

struct SourceFile {
  std::string name;
  std::string text;
};

/// The source code that `name` means in the folder `from`, as a path from `folder`. Nothing unless it is under
/// `folder`, once links are followed, and has the suffix of a source, a header or a module.
std::optional<std::string> own_source(const std::string& folder, const std::string& from, const std::string& name);

/// The names in all that may be an `#include` in `text`, whatever comment or condition it is in.
std::vector<std::string> included_names(std::string_view text);

/// A source with all that its compiler may read.
struct Includes {
  /// In these texts, a directive that names any other file is an `#error`.
  std::string text;
  std::vector<SourceFile> headers;  // under the source's folder
  std::string toolkit_digest;       // of CUDA's headers that it can reach
};

Includes resolve_includes(const std::string& name, const std::string& text, const std::vector<std::string>& toolkit);

}  // namespace warpsmith
