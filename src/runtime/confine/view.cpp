#include "runtime/confine/view.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <mutex>

#include "ir/support/system.h"
#include "ir/support/text.h"
#include "runtime/device/cache.h"
#include "runtime/device/nvrtc.h"
#include "runtime/device/shared_library.h"

namespace warpsmith {
namespace {

namespace fs = std::filesystem;

/// What compilers, CUDA, Vulkan and Python need.
constexpr std::array kPassedVariables = {"PYTHONPYCACHEPREFIX=",
                                         "PATH=",
                                         "HOME=",
                                         "USER=",
                                         "LANG=",
                                         "LC_",
                                         "TMPDIR=",
                                         "LD_LIBRARY_PATH=",
                                         "CC=",
                                         "CXX=",
                                         "MAX_JOBS=",
                                         "OMP_NUM_THREADS=",
                                         "CUDA_",
                                         "NVIDIA_",
                                         "VK_",
                                         "__EGL_VENDOR_LIBRARY_",
                                         "LP_",
                                         "PYTHONPATH=",
                                         "PYTHONHOME=",
                                         "PYTHONUSERBASE=",
                                         "VIRTUAL_ENV=",
                                         "TORCH_",
                                         "TORCHINDUCTOR_",
                                         "PYTORCH_",
                                         "TRITON_",
                                         "WARPSMITH_CACHE_DIR=",
                                         "WARPSMITH_NVRTC="};
constexpr std::array<std::string_view, 6> kSecretWords = {"KEY", "TOKEN", "SECRET", "PASSW", "AUTH", "CREDENTIAL"};

/// Never the whole of an installation, since /usr/src/app or a project with its environment in it holds users' files.
/// Nor its `share`: that of ~/.local has keyrings.
constexpr std::array kInstalledParts = {"bin",
                                        "sbin",
                                        "lib",
                                        "lib32",
                                        "lib64",
                                        "libexec",
                                        "include",
                                        "nvvm",
                                        "targets",
                                        "compat",
                                        "extras",
                                        "pyvenv.cfg",
                                        "x86_64-conda-linux-gnu",
                                        "aarch64-conda-linux-gnu"};
constexpr std::array kSystemPaths = {"/usr/share",      "/usr/local/share", "/etc/ld.so.cache",   "/etc/alternatives",
                                     "/etc/passwd",     "/etc/group",       "/etc/nsswitch.conf", "/etc/localtime",
                                     "/etc/os-release", "/nix/store",       "/gnu/store",         "/sys/bus",
                                     "/sys/class",      "/sys/dev",         "/sys/devices",       "/sys/module",
                                     "/sys/kernel/mm",  "/sys/fs/cgroup"};
constexpr std::array kDevices = {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/dxg"};

std::mutex added_paths_mutex;
View added_paths;

void add_path(std::vector<std::string>& paths, const fs::path& path) {
  std::error_code error;
  const std::string whole = fs::absolute(path, error);
  if (fs::exists(whole, error) && std::ranges::count(paths, whole) == 0) paths.push_back(whole);
}

void add_parts(View& view, const fs::path& prefix) {
  for (const char* part : kInstalledParts) add_path(view.readable, prefix / part);
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

/// Whether the user's work is under `folder`, as it is where a search path has "." in it.
bool holds_work(const fs::path& folder) {
  std::error_code ignored;
  const fs::path outer = fs::weakly_canonical(folder, ignored);
  std::vector<std::string> places = paths_in("HOME");
  places.insert(places.end(), {cache_directory(), fs::current_path(ignored)});
  return std::ranges::any_of(places, [&](const std::string& place) {
    return std::ranges::mismatch(outer, fs::weakly_canonical(place, ignored)).in1 == outer.end();
  });
}

void add_compilers(View& view) {
  std::vector<std::string> names = {"cc", "c++", "gcc", "g++", "clang", "nvcc", "ptxas", "ninja"};
  for (const char* variable : {"CC", "CXX", "TRITON_PTXAS_PATH"}) {
    for (const std::string& name : paths_in(variable)) names.push_back(name);
  }
  for (const std::string& name : names) {
    for (const fs::path folder : paths_in("PATH")) {
      std::error_code error;
      const fs::path program = fs::canonical(folder / name, error);
      if (error || !folder.is_absolute()) continue;
      add_path(view.readable, folder / name);
      const fs::path prefix = program.parent_path().parent_path();
      if (program.parent_path().filename() == "bin" && !holds_work(prefix)) add_parts(view, prefix);
    }
  }
}

void add_cuda(View& view) {
  for (const std::string& folder : nvidia_folders()) add_path(view.readable, folder);
  for (const std::string& root : cuda_folders()) add_parts(view, root);
  std::vector<std::string> libraries = paths_in("LD_LIBRARY_PATH");
  for (const fs::path chosen : paths_in("WARPSMITH_NVRTC")) libraries.push_back(chosen.parent_path());
  if (void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD))
    libraries.push_back(fs::path(file_holding(dlsym(driver, "cuInit"))).parent_path());
  for (const std::string& folder : libraries) {
    if (folder.starts_with('/') && !holds_work(folder)) add_path(view.readable, folder);
  }
  for (const fs::path& device : entries_of("/dev")) {
    if (device.filename().string().starts_with("nvidia")) add_path(view.writable, device);
  }
}

void add_vulkan(View& view) {
  for (const char* path : {"/etc/vulkan", "/etc/glvnd", "/usr/local/nvidia/share"}) add_path(view.readable, path);
  for (const char* variable : {"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}) {
    for (const std::string& file : paths_in(variable)) {
      if (file.ends_with(".json")) add_path(view.readable, file);
    }
  }
  for (const fs::path& device : entries_of("/dev/dri")) {
    if (device.filename().string().starts_with("renderD")) add_path(view.writable, device);
  }
}

}  // namespace

void add_installation(const std::string& prefix) {
  const std::lock_guard lock(added_paths_mutex);
  add_parts(added_paths, prefix);
}

void add_to_toolchain(const std::string& path) {
  const std::lock_guard lock(added_paths_mutex);
  add_path(added_paths.readable, path);
}

void add_module_folder(const std::string& folder) {
  const std::lock_guard lock(added_paths_mutex);
  const std::vector<fs::path> entries = entries_of(folder);
  const auto is_installed = [](const fs::path& entry) { return entry.extension() == ".dist-info"; };
  if (entries.empty() || (std::ranges::any_of(entries, is_installed) && !holds_work(folder)))
    return add_path(added_paths.readable, folder);
  add_path(added_paths.listable, folder);
  for (const fs::path& entry : entries) {
    std::error_code ignored;
    const bool is_package = fs::exists(entry / "__init__.py", ignored) && !holds_work(entry);
    if (is_package || entry.extension() == ".py" || entry.extension() == ".so") add_path(added_paths.readable, entry);
  }
}

View toolchain_view() {
  std::unique_lock lock(added_paths_mutex);
  View view = added_paths;
  lock.unlock();
  for (const char* prefix : {"/", "/usr", "/usr/local", "/usr/local/nvidia"}) add_parts(view, prefix);
  for (const char* path : kSystemPaths) add_path(view.readable, path);
  for (const char* device : kDevices) add_path(view.writable, device);
  add_compilers(view);
  add_cuda(view);
  add_vulkan(view);
  for (const char* variable : {"PYTHONPYCACHEPREFIX", "WARPSMITH_TOOLCHAIN"}) {
    for (const std::string& path : paths_in(variable)) add_path(view.readable, path);
  }
  return view;
}

std::vector<std::string> candidate_environment() {
  std::vector<std::string> passed;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const std::string_view name = variable.substr(0, variable.find('='));
    if (std::ranges::none_of(kPassedVariables, [&](std::string_view start) { return variable.starts_with(start); }) ||
        std::ranges::any_of(kSecretWords, [&](std::string_view word) { return contains(name, word); })) {
      continue;
    }
    // The candidate works in another folder.
    const auto whole = [](const std::string& path) { return fs::absolute(path).string(); };
    passed.emplace_back(name == "PYTHONPATH" ? "PYTHONPATH=" + join(paths_in("PYTHONPATH"), ":", whole) : variable);
  }
  return passed;
}

}  // namespace warpsmith
