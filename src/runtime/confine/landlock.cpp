#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdint>

#include "runtime/confine/mechanisms.h"

namespace warpsmith::confine {
namespace {

// From the kernel's interface, whose header is missing where wheels are built.
constexpr long kCreateRuleset = 444;
constexpr long kAddRule = 445;
constexpr long kRestrictSelf = 446;
constexpr uint64_t kExecute = 1 << 0;
constexpr uint64_t kWriteFile = 1 << 1;
constexpr uint64_t kReadFile = 1 << 2;
constexpr uint64_t kReadFolder = 1 << 3;
constexpr uint64_t kTruncate = 1 << 14;
constexpr uint64_t kEveryRight = 2 * kTruncate - 1;
/// Earlier versions let any file be truncated.
constexpr long kLeastVersion = 3;

struct __attribute__((packed)) PathRule {
  uint64_t rights;
  int32_t descriptor;
};

/// Not the whole of /proc, which has other processes' command lines.
constexpr std::array kMachineFacts = {"/proc/cpuinfo",     "/proc/meminfo",   "/proc/stat",   "/proc/devices",
                                      "/proc/modules",     "/proc/driver",    "/proc/sys/vm", "/proc/version",
                                      "/proc/filesystems", "/proc/sys/kernel"};

/// Gives the descriptor that it opened for `path`, or -1.
int allow(int ruleset, const std::string& path, uint64_t rights) {
  PathRule rule{rights, open(path.c_str(), O_PATH)};
  struct stat status = {};
  if (rule.descriptor < 0 || fstat(rule.descriptor, &status) != 0) return -1;
  if (!S_ISDIR(status.st_mode)) rule.rights &= kExecute | kWriteFile | kReadFile | kTruncate;
  if (rule.rights != 0) must(syscall(kAddRule, ruleset, 1, &rule, 0), "give Landlock " + path);
  return rule.descriptor;
}

}  // namespace

void restrict_by_landlock(const View& view) {
  const long version = syscall(kCreateRuleset, nullptr, 0, 1);
  must(version, "use Landlock");
  if (version < kLeastVersion) fail<Undecided>("cannot use Landlock: it is older than Linux 6.2's");
  const int ruleset = static_cast<int>(syscall(kCreateRuleset, &kEveryRight, sizeof kEveryRight, 0));
  must(ruleset, "use Landlock");
  for (const std::string& path : view.readable) close(allow(ruleset, path, kExecute | kReadFile | kReadFolder));
  for (const std::string& path : view.listable) close(allow(ruleset, path, kReadFolder));
  for (const std::string& path : view.writable) close(allow(ruleset, path, kEveryRight));
  // These stay open: /proc forgets an entry that nothing holds, and the rule with it. CUDA names its threads there.
  for (const char* path : kMachineFacts) allow(ruleset, path, kReadFile | kReadFolder);
  allow(ruleset, "/proc/self", kReadFile | kReadFolder | kWriteFile | kTruncate);
  must(syscall(kRestrictSelf, ruleset, 0), "use Landlock");
  close(ruleset);
}

}  // namespace warpsmith::confine
