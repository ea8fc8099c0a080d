// The tuner, for a graph whose ragged rows are known. Its other regions are planned and raced as any graph's are.
#pragma once

#include "apps/sparse/operators.h"
#include "apps/sparse/prior.h"
#include "apps/sparse/tables.h"
#include "runtime/device/device.h"
#include "tune/tune.h"

namespace warpsmith::sparse {

struct FitOptions {
  std::string problem = "sparse";
  /// The most plans that are timed for one ragged region, from the prior's first.
  int plans = 16;
  /// More, drawn at random, to record measurements for the prior. The simulator runs them too.
  int explored = 0;
  /// Whether every process must give the same bits. No timing then chooses a plan.
  bool deterministic = false;
  Level level = Level::Quick;
  std::function<void(const std::string&)> progress;
  /// May remove choices before the prior ranks them, but must leave one.
  std::function<void(std::vector<Choice>&)> narrow;
};

struct FittedRegion {
  struct Trial {
    Parameters choice;
    std::string schedule;
    Demands demands;
    double estimate = 0;
    std::optional<double> microseconds;
  };

  std::vector<Trial> trials;
  std::optional<double> microseconds;  // of the winner
};

struct Fitted {
  /// What the program takes for one of its inputs: a graph input, a table, or a graph input picked by a table.
  struct Source {
    int input = -1;
    std::optional<Table> table;
  };

  /// The program's outputs are the graph's, but its inputs are `sources`.
  Tuned tuned;
  std::vector<Source> sources;
  std::vector<FittedRegion> ragged;
  double planning_seconds = 0;  // all but the verdict
};

/// The reference is the operator's graph in float64, on the rows as they lie, so it shares no table with the program.
Fitted fit(const Operator& op, const std::shared_ptr<Device>& device, const FitOptions& options = {});

/// A program with outputs and a workspace of its own.
StreamWork bound_program(Device& device, std::shared_ptr<const Program> program, std::vector<const void*> inputs,
                         std::vector<Memory> outputs = {});

}  // namespace warpsmith::sparse
