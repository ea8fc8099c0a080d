// Times every promising plan of each region of some graphs, beside the cost model's estimate, to calibrate the model.
//   benchmark_plans [--plans N] [--only PART_OF_A_KEY] [--show schedule|cuda] [--verify] GRAPH...
#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "compiler/codegen/generate.h"
#include "compiler/pipeline.h"
#include "compiler/schedule/text.h"
#include "compiler/strategy/assemble.h"
#include "ir/text.h"
#include "runtime/device/worker.h"
#include "tune/default_reference.h"
#include "tune/race_inputs.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

struct Settings {
  size_t plans = 12;
  std::string only;
  std::string show;
  bool verify = false;
};

std::string resources_text(const Compiled& compiled) {
  std::string text;
  for (const auto& binary : compiled.binaries) {
    const std::optional<Resources>& resources = binary->kernels[0].resources;
    if (resources) text += fmt::format("{}r{} ", resources->registers, resources->spill_bytes > 0 ? " SPILLS" : "");
  }
  return text;
}

void time_plans(const Region& region, Planning::Task& task, Device& device, const Settings& settings) {
  std::vector<Executable> executables;
  for (const Plan& plan : task.plans) executables.push_back(generate(stand_alone(region, plan), device.target()));
  std::vector<Compiled> compiled(executables.size());
  std::vector<Measurement> times(executables.size());
  const std::optional<std::vector<InputRule>> rules = rules_for(region);
  if (rules && !device.simulated()) {
    compiled = compile_all(executables, device.compile_options());
    times = Worker::shared(device.name()).race(compiled, {*rules});
  }
  fmt::print("  {} x {}{}\n", task.count, summary(region), rules ? "" : ", not timed, as its indices can't be drawn");
  for (size_t n = 0; n < times.size(); ++n) {
    if (times[n].microseconds.value_or(1e30) < times[task.chosen].microseconds.value_or(1e30)) task.chosen = n;
  }
  for (size_t n = 0; n < times.size(); ++n) {
    fmt::print("  {}{:8.1f} est {:8.1f} {} {} {}\n", n == task.chosen ? '*' : ' ', times[n].microseconds.value_or(0),
               task.plans[n].estimate, resources_text(compiled[n]), task.plans[n].method(), times[n].failure);
  }
  if (settings.show == "schedule") fmt::print("{}", to_text(stand_alone(region, task.plans[task.chosen])));
  if (settings.show == "cuda")
    fmt::print(
        "{}", generate(stand_alone(region, task.plans[task.chosen]), device.target(), Sources::Single).sources[0].text);
}

void run(const std::string& path, const std::shared_ptr<Device>& device, const Settings& settings) {
  std::stringstream text;
  text << std::ifstream(path).rdbuf();
  const Graph graph = parse_graph(text.str(), path);
  Planning planning = plan_graph(graph, device->target());
  for (Planning::Task& task : planning.tasks) {
    const auto unwanted = [&](const Plan& plan) { return plan.key().find(settings.only) == std::string::npos; };
    if (!std::ranges::all_of(task.plans, unwanted)) std::erase_if(task.plans, unwanted);
    std::erase_if(task.plans, [limit = 4 * task.plans[0].estimate](const Plan& plan) { return plan.estimate > limit; });
    task.plans.resize(std::min(task.plans.size(), settings.plans));
    time_plans(planning.region(task), task, *device, settings);
  }
  if (!settings.verify) return;
  const auto program =
      device->load(compile(generate(planning.schedule(), device->target()), device->compile_options()));
  const Verdict verdict =
      verify(device, *program, default_reference(graph, device), {rules_of(graph), precision_of(graph)});
  fmt::print("  {} {}\n", name_of(verdict.outcome()), verdict.reason());
}

}  // namespace
}  // namespace warpsmith

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape)
  warpsmith::Settings settings;
  const auto device = warpsmith::open_device();
  int failures = 0;
  for (int n = 1; n < count; ++n) {
    const std::string word = words[n];
    const bool has_value = n + 1 < count;
    if (word == "--plans" && has_value) {
      settings.plans = std::stoul(words[++n]);
    } else if ((word == "--only" || word == "--show") && has_value) {
      (word == "--only" ? settings.only : settings.show) = words[++n];
    } else if (word == "--verify") {
      settings.verify = true;
    } else {
      fmt::print("{}\n", word);
      try {
        warpsmith::run(word, device, settings);
      } catch (const warpsmith::Error& error) {
        fmt::print("  failed: {}\n", error.what());
        ++failures;
      }
      std::fflush(stdout);
    }
  }
  return failures == 0 ? 0 : 1;
}
