#include "runtime/device/launch_expression.h"

#include <algorithm>
#include <map>

#include "ir/support/text.h"
#include "runtime/device/diagnosis.h"

namespace warpsmith {
namespace {

using BufferKind = Executable::Buffer::Kind;

int precedence_of(const Lexer::Token& token) {
  static const std::map<std::string_view, int> levels = {{"||", 1}, {"&&", 2}, {"==", 3}, {"!=", 3}, {"<", 4},
                                                         {"<=", 4}, {">", 4},  {">=", 4}, {"+", 5},  {"-", 5},
                                                         {"*", 6},  {"/", 6},  {"%", 6}};
  return token.kind == Lexer::Kind::Symbol && levels.contains(token.text) ? levels.at(token.text) : 0;
}

template <class Number>
std::optional<bool> compared(std::string_view op, Number a, Number b) {
  if (op == "||" || op == "&&") return op == "||" ? a != 0 || b != 0 : a != 0 && b != 0;
  if (op == "==" || op == "!=") return (a == b) == (op == "==");
  if (op == "<" || op == ">=") return (a < b) == (op == "<");
  if (op == ">" || op == "<=") return (a > b) == (op == ">");
  return std::nullopt;
}

}  // namespace

Executable::Argument LaunchExpression::value() { return binary(1); }

int64_t LaunchExpression::integer() {
  const Position at = lexer_.peek().position;
  return as_integer(value(), at);
}

int64_t LaunchExpression::integer(std::string_view what, int64_t low, int64_t high) {
  const Position at = lexer_.peek().position;
  const int64_t number = integer();
  if (number < low || number > high)
    lexer_.error_at(at, fmt::format("{} is {}; it must be from {} to {}", what, number, low, high));
  return number;
}

Executable::Buffer LaunchExpression::tensor() {
  const Position at = lexer_.peek().position;
  if (lexer_.peek().kind != Lexer::Kind::Name && lexer_.peek().kind != Lexer::Kind::String) lexer_.expected("a tensor");
  return find(dotted_name(), at);
}

Extents LaunchExpression::sizes(std::string_view close) {
  Extents numbers;
  lexer_.list(close, [&] { numbers.push_back(integer("this size", 0, int64_t{1} << 48)); });
  return numbers;
}

int64_t LaunchExpression::undefined(Position at, const std::string& message) const {
  if (skipping_ == 0) lexer_.error_at(at, message);
  return 0;
}

int64_t LaunchExpression::as_integer(const Value& value, Position at) const {
  if (const auto* number = std::get_if<int64_t>(&value)) return *number;
  lexer_.error_at(at, std::holds_alternative<double>(value) ? "expected an integer, found a real number"
                                                            : "expected a number, found a tensor");
}

double LaunchExpression::as_real(const Value& value, Position at) const {
  const auto* real = std::get_if<double>(&value);
  return real != nullptr ? *real : static_cast<double>(as_integer(value, at));
}

Executable::Argument LaunchExpression::apply(std::string_view op, const Value& left, const Value& right,
                                             Position at) const {
  if (op != "%" && (std::holds_alternative<double>(left) || std::holds_alternative<double>(right))) {
    const double a = as_real(left, at);
    const double b = as_real(right, at);
    if (const auto holds = compared(op, a, b)) return int64_t{*holds};
    return op == "+" ? a + b : op == "-" ? a - b : op == "*" ? a * b : a / b;
  }
  const int64_t a = as_integer(left, at);
  const int64_t b = as_integer(right, at);
  if (const auto holds = compared(op, a, b)) return int64_t{*holds};
  if ((op == "/" || op == "%") && b == 0) return undefined(at, "division by zero");
  int64_t result = 0;
  bool overflow = false;
  if (op == "+") overflow = __builtin_add_overflow(a, b, &result);
  if (op == "-") overflow = __builtin_sub_overflow(a, b, &result);
  if (op == "*") overflow = __builtin_mul_overflow(a, b, &result);
  if (op == "/" || op == "%") {
    overflow = a == INT64_MIN && b == -1;
    if (!overflow) result = op == "/" ? a / b : a % b;
  }
  return overflow ? undefined(at, "the result does not fit in 64 bits") : result;
}

Executable::Argument LaunchExpression::binary(int precedence) {
  Value left = unary();
  while (precedence_of(lexer_.peek()) >= precedence) {
    const Lexer::Token op = lexer_.next();
    const bool decided = precedence_of(op) <= 2 && (as_real(left, op.position) != 0) == (op.text == "||");
    skipping_ += decided ? 1 : 0;
    const Value right = binary(precedence_of(op) + 1);
    skipping_ -= decided ? 1 : 0;
    left = apply(op.text, left, right, op.position);
  }
  return left;
}

Executable::Argument LaunchExpression::unary() {
  const Lexer::Nested nested(lexer_);
  const Position at = lexer_.peek().position;
  if (lexer_.accept("-")) return apply("*", int64_t{-1}, unary(), at);
  if (lexer_.accept("!")) return apply("==", int64_t{0}, unary(), at);
  return primary();
}

Executable::Argument LaunchExpression::primary() {
  if (lexer_.accept("(")) {
    Value inner = value();
    lexer_.expect(")");
    return inner;
  }
  const Lexer::Kind kind = lexer_.peek().kind;
  if (kind == Lexer::Kind::Integer) return lexer_.integer();
  if (kind == Lexer::Kind::Real || lexer_.at("inf") || lexer_.at("nan")) {
    const double real = lexer_.real();
    lexer_.accept("f");
    return real;
  }
  if (kind != Lexer::Kind::Name && kind != Lexer::Kind::String) lexer_.expected("a number or a tensor");
  return named();
}

/// A state-dict name such as `layers.0.weight` is several tokens with nothing between them.
std::string LaunchExpression::dotted_name() {
  if (lexer_.peek().kind == Lexer::Kind::String) {
    std::string name = lexer_.string();
    return lexer_.accept(".") ? name + "." + lexer_.name() : name;
  }
  std::string name;
  const char* end = lexer_.peek().text.data();
  while (lexer_.peek().text.data() == end && (lexer_.at(".") || lexer_.peek().kind <= Lexer::Kind::Real)) {
    const std::string_view piece = lexer_.next().text;
    name += piece;
    end = piece.data() + piece.size();
  }
  return name;
}

Executable::Argument LaunchExpression::named() {
  const Position at = lexer_.peek().position;
  const std::string name = dotted_name();
  if (name == "multiprocessors") return int64_t{target_.multiprocessors};
  if (name == "true" || name == "false") return int64_t{name == "true"};
  if (!lexer_.accept("(")) return find(name, at);
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? call(name, at) : property(find(name.substr(0, dot), at), name.substr(dot + 1), at);
}

Executable::Argument LaunchExpression::call(const std::string& function, Position at) {
  if (function != "min" && function != "max" && function != "ceil_div") {
    lexer_.error_at(at, fmt::format("unknown function '{}'; there are min, max and ceil_div", function));
  }
  const int64_t a = integer();
  lexer_.expect(",");
  const int64_t b = integer();
  lexer_.expect(")");
  if (function != "ceil_div") return function == "min" ? std::min(a, b) : std::max(a, b);
  if (b <= 0) return undefined(at, "ceil_div needs a divisor above zero");
  return a / b + (a % b > 0 ? 1 : 0);
}

Executable::Argument LaunchExpression::property(const Executable::Buffer& buffer, std::string_view name, Position at) {
  const TensorSpec& spec = scope_.spec(buffer);
  const auto rank = static_cast<int64_t>(spec.shape.size());
  if (name == "numel" || name == "dim" || name == "is_contiguous") {
    lexer_.expect(")");
    if (name == "is_contiguous") return int64_t{spec.strides == contiguous_strides(spec.shape)};
    return name == "numel" ? spec.numel() : rank;
  }
  if (name != "size" && name != "stride") {
    lexer_.error_at(at,
                    fmt::format("a tensor has size(d), stride(d), numel(), dim() and is_contiguous(), not '{}'", name));
  }
  const int64_t axis = integer();
  lexer_.expect(")");
  if (axis < -rank || axis >= rank)
    return undefined(at, fmt::format("{} is {} and has no axis {}", spec.name, spec.type_text(), axis));
  if (name == "stride" && buffer.kind == BufferKind::Input) strided_inputs.insert(buffer.index);
  return (name == "size" ? spec.shape : spec.strides)[axis < 0 ? axis + rank : axis];
}

Executable::Buffer LaunchExpression::find(const std::string& name, Position at) const {
  const std::array counts = {scope_.inputs.size(), scope_.outputs.size(), scope_.scratch.size()};
  std::vector<std::string> known;
  std::optional<Executable::Buffer> by_name;
  for (const BufferKind kind : {BufferKind::Input, BufferKind::Output, BufferKind::Scratch}) {
    for (int i = 0; i < static_cast<int>(counts[static_cast<size_t>(kind)]); ++i) {
      const std::string& own = scope_.spec({kind, i}).name;
      const std::string numbered =
          kind == BufferKind::Scratch ? own : fmt::format("{}{}", kind == BufferKind::Input ? "in" : "out", i);
      if (name == numbered) return {kind, i};
      if (name == own) by_name = {kind, i};
      known.push_back(own == numbered ? own : fmt::format("{} ({})", numbered, own));
    }
  }
  if (by_name) return *by_name;
  try {
    lexer_.error_at(at, fmt::format("there is no tensor '{}'; {}", name,
                                    known.empty() ? "with no problem, write a buffer such as f32[256]"
                                                  : "there are " + join(known)));
  } catch (const InputError& error) {
    fail_with({.symptoms = {Symptom::UnknownTensor}}, "{}", error.what());
  }
}

}  // namespace warpsmith
