#pragma once

#include "compiler/codegen/sizing.h"
#include "tune/race.h"

namespace warpsmith {

/// What the driver tunes: a graph, a member of a family or a sparse operator.
class Job {
 public:
  /// It refers to both arguments.
  Job(const std::shared_ptr<Device>& device, const TuneOptions& options) : device_(device), options_(options) {}
  virtual ~Job() = default;

  /// The driver. Use the program only if its verdict accepts it.
  Tuned run();

 protected:
  virtual Planning plan() = 0;
  virtual RaceRecord race(Planning& planning) { return race_plans(planning, *device_, options_); }
  /// Whether to start the worker ahead of its first race. It holds a context on the GPU until this process ends.
  virtual bool races_in_worker() const { return !options_.deterministic; }
  virtual Tuned build(const Planning& planning);
  virtual Verdict verify(const Tuned& tuned, const Planning& planning) = 0;
  /// After a rejection, puts safer plans in place and says what they are. Nothing if there are none.
  virtual std::optional<std::string> retreat(Planning& /*planning*/) { return std::nullopt; }

  /// The text by which an accepted program is cached, if it is.
  virtual std::optional<std::string> cache_key() const { return std::nullopt; }
  /// What the store calls this run, if it is recorded.
  virtual std::optional<Store::Run> stored_as() const { return std::nullopt; }

  const std::shared_ptr<Device>& device_;
  const TuneOptions& options_;

 private:
  Tuned build_and_verify(const Planning& planning, const RaceRecord& race);

  std::shared_future<void> judge_ready_;
};

/// Generates, compiles and loads a schedule. Nothing is verified.
Tuned load_schedule(const Schedule& schedule, Device& device, Sizing* sizing = nullptr);
/// The same, with the launches in the order that suits the options' expiring inputs.
Tuned load_in_order(Schedule schedule, Device& device, const TuneOptions& options);

}  // namespace warpsmith
