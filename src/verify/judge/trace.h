#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "verify/judge/problem.h"

/// What is seen of PyTorch code by watching it run.
namespace warpsmith {

struct ExampleInput {
  /// A constant is a tensor of the model's that no checkpoint holds.
  enum class Role : uint8_t { Argument, Parameter, Buffer, Constant };

  TensorSpec spec;
  Role role = Role::Argument;
  // Of the example's values.
  double low = 0;
  double high = 1;
  double root_mean_square = 1;
  const void* data = nullptr;  // of a buffer or a constant
  std::vector<double> values;  // the first ones, for all but float arguments and parameters
};

/// One ATen operator that ran.
struct OperatorCall {
  std::string name;                // like "addmm", for "addmm_" too
  std::vector<TensorSpec> inputs;  // with the schema's names; in a list, like "indices.1"
  std::vector<TensorSpec> outputs;
  std::optional<int> axis;  // its `dim`, if that is one number
  bool is_view = false;
  /// A number for the storage of each input and each output. The trace's own inputs are 0, 1, ...
  std::vector<int> reads;
  std::vector<int> writes;
  std::vector<double> numbers;        // its scalar operands
  std::vector<std::string> switches;  // the names of its other arguments that are set
  double repeats = 1;                 // the calls that it stands for, as only the first steps of a loop are watched

  bool is(std::initializer_list<std::string_view> names) const { return std::ranges::count(names, name) > 0; }
  bool mentions(std::initializer_list<std::string_view> parts) const {
    return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string::npos; });
  }
  bool has(std::string_view option) const { return std::ranges::count(switches, option) > 0; }
};

/// One run of the code on tensors that have no data.
struct Trace {
  std::vector<TensorSpec> inputs;   // the example's at the traced shapes, and then a backward pass's gradients
  std::vector<TensorSpec> outputs;  // the results, and then the new value of each input in `updated`
  std::vector<OperatorCall> calls;
  std::vector<int> updated;
  bool returns_inputs = false;
  std::function<Reference(const std::vector<TensorSpec>& inputs)> reference;
  TieBreaker break_ties;
};

struct Tf32Switches {
  bool matmul = false;
  bool convolution = false;
};

/// Gives nothing for shapes that the code refuses.
using Tracer = std::function<std::optional<Trace>(const std::vector<Extents>& shapes, bool backward)>;

Problem traced_problem(std::string name, std::vector<ExampleInput> inputs, Tf32Switches tf32, Tracer trace);

}  // namespace warpsmith
