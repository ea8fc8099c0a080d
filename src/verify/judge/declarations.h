#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "verify/judge/problem.h"

namespace warpsmith {

/// What a problem says of itself, as in docs/judge/problems.md. Tensors go by their names.
struct Declarations {
  struct Check {
    std::string name;
    double limit = 0;
    std::function<double(const Arena&)> error;
  };
  /// Outputs whose rows may come in any order, which is the same for all of them.
  struct Unordered {
    std::vector<std::string> rows;
    std::string count;  // the output that says how many rows there are; empty if all count
  };

  std::vector<std::string> drawn;
  /// Writes valid values to the inputs `drawn`.
  std::function<void(const Arena&, uint64_t seed)> draw;
  std::vector<Check> checks;
  std::vector<Unordered> unordered;
  /// Relative ones. The empty name stands for every float output.
  std::map<std::string, double> tolerances;

  /// 0 if none is stated.
  double tolerance_of(const std::string& output) const;
  /// For a verdict's domain.
  std::string text() const;
};

/// Has an instance judged as `declared` says, if that is not null. An InputError if it does not fit the tensors.
void declare(Instance& instance, const std::shared_ptr<const Declarations>& declared);

/// A problem that draws its own inputs is posed only at the example's shapes.
Problem with_declarations(Problem problem, const std::shared_ptr<const Declarations>& declared);

/// The place of an output. An InputError if there is none of that name.
int output_named(const Signature& signature, const std::string& name);

}  // namespace warpsmith
