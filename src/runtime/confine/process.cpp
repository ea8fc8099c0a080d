#include "runtime/confine/process.h"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <map>
#include <mutex>

#include "ir/support/error.h"
#include "ir/support/text.h"
#include "runtime/confine/view.h"
#include "runtime/device/cache.h"
#include "runtime/device/worker.h"

namespace warpsmith {
namespace {

namespace fs = std::filesystem;

constexpr double kProbeSeconds = 60;
constexpr int kMostProcesses = 512;

/// A cache that is shared would let one candidate change what another compiles.
std::vector<std::string> private_places(const std::string& scratch, const std::string& builds) {
  std::vector<std::string> variables = {"HOME=" + scratch, "TMPDIR=" + scratch, "TORCH_EXTENSIONS_DIR=" + builds,
                                        "WARPSMITH_CACHE_DIR=" + scratch + "/cache", "TORCHINDUCTOR_COMPILE_THREADS=1"};
  for (const char* name :
       {"TRITON_CACHE_DIR", "TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR", "TORCH_HOME", "CUDA_CACHE_PATH"})
    variables.push_back(fmt::format("{}={}/cache/{}", name, scratch, name));
  if (const char* home = std::getenv("HOME"); home != nullptr && std::getenv("PYTHONUSERBASE") == nullptr)
    variables.push_back(fmt::format("PYTHONUSERBASE={}/.local", home));
  return variables;
}

void furnish(const std::string& folder) {
  std::error_code ignored;
  const fs::path cache = scratch_in(folder) + "/cache";
  fs::create_directories(folder + "/root", ignored);
  fs::create_directories(cache, ignored);
  // Its process needs the judge's own kernels too. It compiles any that are not there.
  fs::copy(fs::path(cache_directory()) / kSweepCache, cache / kSweepCache, ignored);
}

Subprocess::Options supervised(const std::vector<std::string>& command, Mechanism mechanism, const Limits& limits,
                               const std::string& folder, int shared_file, const std::vector<std::string>& variables) {
  furnish(folder);
  const std::string scratch = scratch_in(folder);
  const std::string builds = limits.build_folder.empty() ? scratch : fs::absolute(limits.build_folder).string();
  View view = toolchain_view();
  view.writable.insert(view.writable.end(), {scratch, builds});
  std::vector<std::string> arguments = {fs::absolute(worker_command("", "")[0]), "confine",
                                        std::to_string(static_cast<int>(mechanism)), folder};
  for (const auto& [kind, paths] : {std::pair{'r', &view.readable}, {'l', &view.listable}, {'w', &view.writable}}) {
    for (const std::string& path : *paths) arguments.push_back(kind + path);
  }
  arguments.insert(arguments.end(), {"--", fs::absolute(command.at(0))});
  arguments.insert(arguments.end(), command.begin() + 1, command.end());

  std::vector<std::string> environment = candidate_environment();
  for (const std::vector<std::string>& added : {private_places(scratch, builds), variables}) {
    for (const std::string& variable : added) {
      const std::string name = variable.substr(0, variable.find('=') + 1);
      std::erase_if(environment, [&](const std::string& given) { return given.starts_with(name); });
      environment.push_back(variable);
    }
  }
  const int64_t half_of_memory = sysconf(_SC_PHYS_PAGES) / 2 * sysconf(_SC_PAGESIZE);
  return {.arguments = arguments,
          .environment = environment,
          .shared_file = shared_file,
          .max_output_bytes = limits.output_bytes,
          .max_resident_bytes = limits.memory_bytes > 0 ? limits.memory_bytes : half_of_memory,
          .max_processes = kMostProcesses,
          .supervises = true};
}

/// Empty if it works here.
std::string obstacle_to(Mechanism mechanism) {
  static std::mutex mutex;
  static std::map<Mechanism, std::string> known;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(mechanism); found != known.end()) return found->second;
  try {
    ConfinedProcess(worker_command("probe", ""), mechanism, {})->receive(kProbeSeconds);
    return known[mechanism] = "";
  } catch (const ProcessFailure& failure) {
    const std::string message = failure.what();
    return known[mechanism] = message.substr(message.rfind('\n') + 1);
  }
}

}  // namespace

std::string_view name_of(Mechanism mechanism) {
  return std::array<std::string_view, 4>{"namespaces", "user-namespaces", "landlock", "none"}.at(
      static_cast<size_t>(mechanism));
}

std::vector<Mechanism> mechanisms_for(bool python) {
  const char* given = std::getenv("WARPSMITH_CONFINEMENT");
  const std::string_view chosen = given == nullptr || *given == '\0' ? "auto" : given;
  if (chosen == name_of(Mechanism::None)) return {Mechanism::None};
  std::vector<Mechanism> usable;
  std::vector<std::string> obstacles;
  for (const Mechanism mechanism : {Mechanism::Namespaces, Mechanism::UserNamespaces, Mechanism::Landlock}) {
    if (chosen != "auto" && chosen != name_of(mechanism)) continue;
    const std::string obstacle = obstacle_to(mechanism);
    obstacle.empty() ? usable.push_back(mechanism) : obstacles.push_back(obstacle);
  }
  if (usable.empty() && obstacles.empty())
    fail("WARPSMITH_CONFINEMENT is auto, namespaces, user-namespaces, landlock or none, not '{}'", chosen);
  if (!python && chosen == "auto") usable.push_back(Mechanism::None);
  if (usable.empty()) {
    fail<Undecided>(
        "this machine can't confine the candidate ({}). Set WARPSMITH_CONFINEMENT=none to let it run with all your "
        "rights",
        join(obstacles, "; "));
  }
  return usable;
}

ConfinedProcess::ConfinedProcess(const std::vector<std::string>& command, Mechanism mechanism, const Limits& limits,
                                 int shared_file, const std::vector<std::string>& variables)
    : process_(supervised(command, mechanism, limits, folder_.path, shared_file, variables)) {}

std::optional<std::string> run_confined(const std::vector<std::string>& command,
                                        const std::vector<std::string>& variables, const Limits& limits) {
  try {
    return ConfinedProcess(command, mechanisms_for(true).front(), limits, -1, variables)
        ->receive(limits.seconds_to_load);
  } catch (const ProcessFailure&) {
    return std::nullopt;
  }
}

}  // namespace warpsmith
