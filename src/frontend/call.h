#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "frontend/lower.h"
#include "frontend/tensor.h"

namespace warpsmith::aten {

/// An operation as its lowering reads it. Arguments go by their names in ATen's schema; one of the wrong kind is
/// Unsupported.
class Call {
 public:
  Call(Graph& graph, const Operation& operation) : graph_(graph), operation_(operation) {}

  Graph& graph() const { return graph_; }
  const Operation& operation() const { return operation_; }
  bool decomposed() const { return operation_.decomposed; }
  Tf32 tf32() const { return operation_.tf32; }
  size_t result_count() const { return operation_.results.size(); }
  bool wants(size_t result) const { return result < result_count() && operation_.results[result]; }
  DType dtype(size_t result = 0) const { return operation_.results.at(result).value().dtype; }
  const Shape& shape(size_t result = 0) const { return operation_.results.at(result).value().shape; }

  /// Whether the overload has this argument, and it is not None.
  bool has(std::string_view name) const;
  bool is_tensor(std::string_view name) const;

  Tensor operator[](std::string_view name) const;
  const Argument::Value& layout(std::string_view name) const;
  std::vector<std::optional<Tensor>> tensors(std::string_view name) const;
  /// A tensor or a number, converted to `dtype`. A number keeps f32 precision beside 16-bit floats.
  Tensor as(std::string_view name, DType dtype) const;
  /// Like `as`, with a number rounded to `dtype`, as it is when it is stored or compared.
  Tensor exactly(std::string_view name, DType dtype) const;
  /// In the type of the first result, and in the type that this one is computed in.
  Tensor promoted(std::string_view name) const { return as(name, dtype()); }
  Tensor wide(std::string_view name) const { return as(name, compute_type(dtype())); }
  /// `x`, held to the range of `dtype` if a conversion to that saturates.
  Tensor saturated(const Tensor& x, DType dtype) const;
  /// torch.result_type of two arguments.
  DType common_type(std::string_view a, std::string_view b) const;

  /// Whether the argument is a number that no size changes. The next five are Unsupported for one that does.
  bool is_fixed(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  double real_or(std::string_view name, double absent) const { return has(name) ? real(name) : absent; }
  const std::string& text(std::string_view name) const;
  /// A list, or one number as a list of one; None is the empty list.
  Extents integers(std::string_view name) const;
  /// Integers that may depend on sizes.
  Index index(std::string_view name) const;
  Shape indices(std::string_view name) const;
  /// A list with an item for each of `count` axes; one item stands for all.
  Extents per_axis(std::string_view name, size_t count) const;

  /// An axis of a tensor of `rank` axes, which may count from the end. A 0-d tensor has axis 0.
  int axis(std::string_view name, int rank) const;
  /// Ascending axes to reduce; None or an empty list means all.
  Axes axes(std::string_view name, int rank) const;

 private:
  const Argument& find(std::string_view name) const;

  Graph& graph_;
  const Operation& operation_;
};

int wrap_axis(int64_t axis, int rank);

}  // namespace warpsmith::aten
