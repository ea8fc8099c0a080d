// Derives the starting skills, and compares the search's policies. Each plan is timed once, on a GPU, into a table.
// With no GPU the table gets the cost model's estimates, and says so.
//   benchmark_search measure TABLE SECONDS GRAPH...   adds the regions that the table lacks, for about so long
//   benchmark_search derive TABLE GRAPH...            prints src/agents/skills/trials.jsonl
//   benchmark_search compare TABLE EVALUATIONS GRAPH...
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "agents/explore/loop.h"
#include "agents/skills/library.h"
#include "compiler/codegen/generate.h"
#include "compiler/strategy/assemble.h"
#include "ir/support/error.h"
#include "ir/support/system.h"
#include "ir/text.h"
#include "lineage.h"
#include "runtime/device/cache.h"
#include "runtime/device/worker.h"
#include "tune/race_inputs.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

constexpr size_t kMostPlans = 64;
constexpr double kSlowestMicroseconds = 20000;
constexpr int kSeeds = 100;

struct Table {
  std::string card;
  std::map<std::string, double> times;  // by key_of; 0 for a plan that failed
};

std::string name_of(const std::string& path) { return std::filesystem::path(path).stem(); }

std::string key_of(const std::string& path, const Planning::Task& task, const Plan& plan) {
  return fmt::format("{} {} {}", name_of(path), task.part, plan.key());
}

Table read_table(const std::string& path) {
  Table table;
  std::ifstream file(path);
  for (std::string time, key;
       std::getline(file, table.card, '\t') && std::getline(file, time, '\t') && std::getline(file, key);)
    table.times[key] = std::stod(time);
  std::getline(std::ifstream(path), table.card, '\t');
  return table;
}

Planning plan_file(const std::string& path, const Target& target) {
  return plan_graph(parse_graph(file_bytes(path), path), target);
}

/// Only the plans that the table has a time for.
Planning timed_plans(const std::string& path, const Table& table) {
  Planning planning = plan_file(path, {});
  for (Planning::Task& task : planning.tasks) {
    std::erase_if(task.plans, [&](const Plan& plan) {
      const auto found = table.times.find(key_of(path, task, plan));
      return found == table.times.end() || found->second == 0;
    });
    if (task.plans.empty()) fail("the table has no times for {}", path);
  }
  return planning;
}

std::vector<Measurement> time_plans(const Region& region, const std::vector<Plan>& plans, Device& device) {
  std::vector<Measurement> estimates;
  std::vector<Executable> executables;
  for (const Plan& plan : plans) {
    estimates.push_back({.microseconds = plan.estimate});
    executables.push_back(generate(stand_alone(region, plan), device.target()));
  }
  if (device.simulated()) return estimates;
  return Worker::shared(device.name())
      .race(compile_all(executables, device.compile_options()), {rules_for(region).value_or(std::vector<InputRule>())});
}

void measure(const std::string& table_path, double seconds, std::span<const std::string> paths) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  const auto device = open_device();
  const std::string card = device->simulated() ? skills::kCostModel : device->target().name;
  const Table table = read_table(table_path);
  if (!table.card.empty() && table.card != card) fail("the table is of another card, {}", table.card);
  for (const std::string& path : paths) {
    Planning planning = plan_file(path, device->target());
    for (Planning::Task& task : planning.tasks) {
      if (table.times.contains(key_of(path, task, task.plans[0]))) continue;
      if (std::chrono::steady_clock::now() > end) return fmt::print("out of time before {}\n", path);
      std::erase_if(task.plans, [](const Plan& plan) { return plan.estimate > kSlowestMicroseconds; });
      task.plans.resize(std::min(task.plans.size(), kMostPlans));
      const std::vector<Measurement> times = time_plans(planning.region(task), task.plans, *device);
      std::ofstream file(table_path, std::ios::app);
      for (size_t n = 0; n < times.size(); ++n) {
        file << fmt::format("{}\t{:.2f}\t{}\n", card, times[n].microseconds.value_or(0),
                            key_of(path, task, task.plans[n]));
      }
      fmt::print("{}: {} plans\n", path, times.size());
    }
  }
}

void derive(const Table& table, std::span<const std::string> paths) {
  for (const std::string& path : paths) {
    const Planning planning = timed_plans(path, table);
    for (const Planning::Task& task : planning.tasks) {
      std::vector<skills::Facts> traits;
      std::vector<double> times;
      for (const Plan& plan : task.plans) {
        traits.push_back(skills::traits_of(planning.region(task), plan, {}));
        times.push_back(table.times.at(key_of(path, task, plan)));
      }
      for (skills::Trial& trial : skills::lineage_of(traits, times)) {
        trial.problem = name_of(path);
        trial.card = table.card;
        trial.gain = std::round(1000 * trial.gain) / 1000;
        fmt::print("{}\n", to_json_text(trial));
      }
    }
  }
}

/// A program takes the sum of its regions' measured times.
class TableEvaluator final : public explore::Evaluator {
 public:
  TableEvaluator(const Table& table, const std::string& path)
      : table_(table),
        path_(path),
        planning_(timed_plans(path, table)),
        plans_(std::make_shared<explore::PlanSpace>(planning_, Target{})) {}

  std::string card() const override { return table_.card; }
  const std::shared_ptr<const explore::PlanSpace>& plans() const { return plans_; }

  explore::Result evaluate(const explore::Tree& tree, int node, bool /*final*/) override {
    const double time = time_of(plans_->choice_of(*tree.nodes[node].proposal));
    const double speedup = time_of(plans_->choice_of(*tree.nodes[0].proposal)) / time;
    return {.card = card(), .outcome = "unverified", .microseconds = time, .speedup = speedup, .faster = speedup > 1};
  }

  double time_of(const explore::PlanSpace::Choice& choice) const {
    double total = 0;
    for (const int t : planning_.task_of_part)
      total += table_.times.at(key_of(path_, planning_.tasks[t], planning_.tasks[t].plans[choice[t]]));
    return total;
  }

  /// The fastest of each region's first `count` plans.
  explore::PlanSpace::Choice best_among(size_t count) const {
    explore::PlanSpace::Choice choice;
    for (const Planning::Task& task : planning_.tasks) {
      const std::span first = std::span(task.plans).first(std::min(count, task.plans.size()));
      const auto time = [&](const Plan& plan) { return table_.times.at(key_of(path_, task, plan)); };
      choice.push_back(std::ranges::min_element(first, {}, time) - first.begin());
    }
    return choice;
  }

 private:
  const Table& table_;
  std::string path_;
  Planning planning_;
  std::shared_ptr<const explore::PlanSpace> plans_;
};

/// Each search starts from the cost model's first pick. Figures are speedups over it, as geometric means over seeds.
void compare(const Table& table, int evaluations, std::span<const std::string> paths) {
  const std::shared_ptr<const skills::Library> library = skills::Library::open();
  std::vector<explore::Settings> contenders;
  fmt::print("{:20}", table.card.substr(0, 19));
  for (const char* policy : {"tree", "greedy", "random"}) {
    for (const bool skills : {true, false}) {
      contenders.push_back({.policy = policy, .skills = skills});
      fmt::print("{:>14}", policy + std::string(skills ? "+skills" : ""));
    }
  }
  fmt::print("{:>14}{:>14}\n", "first 24", "best plan");
  std::vector<double> totals(contenders.size() + 2);
  const auto print_row = [](const std::string& name, const std::vector<double>& logarithms) {
    fmt::print("{:20}", name);
    for (const double logarithm : logarithms) fmt::print("{:14.3f}", std::exp(logarithm));
    fmt::print("\n");
  };
  for (const std::string& path : paths) {
    TableEvaluator evaluator(table, path);
    std::vector<double> row;
    for (explore::Settings settings : contenders) {
      row.push_back(0);
      for (settings.seed = 0; settings.seed < kSeeds; ++settings.seed) {
        explore::Run run("", {.name = name_of(path), .key = name_of(path)}, settings);
        run.set_root({}, 0, evaluator.plans()->first_picks());
        explore::Explorer explorer(run, library, evaluator.plans());
        explore::Loop(explorer, evaluator).search({.evaluations = evaluations}, nullptr);
        row.back() += run.tree().reward(run.tree().best()) / kSeeds;
      }
    }
    for (const size_t count : {size_t{24}, kMostPlans})
      row.push_back(
          std::log(evaluator.time_of(evaluator.best_among(1)) / evaluator.time_of(evaluator.best_among(count))));
    for (size_t n = 0; n < row.size(); ++n) totals[n] += row[n] / static_cast<double>(paths.size());
    print_row(name_of(path), row);
  }
  print_row("geometric mean", totals);
}

}  // namespace
}  // namespace warpsmith

int main(int count, char** words) try {
  using namespace warpsmith;
  const std::vector<std::string> given(words, words + count);
  const std::string mode = count > 3 ? given[1] : "";
  if (mode == "measure") {
    measure(given[2], std::stod(given[3]), std::span(given).subspan(4));
  } else if (mode == "derive") {
    derive(read_table(given[2]), std::span(given).subspan(3));
  } else if (mode == "compare") {
    compare(read_table(given[2]), std::stoi(given[3]), std::span(given).subspan(4));
  } else {
    fail("see the top of benchmarks/search.cpp for its usage");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
