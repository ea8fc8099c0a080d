#include "runtime/device/cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sha2.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <set>

#include "ir/support/system.h"

namespace warpsmith {
namespace {

constexpr std::string_view kEntryFormat = "warpsmith-cache 1 ";
constexpr size_t kHeaderBytes = kEntryFormat.size() + 65;

/// The checksum covers the key too, so that an entry under another's name is damaged.
std::string header_of(std::string_view key, std::string_view value) {
  return fmt::format("{}{}\n", kEntryFormat, digest(digest(key) + digest(value)));
}

void warn_once(const std::string& topic, const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::lock_guard lock(mutex);
  if (said.insert(topic).second) std::fputs(fmt::format("warpsmith: {}\n", message).c_str(), stderr);
}

/// Gives 0, or the errno of the step that failed.
int publish(const std::string& path, std::string_view bytes) {
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), error);
  if (error) return error.value();
  std::string draft = path + ".XXXXXX";
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return errno;
  int cause = write_all(file, bytes) ? 0 : errno;
  if (close(file) != 0 && cause == 0) cause = errno;
  if (cause == 0 && rename(draft.c_str(), path.c_str()) != 0) cause = errno;
  if (cause != 0) unlink(draft.c_str());
  return cause;
}

}  // namespace

std::string digest(std::string_view bytes) {
  SHA2_CTX context;
  uint8_t sum[SHA256_DIGEST_LENGTH];
  SHA256Init(&context);
  SHA256Update(&context, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  SHA256Final(sum, &context);
  return fmt::format("{:02x}", fmt::join(sum, ""));
}

std::string cache_directory() {
  for (const auto& [variable, suffix] :
       {std::pair{"WARPSMITH_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/warpsmith"}, {"HOME", "/.cache/warpsmith"}}) {
    if (const std::string value = environment_value(variable); !value.empty()) return value + suffix;
  }
  return ".warpsmith-cache";
}

std::string Cache::path_of(std::string_view kind, std::string_view key) const {
  return fmt::format("{}/{}/{}", directory_, kind, digest(key));
}

std::optional<std::string> Cache::get(std::string_view kind, std::string_view key) const {
  const std::string path = path_of(kind, key);
  if (access(path.c_str(), R_OK) != 0) return std::nullopt;
  const std::string entry = file_bytes(path);
  if (entry.size() >= kHeaderBytes) {
    std::string value = entry.substr(kHeaderBytes);
    if (entry.starts_with(header_of(key, value))) return value;
  }
  warn_once("damage in " + directory_, fmt::format("the cache entry {} is damaged and will be made again", path));
  std::error_code ignored;
  std::filesystem::remove(path, ignored);
  return std::nullopt;
}

bool Cache::put(std::string_view kind, std::string_view key, std::string_view value) const {
  const int cause = publish(path_of(kind, key), header_of(key, value).append(value));
  if (cause != 0) {
    warn_once(
        "writes to " + directory_,
        fmt::format("cannot write to the cache in {}: {}. Going on without it; set WARPSMITH_CACHE_DIR to move it",
                    directory_, std::strerror(cause)));
  }
  return cause == 0;
}

}  // namespace warpsmith
