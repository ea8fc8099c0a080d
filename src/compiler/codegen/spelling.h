#pragma once

#include <string>
#include <vector>

#include "ir/index.h"
#include "ir/operators.h"

namespace warpsmith::codegen {

/// The words of a language. What C's descendants share is not here: declarations, arrays, operators, `if` and `for`.
class Spelling {
 public:
  virtual ~Spelling() = default;

  /// A schedule's name as one that can't clash with the language or with the generator's own, which start with "ws_".
  /// Different names stay different.
  virtual std::string name(const std::string& name) const = 0;
  /// The type of an element in memory.
  virtual std::string_view type(DType type) const = 0;
  virtual std::string literal(DType type, Scalar value) const = 0;
  /// An operator applied to values, of which the last has the type `from`. A `pinned` one is never part of an FMA.
  virtual std::string application(Op op, const std::vector<std::string>& operands, DType from, DType to,
                                  bool approximate, bool pinned) const = 0;
  /// A function or type of the back end's device helpers, for these types and constants.
  virtual std::string helper(std::string_view name, const std::vector<std::string>& constants = {}) const = 0;
  /// A call of a helper type's function, up to its first argument.
  virtual std::string method(const std::string& object, std::string_view name,
                             const std::vector<std::string>& constants = {}) const = 0;
  /// A struct with these fields, of the type that its place asks for.
  virtual std::string fields(const std::vector<std::string>& values) const = 0;
  /// An array's element as a helper's argument, from which it may reach the later ones.
  virtual std::string address(const std::string& element) const = 0;
  /// The line before a loop that is to be unrolled so many times, or wholly.
  virtual std::string unroll(std::optional<int> times = {}) const = 0;

  std::string_view value_type(DType stored) const { return type(compute_type(stored)); }
  /// Of 32 bits where every value in the range fits, and of 64 elsewhere.
  std::string_view index_type(Range range) const;
  /// An index expression, computed in 32 bits wherever its ranges prove that safe.
  std::string expression(const Index& index, const std::function<std::string(const std::string&)>& variable) const;
};

}  // namespace warpsmith::codegen
