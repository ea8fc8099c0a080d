#include "runtime/device/process_tree.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>

namespace warpsmith {
namespace {

/// All of a file in /proc; empty if its process has gone.
std::string process_file(pid_t process, std::string_view name) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("/proc/{}/{}", process, name)).rdbuf();
  return std::move(text).str();
}

}  // namespace

std::vector<pid_t> descendants_of(pid_t ancestor) {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end; entry.increment(error)) {
    const auto process = static_cast<pid_t>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    const std::string line = process > 0 ? process_file(process, "stat") : "";
    char state = 0;
    pid_t parent = 0;
    if (std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent) children.emplace(parent, process);
  }
  std::vector<pid_t> found = {ancestor};
  for (size_t next = 0; next < found.size(); ++next) {
    while (const auto child = children.extract(found[next])) found.push_back(child.mapped());
  }
  return {found.begin() + 1, found.end()};
}

int64_t resident_bytes(pid_t process, int64_t lent_bytes) {
  const std::string status = process_file(process, "status");
  const auto field = [&](std::string_view name) -> std::optional<int64_t> {
    const size_t at = status.find(fmt::format("\n{}:", name));
    if (at == std::string::npos) return std::nullopt;
    return std::strtoll(status.c_str() + at + name.size() + 2, nullptr, 10) << 10;
  };
  // gVisor gives only the total.
  if (!field("RssAnon")) return field("VmRSS").value_or(0);
  return *field("RssAnon") + std::max<int64_t>(field("RssShmem").value_or(0) - lent_bytes, 0);
}

}  // namespace warpsmith
