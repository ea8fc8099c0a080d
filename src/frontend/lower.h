#pragma once

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "warpsmith/error.h"

namespace warpsmith::aten {

/// The operator, or this use of it, has no lowering. The message says why, without naming the operator.
class __attribute__((visibility("default"))) Unsupported : public InputError {
 public:
  using InputError::InputError;
};

/// One argument of an ATen operator.
struct Argument {
  /// A tensor. Only as_strided and its kin read the layout that eager PyTorch gives it.
  struct Value {
    NodeId node = -1;
    Shape strides;
    Index offset;
  };
  /// A float that depends on sizes, as a 0-d float64 node. An integer that does is an Index.
  struct Real {
    NodeId node = -1;
  };
  /// Something that a graph can't hold. It is an error only if the lowering reads it.
  struct Opaque {
    std::string description;
  };
  using List = std::vector<Argument>;

  std::variant<std::monostate, bool, int64_t, double, std::string, DType, Index, Real, Value, Opaque, List> value;
};

struct ResultType {
  DType dtype = DType::F32;
  Shape shape;
};

/// PyTorch's two switches that let the operands of float32 matmuls and convolutions be rounded to TF32.
struct Tf32 {
  bool matmul = false;
  bool convolution = false;
};

/// What differs between releases of PyTorch.
struct Release {
  /// A number that is too large for e4m3 becomes the largest one, and not NaN.
  bool e4m3_saturates = false;
  /// In `clamp`, a lone bound that is the number NaN does nothing, unlike in clamp_min or beside another bound.
  bool clamp_ignores_nan = true;
};

/// A call of a functional ATen operator, as PyTorch traced it.
struct Operation {
  /// Without the overload, such as "aten.add": overloads differ in the names of their arguments.
  std::string name;
  /// Every argument of the schema, by name, with defaults filled in.
  std::vector<std::pair<std::string, Argument>> arguments;
  /// What eager PyTorch returns; nullopt for a result that is absent or not a tensor.
  std::vector<std::optional<ResultType>> results;
  /// Whether the call comes from a decomposition, so that its casts need not round.
  bool decomposed = false;
  Tf32 tf32;
  Release release;
};

/// Adds the operation's primitives to `graph` and gives a node for each result, or -1 for one that holds nothing of
/// use, such as the random state of attention without dropout. Throws Unsupported.
std::vector<NodeId> lower(Graph& graph, const Operation& operation);

/// The names that have a lowering, sorted.
std::vector<std::string> lowered_operators();

}  // namespace warpsmith::aten
