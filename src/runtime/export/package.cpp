#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "ir/support/error.h"
#include "runtime/device/cache.h"
#include "runtime/export/parts.h"
#include "warpsmith/embedded.h"

namespace warpsmith::exporting {
namespace {

/// A SHA-256 as the library writes it. Three hexadecimal digits make two of base 64.
std::string in_base64(const std::string& hexadecimal) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string padded = hexadecimal + "00";
  std::string text;
  for (size_t at = 0; at < padded.size(); at += 3) {
    const size_t bits = std::stoul(padded.substr(at, 3), nullptr, 16);
    text += {kDigits[bits / 64], kDigits[bits % 64]};
  }
  text.back() = '=';
  return text;
}

/// The library takes two or more small letters, digits and dashes.
std::string package_name(std::string name) {
  for (char& c : name) c = c == '_' ? '-' : static_cast<char>(std::tolower(c));
  return name.size() < 2 ? name + "-kernel" : name;
}

}  // namespace

std::vector<File> package_files(const std::string& name, std::vector<File> files, const Target& target) {
  std::erase_if(files, [](const File& file) { return file.name.find("launcher.") != std::string::npos; });
  files.push_back({"__init__.py", std::string(embedded::package_template())});
  nlohmann::ordered_json digests;
  for (const File& file : files) digests[file.name] = in_base64(digest(file.bytes));

  std::string architecture = target.architecture().substr(3);
  architecture.insert(std::to_string(target.capability).size() - 1, ".");
  const nlohmann::ordered_json metadata = {
      {"name", package_name(name)},
      // A process imports each id once, so exports that differ in anything must differ in this.
      {"id", fmt::format("_{}_cuda_{}", name, digest(digests.dump()).substr(0, 16))},
      {"version", 1},
      {"license", "unknown"},
      {"python-depends", nlohmann::ordered_json::array()},
      {"backend", {{"type", "cuda"}, {"archs", {architecture}}}},
      {"digest", {{"algorithm", "sha256"}, {"files", digests}}}};
  files.push_back({"metadata.json", metadata.dump(2) + "\n"});
  for (File& file : files) file.name = fmt::format("{}/{}", kPackageFolder, file.name);
  return files;
}

}  // namespace warpsmith::exporting
