#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace warpsmith {

/// WARPSMITH_CACHE_DIR, or `warpsmith` in XDG_CACHE_HOME or ~/.cache. It may not exist yet.
std::string cache_directory();

/// The kind of entry that holds the judge's own kernels, which is all of the cache that a candidate's process gets.
constexpr std::string_view kSweepCache = "sweeps";

/// The SHA-256 of `bytes`, as 64 hexadecimal digits.
std::string digest(std::string_view bytes);

/// Blobs on disk, found by the content of a key. Any number of threads and processes may share a directory, and be
/// killed at any time. No method throws: a damaged entry is a miss and is removed, and a disk that takes no writes
/// costs only speed. Each is reported once on standard error.
class Cache {
 public:
  explicit Cache(std::string directory = cache_directory()) : directory_(std::move(directory)) {}

  /// `kind` names a subdirectory, such as "binaries"; `key` is any text that holds all that the value depends on.
  std::optional<std::string> get(std::string_view kind, std::string_view key) const;
  /// Whether the entry was written.
  bool put(std::string_view kind, std::string_view key, std::string_view value) const;

 private:
  std::string path_of(std::string_view kind, std::string_view key) const;

  std::string directory_;
};

}  // namespace warpsmith
