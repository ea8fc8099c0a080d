#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <sstream>

#include "ir/support/system.h"
#include "runtime/device/subprocess.h"

namespace warpsmith {

std::vector<pid_t> descendants_of(pid_t ancestor) {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end; entry.increment(error)) {
    const auto process = static_cast<pid_t>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    const std::string line = process > 0 ? file_bytes(entry->path() / "stat") : "";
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
  const std::string status = file_bytes(fmt::format("/proc/{}/status", process));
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
