#include "ir/support/system.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "ir/support/error.h"

namespace warpsmith {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

bool write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

std::string file_bytes(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

static std::string new_folder() {
  std::error_code ignored;
  std::string path = absolute(std::filesystem::temp_directory_path(ignored) / "warpsmith-XXXXXX", ignored);
  if (mkdtemp(path.data()) == nullptr) fail<Undecided>("cannot make a temporary folder: {}", std::strerror(errno));
  return path;
}

TemporaryFolder::TemporaryFolder() : path(new_folder()), owner_(getpid()) {}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  if (getpid() == owner_) std::filesystem::remove_all(path, ignored);
}

std::string environment_value(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

std::vector<std::string> paths_in(const char* variable) {
  std::istringstream list(environment_value(variable));
  std::vector<std::string> paths;
  for (std::string path; std::getline(list, path, ':');) {
    if (!path.empty()) paths.push_back(path);
  }
  return paths;
}

}  // namespace warpsmith
