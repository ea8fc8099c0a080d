// Counts the mutants of tests/verify/check/kernels that the simulator catches, and those that compute-sanitizer does.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>

#include "ir/support/error.h"
#include "ir/support/parallel.h"
#include "ir/support/text.h"
#include "runtime/device/device.h"
#include "verify/check/mutants.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

constexpr std::string_view kMutationsUsage = R"(usage, from the repository's root:
  benchmark_mutations                          the simulator's verdicts
  benchmark_mutations racecheck LOG [SECONDS]  with racecheck's beside them, which need compute-sanitizer and a Hopper GPU.
                                               It adds to LOG the mutants that LOG lacks, and starts none after SECONDS
  benchmark_mutations assemble                 only builds the mutants for such a GPU
)";

const CompileOptions& hopper_options() {
  static const CompileOptions options = {.machine_code = true, .line_info = true};
  return options;
}

void assemble(const std::vector<Mutant>& mutants) {
  std::vector<Executable> executables;
  for (const Mutant& mutant : mutants) executables.push_back(mutant.executable(true));
  for (const Compiled& compiled : compile_all(std::move(executables), hopper_options())) {
    if (!compiled.error.empty()) fail("{}", compiled.error);
  }
}

/// Runs under compute-sanitizer, with the mutant's code already in the cache.
void run_on_gpu(const Mutant& mutant) {
  const auto device = open_device("cuda");
  const auto program = device->load(compile(mutant.executable(true), hopper_options()));
  const Memory workspace = device->allocate(program->executable().workspace_bytes);
  try {
    program->run({}, {}, workspace.get(), nullptr);
    device->synchronize();
    fmt::print("mutant: finished\n");
  } catch (const KernelFault& fault) {
    fmt::print("mutant: faulted: {}\n", fault.what());
  }
}

std::string racecheck_log(size_t index) {
  const std::string command = fmt::format(
      R"(timeout -s KILL 20 compute-sanitizer --tool racecheck --print-limit 2 "$MUTATIONS" run {} 2>&1)", index);
  FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) fail<Undecided>("can't start compute-sanitizer");
  std::string log;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) log += static_cast<char>(c);
  pclose(pipe);
  return log;
}

/// A warning counts as much as an error. A mutant that hangs traps by itself, which is no work of racecheck's.
std::string racecheck_verdict(const std::string& log) {
  const auto has = [&](std::string_view text) { return log.find(text) != std::string::npos; };
  if (log.empty()) return "not run";
  if (has("Race reported") || has("is located in a block that might")) return "hazard";
  if (has("mutant: faulted")) return "hang or fault";
  return has("mutant: finished") ? "nothing" : "killed";
}

std::string kinds_found(const CheckReport& report) {
  std::set<std::string_view> kinds;
  for (const CheckReport::Launch& launch : report.launches) {
    for (const sim::Finding& finding : launch.report.findings) kinds.insert(sim::name_of(finding.kind));
  }
  return !kinds.empty() ? join(kinds) : report.undecided.empty() ? "nothing" : "undecided";
}

void print_verdicts(const std::vector<Mutant>& mutants, const std::vector<std::string>& logs) {
  const std::vector<CheckReport> reports = check_mutants(mutants);
  std::map<std::string, std::map<std::string, int>> counts;
  for (size_t i = 0; i < mutants.size(); ++i) {
    const std::string label = mutants[i].line == 0 ? "original" : mutants[i].safe() ? "safe" : "unsafe";
    const std::string other = logs.empty() ? "" : "racecheck: " + racecheck_verdict(logs[i]);
    fmt::print("{:<56} {:<9} {:<26} simulator: {}\n", mutants[i].name(), label, other, kinds_found(reports[i]));
    ++counts[label][fmt::format("simulator: {}", reports[i].outcome())];
    if (!logs.empty()) ++counts[label][other];
  }
  for (const auto& [label, verdicts] : counts) {
    for (const auto& [verdict, count] : verdicts) fmt::print("{:<9} {:<26} {}\n", label, verdict, count);
  }
}

/// Each mutant's part of a log, which starts with "## NAME".
std::vector<std::string> read_logs(const std::vector<Mutant>& mutants, const std::string& path) {
  std::map<std::string, std::string> parts;
  std::ifstream file(path);
  for (std::string line, name; std::getline(file, line);) {
    if (line.starts_with("## ")) name = line.substr(3);
    parts[name] += line + "\n";
  }
  std::vector<std::string> logs;
  for (const Mutant& mutant : mutants) logs.push_back(parts[mutant.name()]);
  return logs;
}

void extend_log(const std::vector<Mutant>& mutants, const std::string& path, double seconds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  const std::vector<std::string> logs = read_logs(mutants, path);
  if (seconds <= 0 || std::ranges::count(logs, "") == 0) return;
  open_device("cuda");
  std::ofstream file(path, std::ios::app);
  if (!file) fail("can't write {}", path);
  setenv("MUTATIONS", std::filesystem::read_symlink("/proc/self/exe").c_str(), 1);
  std::mutex writing;
  parallel_for(mutants.size(), [&](size_t i) {
    if (!logs[i].empty() || std::chrono::steady_clock::now() > end) return;
    assemble({mutants[i]});
    const std::string log = racecheck_log(i);
    const std::lock_guard lock(writing);
    file << "## " << mutants[i].name() << '\n' << log << std::endl;
  });
}

void run_mutations(const std::vector<std::string>& arguments) {
  const std::vector<Mutant> mutants = all_mutants();
  if (arguments.empty()) return print_verdicts(mutants, {});
  if (arguments[0] == "run" && arguments.size() == 2) return run_on_gpu(mutants.at(std::stoul(arguments[1])));
  if (arguments[0] == "assemble") return assemble(mutants);
  if (arguments[0] != "racecheck" || arguments.size() < 2) fail("{}", kMutationsUsage);
  extend_log(mutants, arguments[1], arguments.size() > 2 ? std::stod(arguments[2]) : 3600);
  print_verdicts(mutants, read_logs(mutants, arguments[1]));
}

}  // namespace
}  // namespace warpsmith

int main(int count, char** arguments) {
  try {
    warpsmith::run_mutations({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
