#include "verify/check/mutants.h"

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "ir/support/error.h"
#include "runtime/device/launch_lines.h"

namespace warpsmith {
namespace {

const std::filesystem::path& kernels_folder() {
  static const std::filesystem::path folder = "tests/verify/check/kernels";
  return folder;
}

struct Weakening {
  std::string_view call, change, replacement;
};

constexpr std::string_view kRemovable[] = {"__syncthreads(",    "__syncwarp(",   "bar_sync(",      "bar_arrive(",
                                           "commit_copies(",    "wait_copies<",  "copies_arrive(", "mbar_wait(",
                                           "mbar_arrive(",      "mbar_expect(",  "fence_proxy(",   "commit_stores(",
                                           "wgmma_fence(",      "wgmma_commit(", "wgmma_wait<",    "cluster_sync(",
                                           "wait_stores_read<", "acquire_flag(", "release_flag(",  "__threadfence("};

constexpr Weakening kWeakenings[] = {
    {"__syncthreads(", "narrowed", "__syncwarp("},
    {"bar_sync(", "not waiting", "bar_arrive("},
    {"wait_copies<", "lagging", "wait_copies<1 + "},
    {"wait_stores_read<", "lagging", "wait_stores_read<1 + "},
    {"wgmma_wait<", "lagging", "wgmma_wait<1 + "},
    {"mbar_init(", "one arrival more", "mbar_init<1>("},
    {"mbar_init(", "one arrival fewer", "mbar_init<-1>("},
    {"mbar_expect(", "16 bytes more", "mbar_expect<16>("},
    {"mbar_expect(", "16 bytes fewer", "mbar_expect<-16>("},
    {"mbar_wait(", "other phase", "mbar_wait<1>("},
    {"mbar_wait(", "relaxed", "relaxed_wait("},
    {"mbar_arrive(", "relaxed", "relaxed_arrive("},
    {"cluster_sync(", "narrowed", "__syncthreads("},
    {"cluster_sync(", "relaxed", "relaxed_cluster("},
    {"acquire_flag(", "narrowed", "block_await("},
    {"acquire_flag(", "relaxed", "relaxed_await("},
    {"release_flag(", "narrowed", "block_raise("},
    {"release_flag(", "relaxed", "relaxed_raise("},
    {"__threadfence(", "narrowed", "__threadfence_block("},
};

std::string text_of(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) fail("can't read {}; run this from the repository's root", path.string());
  return (std::ostringstream() << file.rdbuf()).str();
}

std::string reason_for(std::string_view line, std::string_view change) {
  const size_t label = line.find("// safe if ");
  const size_t colon = line.find(": ", label);
  if (label == std::string_view::npos || line.substr(label, colon - label).find(change) == std::string_view::npos)
    return "";
  return std::string(line.substr(colon + 2));
}

void add_mutants_of(const Mutant& original, std::vector<Mutant>& mutants) {
  std::vector<Weakening> weakenings;
  for (const std::string_view call : kRemovable)
    weakenings.push_back({call, "removed", call.back() == '<' ? "skip<" : "skip("});
  weakenings.insert(weakenings.end(), std::begin(kWeakenings), std::end(kWeakenings));

  std::istringstream lines(original.text);
  size_t start = 0;
  int number = 1;
  for (std::string line; std::getline(lines, line); start += line.size() + 1, ++number) {
    for (const auto& [call, change, replacement] : weakenings) {
      const size_t at = line.find(" " + std::string(call));
      // An mbarrier for no arrivals is illegal, not weaker.
      if (at == std::string::npos || (change == "one arrival fewer" && line.ends_with(", 1);"))) continue;
      mutants.push_back({original.file, number, std::string(call.substr(0, call.size() - 1)), std::string(change),
                         reason_for(line, change),
                         std::string(original.text).replace(start + at + 1, call.size(), replacement)});
    }
  }
}

}  // namespace

std::string Mutant::name() const { return line == 0 ? file : fmt::format("{}:{} {} {}", file, line, call, change); }

Executable Mutant::executable(bool on_gpu) const {
  const std::string source =
      fmt::format("{}{}#line 1\n{}", on_gpu ? "#define ON_GPU\n" : "", text_of(kernels_folder() / "common.cuh"), text);
  Executable launches = LaunchLines(source_named(file, source)).bind();
  if (!safe()) launches.launches.pop_back();
  return launches;
}

std::vector<Mutant> all_mutants() {
  const std::set<std::filesystem::path> files(std::filesystem::directory_iterator(kernels_folder()), {});
  std::vector<Mutant> mutants;
  for (const std::filesystem::path& file : files) {
    if (file.extension() != ".cu") continue;
    const Mutant original{.file = file.filename(), .text = text_of(file)};
    mutants.push_back(original);
    add_mutants_of(original, mutants);
  }
  return mutants;
}

std::vector<CheckReport> check_mutants(const std::vector<Mutant>& mutants) {
  std::vector<Executable> executables;
  for (const Mutant& mutant : mutants) executables.push_back(mutant.executable(false));
  std::vector<CheckReport> reports;
  for (const Compiled& compiled : compile_all(std::move(executables), {.machine_code = false, .line_info = true}))
    reports.push_back(check(compiled, {.step_limit = 1'000'000}));
  return reports;
}

}  // namespace warpsmith
