#include "runtime/device/nvrtc.h"

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "ir/support/system.h"
#include "runtime/device/build.h"
#include "runtime/device/diagnosis.h"
#include "runtime/device/shared_library.h"
#include "warpsmith/embedded.h"

namespace warpsmith {
namespace {

namespace fs = std::filesystem;

constexpr std::array kNvrtcNames = {"libnvrtc.so.13", "libnvrtc.so.12"};
constexpr std::array kStandardHeaders = {"assert.h", "cassert",  "cfloat",   "climits",        "cmath",   "cstddef",
                                         "cstdint",  "cstdio",   "cuda.h",   "cuda_runtime.h", "float.h", "limits.h",
                                         "math.h",   "stddef.h", "stdint.h", "stdio.h"};
constexpr size_t kLongestLog = 4000;

struct Nvrtc {
  using Handle = struct NvrtcProgram*;
  using Texts = const char* const*;

  void* library;
  Imported<int(int*, int*)> version{library, "nvrtcVersion"};
  Imported<const char*(int)> error_text{library, "nvrtcGetErrorString"};
  Imported<int(Handle*, const char*, const char*, int, Texts, Texts)> create{library, "nvrtcCreateProgram"};
  Imported<int(Handle*)> destroy{library, "nvrtcDestroyProgram"};
  Imported<int(Handle, int, Texts)> compile{library, "nvrtcCompileProgram"};
  Imported<int(Handle, const char*)> add_name{library, "nvrtcAddNameExpression"};
  Imported<int(Handle, const char*, const char**)> lowered_name{library, "nvrtcGetLoweredName"};
  Imported<int(Handle, size_t*)> log_size{library, "nvrtcGetProgramLogSize"};
  Imported<int(Handle, char*)> log{library, "nvrtcGetProgramLog"};
  Imported<int(Handle, size_t*)> ptx_size{library, "nvrtcGetPTXSize"};
  Imported<int(Handle, char*)> ptx{library, "nvrtcGetPTX"};
  Imported<int(Handle, size_t*)> cubin_size{library, "nvrtcGetCUBINSize"};
  Imported<int(Handle, char*)> cubin{library, "nvrtcGetCUBIN"};

  std::string path() const { return file_holding(dlsym(library, version.name())); }
  std::pair<int, int> release() const {
    std::pair<int, int> numbers;
    version(&numbers.first, &numbers.second);
    return numbers;
  }
};

std::mutex wheel_folders_mutex;
std::vector<std::string> wheel_folders;

void* open_nvrtc() {
  if (const std::string chosen = environment_value("WARPSMITH_NVRTC"); !chosen.empty()) {
    void* library = dlopen(chosen.c_str(), RTLD_LAZY);
    if (library == nullptr) fail<Undecided>("WARPSMITH_NVRTC does not name a usable NVRTC: {}", dlerror());
    if (dlsym(library, "nvrtcVersion") == nullptr)
      fail<Undecided>("WARPSMITH_NVRTC names {}, which is not NVRTC", chosen);
    return library;
  }
  for (const char* name : kNvrtcNames) {
    if (void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) return library;
  }
  std::vector<fs::path> folders;
  for (const fs::path root : cuda_folders()) folders.insert(folders.end(), {root / "lib", root / "lib64"});
  folders.emplace_back();  // the loader's own search
  for (const fs::path& folder : folders) {
    for (const char* name : kNvrtcNames) {
      if (void* library = dlopen((folder / name).c_str(), RTLD_LAZY)) return library;
    }
  }
  fail<Undecided>("NVRTC, NVIDIA's run-time compiler, was not found: {}", kNvrtcRemedy);
}

const Nvrtc& nvrtc() {
  static const Nvrtc loaded = [] {
    const Nvrtc api{open_nvrtc()};
    // NVRTC asks the loader for its built-ins by name alone, which finds them only if they are loaded already.
    const auto [major, minor] = api.release();
    const fs::path builtins =
        fs::path(api.path()).replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    dlopen(builtins.c_str(), RTLD_LAZY);
    return api;
  }();
  return loaded;
}

class NvrtcJob {
 public:
  explicit NvrtcJob(const Build& build) {
    const std::string stand_in(embedded::standard_headers());
    std::vector<const char*> names(kStandardHeaders.begin(), kStandardHeaders.end());
    std::vector<const char*> texts(names.size(), stand_in.c_str());
    for (const SourceFile& header : build.source.headers) {
      names.push_back(header.name.c_str());
      texts.push_back(header.text.c_str());
    }
    check(
        api_.create(&handle_, build.source.text.c_str(), build.name.c_str(), texts.size(), texts.data(), names.data()));
    for (const std::string& kernel : build.kernels) api_.add_name(handle_, kernel.c_str());
  }
  ~NvrtcJob() { api_.destroy.quietly(&handle_); }
  NvrtcJob(const NvrtcJob&) = delete;
  NvrtcJob& operator=(const NvrtcJob&) = delete;

  /// False if the source is at fault.
  bool compile(const std::vector<std::string>& flags) {
    constexpr int kCompilationError = 6;
    std::vector<const char*> pointers;
    for (const std::string& flag : flags) pointers.push_back(flag.c_str());
    const int status = api_.compile(handle_, pointers.size(), pointers.data());
    if (status != kCompilationError) check(status);
    return status == 0;
  }

  std::string log() const { return text(api_.log_size, api_.log); }

  Binary result(const std::vector<std::string>& kernels) const {
    Binary binary{
        .ptx = text(api_.ptx_size, api_.ptx), .cubin = queried(handle_, api_.cubin_size, api_.cubin), .log = log()};
    for (const std::string& kernel : kernels) {
      const char* symbol = nullptr;
      check(api_.lowered_name(handle_, kernel.c_str(), &symbol));
      binary.kernels.push_back({kernel, symbol});
    }
    return binary;
  }

 private:
  using SizeQuery = Imported<int(Nvrtc::Handle, size_t*)>;
  using Query = Imported<int(Nvrtc::Handle, char*)>;

  std::string text(const SizeQuery& size_query, const Query& query) const {
    std::string result = queried(handle_, size_query, query);
    result.erase(result.find_last_not_of('\0') + 1);
    return result;
  }
  void check(int status) const {
    if (status != 0)
      fail<Undecided>("NVRTC failed with {}. {}", api_.error_text(status), handle_ != nullptr ? log() : "");
  }

  const Nvrtc& api_ = nvrtc();
  Nvrtc::Handle handle_ = nullptr;
};

}  // namespace

void add_nvidia_folder(const std::string& folder) {
  const std::lock_guard lock(wheel_folders_mutex);
  if (std::ranges::count(wheel_folders, folder) == 0) wheel_folders.push_back(folder);
}

std::vector<std::string> nvidia_folders() {
  const std::lock_guard lock(wheel_folders_mutex);
  return wheel_folders;
}

std::vector<std::string> cuda_folders() {
  std::vector<std::string> roots;
  for (const fs::path folder : nvidia_folders()) {
    for (const char* wheel : {"cu13", "cuda_nvrtc", "cuda_runtime", "cuda_cccl", "cuda_nvcc", "nvjitlink"}) {
      roots.push_back(folder / wheel);
    }
  }
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const std::string root = environment_value(variable); !root.empty()) roots.push_back(root);
  }
  roots.emplace_back("/usr/local/cuda");
  roots.emplace_back("/opt/cuda");
  return roots;
}

std::string nvrtc_path() { return nvrtc().path(); }

std::string compiler_version() {
  // NVRTC does not tell its patch level; the size of its file does.
  static const std::string version = [] {
    std::error_code ignored;
    const auto [major, minor] = nvrtc().release();
    return fmt::format("NVRTC {}.{} ({} bytes)", major, minor, fs::file_size(nvrtc_path(), ignored));
  }();
  return version;
}

std::vector<std::string> cuda_include_folders() {
  std::vector<fs::path> roots = {fs::path(nvrtc_path()).parent_path().parent_path()};
  for (const std::string& root : cuda_folders()) roots.emplace_back(root);
  std::vector<std::string> folders;
  // The first folder that has each group of headers.
  for (const char* header : {"cuda_fp16.h", "crt/mma.h", "cub/cub.cuh"}) {
    for (size_t i = 0; i < 2 * roots.size(); ++i) {
      const fs::path folder = roots[i / 2] / (i % 2 == 0 ? "include" : "include/cccl");
      std::error_code ignored;
      if (!fs::exists(folder / header, ignored)) continue;
      if (std::ranges::count(folders, folder.string()) == 0) folders.push_back(folder);
      break;
    }
  }
  return folders;
}

std::vector<std::string> nvrtc_flags(const CompileOptions& options, const std::vector<std::string>& include_folders) {
  const std::string architecture = options.target.architecture();
  std::vector<std::string> flags = {
      "-std=c++20", "-default-device", "--no-source-include",
      "-arch=" + (options.machine_code ? architecture : "compute" + architecture.substr(2))};
  if (options.machine_code) flags.emplace_back("--ptxas-options=-v");
  if (options.line_info) flags.emplace_back("-lineinfo");
  // Its own cache starts the driver, and a hit has no report of registers.
  if (nvrtc().release() >= std::pair{12, 9}) flags.emplace_back("--no-cache");
  for (const std::string& folder : include_folders) flags.push_back("-I" + folder);
  return flags;
}

Binary run_nvrtc(const Build& build) {
  std::vector<std::string> flags = build.flags;
  if (NvrtcJob job(build); job.compile(flags)) return job.result(build.kernels);
  // Code written for nvcc may use INFINITY or uint32_t with no #include. Other code may define those names itself.
  flags.push_back(fmt::format("--pre-include={}", kStandardHeaders[0]));
  NvrtcJob job(build);
  if (job.compile(flags)) return job.result(build.kernels);
  std::string log = job.log().substr(0, kLongestLog);
  log.erase(log.find_last_not_of(" \n") + 1);
  fail_with(diagnosis_of_log(log), "{} does not compile:\n{}", build.name, log);
}

}  // namespace warpsmith
