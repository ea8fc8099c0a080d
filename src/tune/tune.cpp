#include "tune/tune.h"

#include <future>
#include <nlohmann/json.hpp>

#include "compiler/codegen/generate.h"
#include "compiler/fuse/fixed_point.h"
#include "compiler/schedule/text.h"
#include "ir/support/error.h"
#include "ir/text.h"
#include "runtime/device/cache.h"
#include "runtime/device/worker.h"
#include "tune/default_reference.h"
#include "tune/race.h"
#include "tune/shrink.h"
#include "verify/judge/version.h"

namespace warpsmith {
namespace {

using nlohmann::json;

constexpr int kEntryVersion = 1;

/// A verdict holds for the code that was judged, which a later generator may not make of the same schedule.
std::string code_digest(const Executable& executable) {
  std::string code;
  for (const Executable::Source& source : executable.sources) code += digest(source.text);
  return digest(code);
}

Tuned build(const Schedule& schedule, Device& device) {
  return {to_text(schedule), device.load(compile(generate(schedule, device.target()), device.compile_options()))};
}

class Tuner {
 public:
  Tuner(const Graph& graph, const std::shared_ptr<Device>& device, const TuneOptions& options)
      : graph_(graph), device_(device), options_(options), graph_text_(to_text(graph)) {}

  Tuned run() {
    if (std::optional<Tuned> cached = recall()) return std::move(*cached);
    std::future<void> judge_ready;
    if (!device_->simulated()) {
      if (!options_.deterministic) start_worker();
      judge_ready = std::async(std::launch::async, [&] { prepare_to_verify(*device_); });
    }
    report("planning");
    Planning planning = plan_graph(computed(), device_->target());
    RaceRecord record = race_plans(planning, *device_, options_);
    if (judge_ready.valid()) judge_ready.get();

    Tuned tuned = build(planning.schedule(), *device_);
    for (const int task : planning.task_of_part) tuned.regions.push_back(record.tasks[task]);
    report("verifying");
    const bool shrinks = device_->simulated() && !options_.will_run && element_steps(graph_) > kMostSimulatedSteps;
    tuned.verdict = shrinks ? verify_shrunk(planning, device_, options_.level) : judge(*tuned.program);
    if (!shrinks && tuned.verdict.outcome() == Verdict::Outcome::Rejected) try_plain_plans(tuned, record);
    tuned.verdict.problem = options_.problem;
    tuned.verdict.candidate = "compiler";
    add_candidate(record, "whole program", tuned);
    keep(tuned, record);
    return tuned;
  }

 private:
  /// What the kernels compute. They are judged against the graph as it was given.
  Graph computed() const { return options_.deterministic ? with_fixed_point_scatters(graph_) : graph_; }

  void start_worker() const {
    try {
      Worker::shared(device_->name());
    } catch (const Undecided&) {  // the first race says why
    }
  }

  Verdict judge(const Program& program) {
    if (!reference_) reference_ = options_.reference ? options_.reference : default_reference(graph_, device_);
    const std::vector<InputRule> rules = options_.rules.empty() ? rules_of(graph_) : options_.rules;
    return verify(device_, program, reference_, {rules, precision_of(graph_), options_.level});
  }

  /// A wrong strategy should cost speed, and not the result.
  void try_plain_plans(Tuned& tuned, RaceRecord& record) {
    report("the tuned kernels were rejected; trying the plain ones");
    Tuned plain = build(plain_schedule(computed(), device_->target()), *device_);
    if (plain.schedule == tuned.schedule) return;
    plain.verdict = judge(*plain.program);
    if (!plain.verdict.accepted()) return;
    add_candidate(record, "tuned program", tuned);
    plain.verdict.warnings.push_back("these are the slow, plain kernels, as the tuned ones were rejected: " +
                                     tuned.verdict.reason());
    for (const TunedRegion& region : tuned.regions)
      plain.regions.push_back({region.summary, "plain", region.plans_tried});
    tuned = std::move(plain);
  }

  static void add_candidate(RaceRecord& record, const std::string& name, const Tuned& tuned) {
    record.candidates.push_back({.name = name,
                                 .form = "schedule",
                                 .text = tuned.schedule,
                                 .outcome = std::string(name_of(tuned.verdict.outcome())),
                                 .verdict = to_json_text(tuned.verdict)});
  }

  std::string key() const {
    return fmt::format("{} {} {} {} {} level {} {} {} {} {}{}\n{}", kEntryVersion, embedded::judge_version(),
                       device_->simulated(), device_->target().name, compiler_version(),
                       static_cast<int>(options_.level), static_cast<bool>(options_.reference), options_.will_run,
                       options_.plans_per_region, options_.budget_seconds,
                       options_.deterministic ? " deterministic" : "", graph_text_);
  }

  void keep(const Tuned& tuned, const RaceRecord& record) const {
    try {
      Store(store_path(cache_directory()))
          .add({.command = "optimize",
                .problem = options_.problem,
                .problem_key = digest(graph_text_),
                .device = device_->target().name,
                .source = graph_text_},
               record.candidates);
    } catch (const Undecided& error) {
      report(fmt::format("this run is not recorded: {}", error.what()));
    }
    if (!tuned.verdict.accepted()) return;
    json entry = {{"schedule", tuned.schedule},
                  {"code", code_digest(tuned.program->executable())},
                  {"verdict", to_json_text(tuned.verdict)},
                  {"regions", json::array()}};
    for (const TunedRegion& region : tuned.regions) {
      entry["regions"].push_back(
          {region.summary, region.plan, region.plans_tried, region.estimate, region.microseconds.value_or(0)});
    }
    cache_.put("programs", key(), entry.dump(-1, ' ', false, json::error_handler_t::replace));
  }

  /// An entry that does not read back, or that another version made, is a miss.
  std::optional<Tuned> recall() const {
    const std::optional<std::string> text = cache_.get("programs", key());
    if (!text) return std::nullopt;
    try {
      const json entry = json::parse(*text);
      Tuned tuned{entry.at("schedule"), nullptr, parse_verdict(entry.at("verdict").get<std::string>()), {}, true};
      Executable executable = generate(parse_schedule(tuned.schedule), device_->target());
      if (code_digest(executable) != entry.at("code")) return std::nullopt;
      for (const json& region : entry.at("regions")) {
        tuned.regions.push_back({region.at(0), region.at(1), region.at(2), region.at(3)});
        if (region.at(4) != 0) tuned.regions.back().microseconds = region.at(4);
      }
      tuned.verdict.problem = options_.problem;
      tuned.program = device_->load(compile(std::move(executable), device_->compile_options()));
      return tuned;
    } catch (const json::exception&) {
      return std::nullopt;
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  void report(const std::string& line) const {
    if (options_.progress) options_.progress(line);
  }

  const Graph& graph_;
  const std::shared_ptr<Device>& device_;
  const TuneOptions& options_;
  const std::string graph_text_;
  const Cache cache_;
  Reference reference_;
};

}  // namespace

Tuned tune(const Graph& graph, const std::shared_ptr<Device>& device, const TuneOptions& options) {
  return Tuner(graph, device, options).run();
}

Tuned first_pick(const Graph& graph, const std::shared_ptr<Device>& device) {
  return build(plan_graph(graph, device->target()).schedule(), *device);
}

}  // namespace warpsmith
