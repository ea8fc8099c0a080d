// Writes what the compiler makes of many graphs, so that `diff -r` can compare two builds.
//   replay GRAPHS FOLDER [CAPABILITY]
// GRAPHS is the output of `warpsmith explain --json --show graph`.
#include <fmt/os.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "compiler/codegen/generate.h"
#include "compiler/pipeline.h"
#include "compiler/schedule/text.h"
#include "compiler/strategy/assemble.h"
#include "ir/support/error.h"
#include "ir/text.h"
#include "runtime/device/compile.h"

namespace warpsmith {
namespace {

/// Every plan of every region in rank order, and the program of the first picks as a schedule, CUDA and PTX.
void replay(const Graph& graph, const Target& target, const std::string& stem) {
  const Planning planning = plan_graph(graph, target);
  auto plans = fmt::output_file(stem + ".plans");
  for (const Planning::Task& task : planning.tasks) {
    for (const Plan& plan : task.plans)
      plans.print("# {:.2f} us: {}\n{}", plan.estimate, plan.description(),
                  to_text(stand_alone(planning.region(task), plan)));
  }
  const Schedule schedule = planning.schedule();
  fmt::output_file(stem + ".schedule").print("{}", to_text(schedule));
  const Executable executable = generate(schedule, target, Sources::Single);
  fmt::output_file(stem + ".cu").print("{}", executable.sources[0].text);
  fmt::output_file(stem + ".ptx").print("{}", compile(executable, {target, false}).binaries[0]->ptx);
}

void replay_all(const std::string& graphs, const std::filesystem::path& folder, const Target& target) {
  std::ifstream lines(graphs);
  if (!lines) fail("can't read {}", graphs);
  std::filesystem::create_directories(folder);
  int count = 0;
  for (std::string line; std::getline(lines, line);) {
    const auto problem = nlohmann::json::parse(line);
    for (const nlohmann::json& part : problem.value("parts", nlohmann::json::array())) {
      const std::string name = std::filesystem::path(problem.at("problem").get<std::string>()).filename();
      const std::string stem = folder / fmt::format("{:03}-{}", ++count, name);
      try {
        replay(parse_graph(part.at("graph").get<std::string>(), name), target, stem);
      } catch (const InputError& error) {
        fmt::output_file(stem + ".error").print("{}\n", error.what());
      }
    }
  }
  fmt::print("{} graphs\n", count);
}

}  // namespace
}  // namespace warpsmith

int main(int count, char** words) {
  try {
    if (count < 3 || count > 4) warpsmith::fail("usage: replay GRAPHS FOLDER [CAPABILITY]");
    const warpsmith::Target named{.capability = count == 4 ? std::stoi(words[3]) : 0};
    warpsmith::replay_all(words[1], words[2],
                          count == 4 ? warpsmith::Target::of(named.features()) : warpsmith::Target());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
