// What several layers ask of the operating system.
#pragma once

#include <chrono>
#include <string>
#include <utility>
#include <vector>

namespace warpsmith {

/// Owns a file descriptor, or none if it is negative.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  operator int() const { return number_; }

 private:
  int number_;
};

/// False, with errno set, if some bytes could not be written.
bool write_all(int file, std::string_view bytes);
/// Empty if the file can't be read.
std::string file_bytes(const std::string& path);

/// It is removed with this object, but not with a forked copy of it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;

  const std::string path;

 private:
  const int owner_;
};

/// Empty if the variable is not set.
std::string environment_value(const char* variable);
/// The entries of a variable such as PATH, without the empty ones.
std::vector<std::string> paths_in(const char* variable);

/// The wall-clock time since it was made.
class Elapsed {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace warpsmith
