#include "runtime/export/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "ir/support/error.h"
#include "ir/support/system.h"
#include "runtime/export/parts.h"

namespace warpsmith {
namespace {

namespace fs = std::filesystem;
using exporting::kPackageFolder;
using exporting::kPassFolders;

/// In the order in which they take their places: one of the first two marks the folder as an export's, and the last as
/// whole.
constexpr std::array<std::string_view, 15> kExportNames = {
    "kernel.cu",    kDeployedFolder,          "kernel.cubin", "launcher.h", "launcher.cu",   "model_new.py",
    "plan.json",    "schedule.txt",           "gradients.py", "weights.pt", kPassFolders[0], kPassFolders[1],
    kPackageFolder, exporting::kSolverInputs, "verdict.json"};

/// Each has a marker of its own, which tells it from a user's folder of that name.
bool is_folder(std::string_view name) {
  return name == kPackageFolder || name == kDeployedFolder || std::ranges::count(kPassFolders, name) > 0;
}

void check_call(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

void store(const fs::path& path, std::string_view bytes) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  check_call(file >= 0 && write_all(file, bytes) && fsync(file) == 0);
}

bool has_banner(const fs::path& file) {
  std::string start(kExportBanner.size(), '\0');
  std::ifstream(file).read(start.data(), std::ssize(start));
  return start == kExportBanner;
}

bool holds_export(const fs::path& folder) {
  return has_banner(folder / kExportNames.front()) || has_banner(folder / kDeployedFolder / kDeployedMarker);
}

bool is_from_export(const fs::path& folder, std::string_view name) {
  if (name == kDeployedFolder) return has_banner(folder / name / kDeployedMarker);
  return holds_export(is_folder(name) ? folder / name : folder);
}

[[noreturn]] void refuse_export(const std::string& folder, std::error_code code) {
  const std::string message = fmt::format("can't write the export to {}: {}", folder, code.message());
  const std::array lacks = {ENOSPC, EDQUOT, EFBIG, EIO, ENOMEM};
  if (std::ranges::count(lacks, code.value()) > 0) throw Undecided(message);
  throw InputError(message);
}

void replace_files(const fs::path& folder, const std::vector<File>& files) {
  const Descriptor turn(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  check_call(turn >= 0);
  flock(turn, LOCK_EX);  // where the file system has no locks, writers don't wait for each other
  const fs::path staging = folder / ".warpsmith-unfinished";
  fs::remove_all(staging);
  try {
    for (const File& file : files) {
      fs::create_directories((staging / file.name).parent_path());
      store(staging / file.name, file.bytes);
    }
    if (fs::exists(staging / kPackageFolder)) fs::create_directories((folder / kPackageFolder).parent_path());
    fs::remove(folder / kExportNames.back());
    fs::create_directories(staging / "replaced");
    for (const std::string_view name : kExportNames) {
      // Moved away in one step, since the half of a folder would not be known for an export's.
      if (is_folder(name) && fs::exists(folder / name))
        fs::rename(folder / name, staging / "replaced" / fs::path(name).filename());
      if (fs::exists(staging / name)) {
        fs::rename(staging / name, folder / name);
      } else {
        fs::remove(folder / name);
      }
    }
    fs::remove_all(staging);
  } catch (const std::system_error&) {
    std::error_code ignored;
    fs::remove_all(staging, ignored);
    throw;
  }
}

}  // namespace

void check_export_folder(const std::string& folder) try {
  if (folder.empty()) fail("the export needs a folder, and its name is empty");
  fs::path nearest = fs::absolute(folder);
  while (!fs::exists(nearest)) nearest = nearest.parent_path();
  if (!fs::is_directory(nearest)) fail("can't write the export to {}: {} is not a folder", folder, nearest.string());
  check_call(access(nearest.c_str(), W_OK | X_OK) == 0);
  for (const std::string_view name : kExportNames) {
    const fs::path path = fs::path(folder) / name;
    if (fs::exists(fs::symlink_status(path)) && !is_from_export(folder, name))
      fail("the export would replace {}, which no export wrote; choose another folder", path.string());
  }
} catch (const std::system_error& error) {
  refuse_export(folder, error.code());
}

void write_export_folder(const std::string& folder, const std::vector<File>& files) {
  for (const File& file : files) {
    const auto holds = [&](std::string_view name) {
      return is_folder(name) ? file.name.starts_with(name) : file.name == name;
    };
    ensure(std::ranges::any_of(kExportNames, holds), "an export has fixed names");
  }
  check_export_folder(folder);
  bool made = false;
  try {
    made = fs::create_directories(folder);
    replace_files(folder, files);
  } catch (const std::system_error& error) {
    if (made) rmdir(folder.c_str());
    refuse_export(folder, error.code());
  }
}

}  // namespace warpsmith
