#include <algorithm>
#include <filesystem>

#include "runtime/device/build.h"
#include "runtime/device/diagnosis.h"
#include "runtime/device/nvrtc.h"
#include "runtime/device/shared_library.h"

namespace warpsmith {
namespace {

struct JitLink {
  using Handle = struct JitLinkJob*;
  using SizeQuery = Imported<int(Handle, size_t*)>;
  using Query = Imported<int(Handle, char*)>;

  void* library;
  Imported<int(Handle*, uint32_t, const char**)> create{library, "nvJitLinkCreate"};
  Imported<int(Handle*)> destroy{library, "nvJitLinkDestroy"};
  Imported<int(Handle, int, const void*, size_t, const char*)> add{library, "nvJitLinkAddData"};
  Imported<int(Handle)> complete{library, "nvJitLinkComplete"};
  SizeQuery errors_size{library, "nvJitLinkGetErrorLogSize"};
  Query errors{library, "nvJitLinkGetErrorLog"};
  SizeQuery report_size{library, "nvJitLinkGetInfoLogSize"};
  Query report{library, "nvJitLinkGetInfoLog"};
};

void* open_jit_link() {
  std::vector<std::filesystem::path> folders = {std::filesystem::path(nvrtc_path()).parent_path()};
  for (const std::filesystem::path root : cuda_folders()) folders.insert(folders.end(), {root / "lib", root / "lib64"});
  folders.emplace_back();  // the loader's own search
  for (const std::filesystem::path& folder : folders) {
    for (const char* name : {"libnvJitLink.so.13", "libnvJitLink.so.12"}) {
      void* library = dlopen((folder / name).c_str(), RTLD_LAZY);
      if (library != nullptr && dlsym(library, "nvJitLinkCreate") != nullptr) return library;
    }
  }
  return nullptr;
}

std::string jit_link_log(JitLink::Handle job, const JitLink::SizeQuery& size_query, const JitLink::Query& query) {
  std::string text = queried(job, size_query, query);
  text.erase(text.find_last_not_of(std::string_view(" \n\0", 3)) + 1);
  return text;
}

}  // namespace

std::string assemble(const Build& build) {
  constexpr int kPtxInput = 2;
  constexpr size_t kLongestErrors = 4000;
  static const JitLink api{open_jit_link()};
  if (api.library == nullptr) return "";
  std::vector<const char*> flags = {"-Xptxas=-v", "-no-cache"};
  for (const std::string& flag : build.flags) flags.push_back(flag.c_str());
  JitLink::Handle job = nullptr;
  const bool started = api.create(&job, flags.size(), flags.data()) == 0;
  const std::string& text = build.source.text;
  const bool assembled = started && api.add(job, kPtxInput, text.c_str(), text.size() + 1, build.name.c_str()) == 0 &&
                         api.complete(job) == 0;
  const std::string errors = started ? jit_link_log(job, api.errors_size, api.errors) : "";
  std::string report = assembled ? jit_link_log(job, api.report_size, api.report) : "";
  api.destroy.quietly(&job);
  if (started && !assembled && errors.find("Unsupported .version") == std::string::npos)
    fail_with(diagnosis_of_log(errors), "{} does not compile:\n{}", build.name,
              errors.substr(0, std::min(errors.find("\nERROR"), kLongestErrors)));
  return report;
}

}  // namespace warpsmith
