#include "apps/sparse/fit.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "apps/sparse/fitter.h"
#include "ir/support/error.h"
#include "ir/support/system.h"
#include "ir/text.h"
#include "runtime/device/cache.h"
#include "tune/default_reference.h"
#include "tune/driver.h"

namespace warpsmith::sparse {
namespace {

using BufferKind = schedule::Buffer::Kind;

class SparseJob : public warpsmith::Job {
 public:
  SparseJob(const Operator& op, Fitted& fitted, const FitOptions& fitting, const std::shared_ptr<Device>& device,
            const TuneOptions& options)
      : Job(device, options), op_(op), graph_(op.graph), fitting_(fitting), fitted_(fitted) {}

 private:
  Planning plan() override { return plan_graph(graph_, device_->target()); }

  bool races_in_worker() const override { return false; }

  /// A region whose rows are known is a task of its own, and its layouts race on the matrix itself.
  RaceRecord race(Planning& planning) override {
    for (int part = 0; part < std::ssize(planning.fusion.parts); ++part) {
      const std::string prefix = fmt::format("plan{}_", part);
      fitters_.push_back(RegionFitter::of(op_, planning.fusion.parts[part], device_->target(), prefix));
      if (fitters_.back()) planning.tasks[planning.task_of_part[part]].plans.resize(1);
    }
    RaceRecord record = Job::race(planning);
    for (int part = 0; part < std::ssize(fitters_); ++part) {
      if (!fitters_[part]) continue;
      options_.report("fitting the " + summary(planning.fusion.parts[part].region));
      const FittedRegion& region = fitted_.ragged.emplace_back(
          fitters_[part]->choose(*device_, fitting_, [&](int input) { return structure_input(input); }));
      planning.task_of_part[part] = static_cast<int>(planning.tasks.size());
      planning.tasks.push_back({.part = part, .count = 1, .plans = {fitters_[part]->chosen.plan}});
      record.tasks.push_back({static_cast<int>(region.trials.size()), region.microseconds});
      for (const FittedRegion::Trial& trial : region.trials) {
        if (trial.microseconds)
          record.candidates.push_back(
              {trial.choice.text(), "schedule", trial.schedule, {}, trial.microseconds, trial.estimate});
      }
    }
    return record;
  }

  Tuned build(const Planning& planning) override {
    Tuned tuned = load_schedule(with_tables(planning.schedule()), *device_);
    fitted_.planning_seconds = elapsed_.seconds();
    return tuned;
  }

  /// Makes inputs of the tables that are read, drops the inputs that are not, and notes where each input comes from.
  Schedule with_tables(Schedule schedule) {
    std::map<std::string, Fitted::Source> tables;
    for (const auto& fitter : fitters_) {
      for (const Table& table : fitter ? fitter->chosen.tables : std::vector<Table>())
        tables[table.spec.name] = {table.picks_values ? fitter->matrix.values : -1, table};
    }
    std::set<std::string> used;
    for (const schedule::Launch& launch : schedule.launches)
      used.insert(launch.arguments.begin(), launch.arguments.end());
    std::vector<schedule::Buffer> kept;
    for (int n = 0; n < std::ssize(schedule.buffers); ++n) {
      schedule::Buffer& buffer = schedule.buffers[n];
      if (buffer.kind != BufferKind::Output && !used.contains(buffer.name)) continue;
      if (buffer.kind == BufferKind::Input) fitted_.sources.push_back({n});
      if (buffer.kind == BufferKind::Scratch && tables.contains(buffer.name)) {
        buffer.kind = BufferKind::Input;
        fitted_.sources.push_back(tables.at(buffer.name));
      }
      kept.push_back(std::move(buffer));
    }
    schedule.buffers = std::move(kept);
    return schedule;
  }

  /// Null for a graph input that is no part of a structure.
  const void* structure_input(int input) {
    if (fixed_.contains(input)) return fixed_.at(input).get();
    for (const Operator::Matrix& matrix : op_.matrices) {
      const auto index = static_cast<size_t>(std::ranges::find(matrix.indices, input) - matrix.indices.begin());
      if (input != matrix.offsets && index == matrix.indices.size()) continue;
      const std::vector<int32_t>& numbers =
          input == matrix.offsets ? matrix.structure->offsets() : matrix.structure->indices()[index].values;
      return (fixed_[input] = uploaded(*device_, numbers.data(), 4 * std::ssize(numbers))).get();
    }
    return nullptr;
  }

  /// A graph input that the judge does not draw: a structure, or random values that are the same in every trial.
  const void* fixed_input(int input) {
    if (const void* known = structure_input(input)) return known;
    const TensorSpec spec = graph_.spec(graph_.inputs()[input]);
    void* data = (fixed_[input] = device_->allocate(spec.bytes())).get();
    random_fill(*device_, data, spec, {}, Pattern::Signed, fresh_seed());
    return data;
  }

  Memory on_device(const Fitted::Source& source) {
    const Table& table = source.table.value();
    if (!table.picks_values) return uploaded(*device_, table.data.get(), table.spec.bytes());
    const TensorSpec spec = graph_.spec(graph_.inputs()[source.input]);
    const Table values("values", spec.dtype, spec.span());
    const Table picked("picked", spec.dtype, table.spec.numel());
    device_->download(values.data.get(), fixed_input(source.input), spec.bytes());
    const int64_t size = size_of(spec.dtype);
    for_runs(table.spec.numel(), 1 << 18, [&](int64_t first, int64_t end) {
      for (int64_t n = first; n < end; ++n) {
        const char* from = static_cast<char*>(values.data.get()) + static_cast<int32_t*>(table.data.get())[n] * size;
        std::memcpy(static_cast<char*>(picked.data.get()) + n * size, from, size);
      }
    });
    return uploaded(*device_, picked.data.get(), picked.spec.bytes());
  }

  Verdict verify(const Tuned& tuned, const Planning& /*planning*/) override {
    const std::vector<Fitted::Source>& sources = fitted_.sources;
    std::vector<Memory> tables;
    for (const Fitted::Source& source : sources) tables.push_back(source.table ? on_device(source) : nullptr);
    VerifyOptions how{{}, precision_of(graph_), options_.level};
    for (const Operator::Matrix& matrix : op_.matrices)
      how.precision.reduction_length += matrix.structure->profile().longest;
    std::vector<InputRule> rules = rules_of(graph_);
    // At full size, the exponential of a dot product would give a few elements that dwarf all others.
    for (InputRule& rule : rules) rule.scale = 0.5;
    std::map<int, size_t> drawn;  // graph inputs, with their places among the program's
    for (size_t n = 0; n < sources.size(); ++n) {
      const void* data = sources[n].table ? tables[n].get() : structure_input(sources[n].input);
      how.rules.push_back(data != nullptr ? InputRule{.data = data} : rules[sources[n].input]);
      if (data == nullptr) drawn[sources[n].input] = n;
    }
    const Reference of_graph = default_reference(graph_, device_);
    const Reference reference = [&](InputPointers given, const ReferenceRequest& request, const ExpectedSink& sink) {
      std::vector<const void*> inputs;
      for (int n = 0; n < std::ssize(graph_.inputs()); ++n)
        inputs.push_back(drawn.contains(n) ? given[drawn.at(n)] : fixed_input(n));
      of_graph(inputs, request, sink);
    };
    return warpsmith::verify(device_, *tuned.program, reference, how);
  }

  std::optional<Store::Run> stored_as() const override {
    std::string problem = to_text(graph_);
    for (const Operator::Matrix& matrix : op_.matrices)
      problem += std::to_string(matrix.structure->profile().digest) + "\n";
    return Store::Run{"sparse", options_.problem, digest(problem), device_->target().name};
  }

  const Operator& op_;
  const Graph& graph_;
  const FitOptions& fitting_;
  const Elapsed elapsed_;
  std::vector<std::unique_ptr<RegionFitter>> fitters_;  // for each part; null where its rows are not known
  std::map<int, Memory> fixed_;
  Fitted& fitted_;
};

}  // namespace

Fitted fit(const Operator& op, const std::shared_ptr<Device>& device, const FitOptions& options) {
  if (options.plans < 1 || options.explored < 0) fail("at least one plan must be tried");
  const TuneOptions tuning{.problem = options.problem,
                           .deterministic = options.deterministic,
                           .level = options.level,
                           .progress = options.progress};
  Fitted fitted;
  fitted.tuned = SparseJob(op, fitted, options, device, tuning).run();
  return fitted;
}

}  // namespace warpsmith::sparse
