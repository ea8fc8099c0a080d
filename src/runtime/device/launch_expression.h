#pragma once

#include <set>
#include <string>

#include "compiler/executable/executable.h"
#include "ir/support/lexer.h"
#include "ir/support/target.h"

namespace warpsmith {

/// Reads the expressions of one launch line, and evaluates them as it goes.
class LaunchExpression {
 public:
  /// `scope` has the tensors that the line may name.
  LaunchExpression(Lexer& lexer, const Executable& scope, const Target& target)
      : lexer_(lexer), scope_(scope), target_(target) {}

  /// A tensor, an integer or a real.
  Executable::Argument value();
  int64_t integer();
  /// An integer from `low` to `high`, which messages call `what`.
  int64_t integer(std::string_view what, int64_t low, int64_t high);
  Executable::Buffer tensor();
  /// Integers that are not negative, up to `close`.
  Extents sizes(std::string_view close);

  /// The inputs whose strides have been read.
  std::set<int> strided_inputs;

 private:
  using Value = Executable::Argument;

  Value binary(int precedence);
  Value unary();
  Value primary();
  Value named();
  Value call(const std::string& function, Position at);
  Value property(const Executable::Buffer& buffer, std::string_view name, Position at);
  Value apply(std::string_view op, const Value& left, const Value& right, Position at) const;
  std::string dotted_name();
  Executable::Buffer find(const std::string& name, Position at) const;
  int64_t as_integer(const Value& value, Position at) const;
  double as_real(const Value& value, Position at) const;
  /// An error, unless this operand of `&&` or `||` does not count.
  int64_t undefined(Position at, const std::string& message) const;

  Lexer& lexer_;
  const Executable& scope_;
  const Target& target_;
  int skipping_ = 0;
};

}  // namespace warpsmith
