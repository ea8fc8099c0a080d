#pragma once

#include "verify/judge/dataflow.h"

namespace warpsmith {

/// How to draw the inputs of a traced problem at any shapes, so that they keep what its example shows.
class InputRules {
 public:
  /// `own` is the trace at the example's shapes.
  InputRules(std::vector<ExampleInput> examples, const Trace& own);

  /// One for each input of `trace`. Nothing if its shapes leave no room for that, as for a permutation longer than
  /// what it permutes.
  std::optional<std::vector<InputRule>> at(const Trace& trace) const;

 private:
  /// What the example of an integer input shows. Its range leaves out the sentinels that lie beyond the rest.
  struct Integers {
    double low = 0;
    double high = 0;
    std::vector<InputRule::Sentinel> beyond;
    std::vector<InputRule::Sentinel> frequent;
    enum class Order : uint8_t { Any, Sorted, Offsets, Distinct, DistinctInRows } order = Order::Any;
    bool permutation = false;
  };

  Integers survey(size_t input) const;
  void find_order(size_t input, const std::vector<double>& values, Integers& integers) const;
  bool is_length(size_t input) const;
  double highest(size_t input, const Trace& trace, const Uses& uses) const;
  std::optional<InputRule> integer_rule(size_t input, const Trace& trace, const Uses& uses) const;
  InputRule state_rule(size_t input, bool updated) const;

  std::vector<ExampleInput> examples_;
  std::vector<Uses> uses_;
  std::vector<double> constants_;
  std::vector<std::vector<double>> landmarks_;  // the constants that each weight meets itself
  std::vector<Integers> integers_;
};

}  // namespace warpsmith
