#pragma once

#include <string>
#include <vector>

#include "ir/index.h"
#include "ir/operators.h"

namespace warpsmith::codegen {

/// The words of a language. What C's descendants share is not here: declarations, arrays, operators, `if` and `for`.
class Spelling {
 public:
  using Words = std::vector<std::string>;
  using Variables = std::function<std::string(const std::string&)>;

  virtual ~Spelling() = default;

  /// A schedule's name as one that can't clash with the language or with the generator's own, which start with "ws_".
  /// Different names stay different.
  virtual std::string name(const std::string& name) const = 0;
  /// The type of an element in memory.
  virtual std::string_view type(DType type) const = 0;
  virtual std::string literal(DType type, Scalar value) const = 0;
  /// An operator applied to values, of which the last has the type `from`. A `pinned` one is never part of an FMA.
  virtual std::string application(Op op, const Words& operands, DType from, DType to, bool approximate,
                                  bool pinned) const = 0;
  /// A function or type of the back end's device helpers, for these types and constants. C++ finds those that are
  /// `deduced` from a call's arguments.
  virtual std::string helper(std::string_view name, const Words& constants = {}, const Words& deduced = {}) const = 0;
  /// A call of a function of an object of a helper's type, up to its first argument.
  virtual std::string method(const std::string& type, const std::string& object, std::string_view name,
                             const Words& constants = {}) const = 0;
  /// A struct with these fields. With none, it is a state that has accumulated nothing.
  virtual std::string object(const std::string& type, const Words& fields) const = 0;
  /// What follows the declaration of an array of such states.
  virtual std::string empty_states(const std::string& type, int64_t count) const = 0;
  /// Whether only a cast makes a bool of an integer, an integer of a bool, or a narrow integer of a wide one.
  virtual bool is_strict() const = 0;
  /// The line before a loop that is to be unrolled so many times, or wholly.
  virtual std::string unroll(std::optional<int> times = {}) const = 0;

  std::string_view value_type(DType stored) const { return type(compute_type(stored)); }
  /// Of 32 bits where every value in the range fits, and of 64 elsewhere.
  std::string_view index_type(Range range) const;
  /// An index expression, computed in 32 bits wherever its ranges prove that safe.
  std::string expression(const Index& index, const Variables& variable) const;
  /// Whether it is not 0.
  std::string condition(const Index& index, const Variables& variable) const;
};

}  // namespace warpsmith::codegen
