#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "runtime/device/device.h"

namespace warpsmith {

class Graph;

/// A run of one output's elements, counted in row-major order whatever the output's strides are.
struct Expected {
  int output = 0;
  int64_t first = 0;
  int64_t count = 0;
  /// `count` values in device memory: f64 for a float output, i64 for any other.
  const void* exact = nullptr;
  /// The same elements as the reference computes them at the problem's own precision, in the output's dtype. Optional.
  const void* eager = nullptr;
};

using ExpectedSink = std::function<void(const Expected&)>;

/// Moves the result of each step of a reference that rounds, as rounding it in another way would.
struct StepPerturbation {
  uint64_t seed = 0;
  double share = 1;  // of each type's `step_uncertainty`; negative for the opposite moves
};

/// What a reference is asked for.
struct ReferenceRequest {
  bool with_eager = false;  // eager values are wasted without it
  /// A reference that does not know the type of each of its steps then gives no piece.
  std::optional<StepPerturbation> steps;
  /// The candidate's outputs. Where one holds what an operator such as top-k chose, the steps after that operator take
  /// that choice, and the output itself stays the reference's own. A reference with no such output may give no piece.
  InputPointers choices;
  double near_tie =
      0;  // how far a chosen element may be from the reference's, as a share of that or of its row's median
  /// The candidate's outputs too, but always given. Indices that repeat where they can't are made to differ.
  InputPointers answers;
};

/// Computes the right outputs from inputs in device memory, which it must not change, and hands every element to the
/// sink once, in as many pieces as it likes. A piece need only live until the sink returns, and may still be in flight
/// on any stream when the sink is called.
using Reference = std::function<void(InputPointers inputs, const ReferenceRequest& request, const ExpectedSink& sink)>;

/// The float64 evaluator, on the host. `graph` has no symbolic sizes. Inputs lie as `layouts` say, or else as its
/// ports do.
Reference graph_reference(std::shared_ptr<Device> device, Graph graph, std::vector<TensorSpec> layouts = {});

/// `exact` takes the problem's inputs and writes contiguous f64 and i64 outputs. `eager`, if given, writes contiguous
/// outputs of the problem's own dtypes.
Reference program_reference(std::shared_ptr<Device> device, std::shared_ptr<const Program> exact,
                            std::shared_ptr<const Program> eager = nullptr);

}  // namespace warpsmith
