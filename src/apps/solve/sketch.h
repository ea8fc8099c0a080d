#pragma once

#include <cmath>
#include <map>
#include <string>

#include "apps/solve/small_matrix.h"

namespace warpsmith::solve {

/// The numbers that steer a solve. They lie in one tensor of float64, "state", in this order.
// clang-format off
enum class State : uint8_t {
  Iteration, Stop, Cost, InitialCost, Damping, Growth, HasFailed, LinearSteps,  // what a launch leaves for the next
  Until, Tolerance, Forcing, MostLinearSteps, MostRelief,            // settings
  Count
};
// clang-format on

/// Writes the graph of one stage of a solver. Stages meet through the names of their tensors; a port "name:3" starts at
/// the element 3 of "name".
class Sketch {
 public:
  Sketch(DType float_type, int least_alignment) : dtype(float_type), alignment_(least_alignment) {}

  /// An input, which is made once however often it is asked for.
  Value read(const std::string& name, DType type, const Shape& shape);
  Value read(const std::string& name, const Shape& shape) { return read(name, dtype, shape); }
  Value table(const std::string& name, const Index& length) { return read(name, DType::I32, {length}); }
  Value scalar(const std::string& name) { return read(name, DType::F64, {}); }
  Value state(State which) { return scalar(name_of_state(which)); }
  /// The components of the rows of an input, either of all or of those that `places` names.
  SmallMatrix rows(const std::string& name, const Index& count, int width, const Value& places = {});

  void write(const std::string& name, const Value& value, const Shape& shape = {});
  void write_rows(const std::string& name, const SmallMatrix& components, const Index& count);
  void update(const Value& input, const Value& next) { updates_.emplace_back(input, next); }

  /// Without the inputs that nothing reads.
  Graph finish();

  Value number(double value, DType type = DType::F64) { return {graph, graph.constant(type, value)}; }

  Graph graph;
  const DType dtype;

 private:
  static std::string name_of_state(State which) { return "state:" + std::to_string(static_cast<int>(which)); }

  int alignment_;
  std::map<std::string, NodeId> inputs_;
  std::vector<std::pair<Value, Value>> updates_;
};

/// The elements of a vector at `places`.
Value gathered(const Value& source, const Value& places);
/// Each column of a matrix, at `places` if there are any.
SmallMatrix components_of(const Value& matrix, const Value& places = {});
inline Value is_finite(const Value& x) { return map(Op::Abs, x) < INFINITY; }
/// The sum of all elements in float64.
Value total(const Value& terms);

/// Rows of different lengths over some entries.
struct RaggedRows {
  Value offsets;
  Index entries;

  Value sum(const Value& of_entries) const;
  SmallMatrix sum(const SmallMatrix& of_entries) const;
  SmallMatrix repeat(const SmallMatrix& of_rows) const;
};

}  // namespace warpsmith::solve
