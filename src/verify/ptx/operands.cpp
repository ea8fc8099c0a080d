#include "verify/ptx/operands.h"

#include <bit>
#include <charconv>

#include "ir/support/error.h"

namespace warpsmith::ptx {
namespace {

using Kind = Operand::Kind;

Operand parse_number(Scanner& scanner) {
  Operand number{.position = scanner.peek().position};
  std::string_view text = scanner.expect(Scanner::Kind::Number, "an operand");
  std::string_view digits = text;
  char prefix = text.size() > 2 && text[0] == '0' ? static_cast<char>(text[1] | 0x20) : '\0';
  int base = 10;
  bool valid = true;
  if (prefix == 'f' || prefix == 'd' || prefix == 'x' || prefix == 'b') {
    digits.remove_prefix(2);
    base = prefix == 'b' ? 2 : 16;
    if (prefix == 'f' || prefix == 'd') {
      number.kind = prefix == 'f' ? Kind::Float32 : Kind::Float64;
      valid = digits.size() == (prefix == 'f' ? 8 : 16);
    }
  } else if (text.find_first_of(".eE") != std::string_view::npos) {
    double real = 0;
    auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), real);
    if (error == std::errc() && end == text.data() + text.size()) {
      number.kind = Kind::Float64;
      number.value = std::bit_cast<int64_t>(real);
      return number;
    }
  } else if (text[0] == '0') {
    base = 8;
  }
  if (digits.ends_with('U')) digits.remove_suffix(1);
  uint64_t value = 0;
  auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  if (!valid || error != std::errc() || end != digits.data() + digits.size()) {
    scanner.error(number.position, fmt::format("'{}' is not a number of at most 64 bits", text.substr(0, 60)));
  }
  number.value = static_cast<int64_t>(value);
  return number;
}

Operand parse_expression(Scanner& scanner, int weakest, int depth);

Operand parse_unary(Scanner& scanner, int depth) {
  scanner.limit_depth(depth);
  Position position = scanner.peek().position;
  if (scanner.at(Scanner::Kind::Word)) {
    std::string_view name = scanner.next().text;
    if (name == "WARP_SZ") return {.value = 32, .position = position};
    return {.kind = Kind::Name, .name = std::string(name), .position = position};
  }
  if (scanner.accept("(")) {
    Operand inner = parse_expression(scanner, 1, depth + 1);
    scanner.expect(")");
    return inner;
  }
  if (!scanner.at("-") && !scanner.at("+") && !scanner.at("~") && !scanner.at("!")) return parse_number(scanner);

  char sign = scanner.next().text[0];
  Operand operand = parse_unary(scanner, depth + 1);
  auto bits = static_cast<uint64_t>(operand.value);
  if (operand.kind == Kind::Name && sign == '!') {
    operand.negated = !operand.negated;
  } else if (operand.kind == Kind::Integer) {
    bits = sign == '-' ? -bits : sign == '~' ? ~bits : sign == '!' ? bits == 0 : bits;
  } else if (operand.kind != Kind::Name && (sign == '-' || sign == '+')) {
    if (sign == '-') bits ^= uint64_t{1} << (operand.kind == Kind::Float32 ? 31 : 63);
  } else {
    scanner.error(position, fmt::format("'{}' does not apply to this operand", sign));
  }
  operand.value = static_cast<int64_t>(bits);
  return operand;
}

/// 0 for a token that is no binary operator.
int strength_of(const Scanner& scanner) {
  if (!scanner.at(Scanner::Kind::Symbol)) return 0;
  if (scanner.at("*") || scanner.at("/") || scanner.at("%")) return 6;
  if (scanner.at("+") || scanner.at("-")) return 5;
  if (scanner.at("<<") || scanner.at(">>")) return 4;
  return scanner.at("&") ? 3 : scanner.at("^") ? 2 : scanner.at("|") ? 1 : 0;
}

uint64_t fold(char sign, uint64_t a, uint64_t b) {
  switch (sign) {
    case '*':
      return a * b;
    case '/':
      return b == ~uint64_t{0} ? -a : static_cast<int64_t>(a) / static_cast<int64_t>(b);
    case '%':
      return a % b;
    case '+':
      return a + b;
    case '-':
      return a - b;
    case '<':
      return a << (b & 63);
    case '>':
      return static_cast<int64_t>(a) >> (b & 63);
    case '&':
      return a & b;
    case '^':
      return a ^ b;
    default:
      return a | b;
  }
}

Operand parse_expression(Scanner& scanner, int weakest, int depth) {
  Operand left = parse_unary(scanner, depth);
  while (int strength = strength_of(scanner)) {
    if (strength < weakest || (left.kind == Kind::Name && scanner.at("|"))) break;
    Scanner::Token token = scanner.next();
    char sign = token.text[0];
    Operand right = parse_expression(scanner, strength + 1, depth + 1);
    bool offset = left.kind == Kind::Name && (sign == '+' || sign == '-');
    if (right.kind != Kind::Integer || (left.kind != Kind::Integer && !offset)) {
      scanner.error(token.position, fmt::format("'{}' needs integer constants", token.text));
    }
    if ((sign == '/' || sign == '%') && right.value == 0) scanner.error(token.position, "division by zero");
    left.value = static_cast<int64_t>(fold(sign, left.value, right.value));
  }
  return left;
}

}  // namespace

Operand parse_operand(Scanner& scanner, int depth) {
  scanner.limit_depth(depth);
  Position position = scanner.peek().position;
  if (scanner.at("{") || scanner.at("[")) {
    Operand group{.kind = scanner.next().text == "{" ? Kind::Vector : Kind::Address, .position = position};
    do {
      group.items.push_back(parse_operand(scanner, depth + 1));
    } while (scanner.accept(","));
    scanner.expect(group.kind == Kind::Vector ? "}" : "]");
    return group;
  }
  Operand operand = parse_expression(scanner, 1, depth);
  if (!scanner.accept("|")) return operand;
  return {.kind = Kind::Pair, .items = {std::move(operand), parse_unary(scanner, depth)}, .position = position};
}

uint64_t parse_count(Scanner& scanner, uint64_t limit) {
  if (!scanner.at(Scanner::Kind::Number)) scanner.expected("an integer");
  Operand number = parse_number(scanner);
  if (number.kind != Kind::Integer || static_cast<uint64_t>(number.value) > limit) {
    scanner.error(number.position, fmt::format("expected an integer from 0 to {}", limit));
  }
  return number.value;
}

}  // namespace warpsmith::ptx
