#include "ir/support/lexer.h"

#include <array>
#include <charconv>
#include <cmath>

#include "ir/support/error.h"

namespace warpsmith {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool starts_name(char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool continues_name(char c) { return starts_name(c) || is_digit(c); }

constexpr std::array<std::string_view, 9> kLongSymbols = {"<<<", ">>>", "<=", ">=", "==", "!=", "&&", "||", "->"};

}  // namespace

Lexer::Lexer(std::string_view text, std::string origin, Position start)
    : text_(text), origin_(std::move(origin)), position_(start) {
  if (text.size() > kMaxTextBytes) {
    fail("{}: the text has {} bytes; the limit is {}", origin_, text.size(), kMaxTextBytes);
  }
  if (text_.starts_with("\xEF\xBB\xBF")) text_.remove_prefix(3);
  if (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF")) {
    fail("{}: the file is UTF-16; save it as UTF-8", origin_);
  }
  do {
    scan();
  } while (token_.kind == Kind::Newline);
}

size_t Lexer::scan_number(size_t at, Kind& kind) const {
  const auto peek_at = [&](size_t i) { return i < text_.size() ? text_[i] : '\0'; };
  const auto skip_digits = [&] {
    while (is_digit(peek_at(at))) ++at;
  };
  kind = Kind::Integer;
  skip_digits();
  if (peek_at(at) == '.') {
    kind = Kind::Real;
    ++at;
    skip_digits();
  }
  const size_t exponent = at + (peek_at(at + 1) == '-' || peek_at(at + 1) == '+' ? 2 : 1);
  if ((peek_at(at) == 'e' || peek_at(at) == 'E') && is_digit(peek_at(exponent))) {
    kind = Kind::Real;
    at = exponent;
    skip_digits();
  }
  return at;
}

void Lexer::scan() {
  bool in_comment = false;
  for (; offset_ < text_.size() && text_[offset_] != '\n'; ++offset_, ++position_.column) {
    const char c = text_[offset_];
    in_comment = in_comment || c == '#';
    if (!in_comment && c != ' ' && c != '\t' && c != '\r') break;
  }
  token_ = {Kind::End, {}, position_};
  if (offset_ == text_.size()) return;

  const char first = text_[offset_];
  size_t end = offset_ + 1;
  if (first == '\n') {
    token_.kind = Kind::Newline;
    position_ = {position_.line + 1, 0};
  } else if (starts_name(first)) {
    token_.kind = Kind::Name;
    while (end < text_.size() && continues_name(text_[end])) ++end;
  } else if (is_digit(first)) {
    end = scan_number(offset_, token_.kind);
  } else if (first == '"') {
    token_.kind = Kind::String;
    while (end < text_.size() && text_[end] != '"' && text_[end] != '\n') end += text_[end] == '\\' ? 2 : 1;
    if (end >= text_.size() || text_[end] != '"') error("this string has no closing quote");
    ++end;
  } else if (first > ' ' && first < 127) {
    token_.kind = Kind::Symbol;
    for (const std::string_view symbol : kLongSymbols) {
      if (text_.substr(offset_).starts_with(symbol)) end = offset_ + symbol.size();
    }
  } else {
    error(fmt::format("unexpected byte 0x{:02x}", static_cast<unsigned char>(first)));
  }
  token_.text = text_.substr(offset_, end - offset_);
  position_.column += static_cast<int>(end - offset_);
  offset_ = end;
}

Lexer::Token Lexer::next() {
  const Token current = token_;
  scan();
  return current;
}

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  scan();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) expected(fmt::format("'{}'", text));
}

std::string Lexer::name(std::string_view what) {
  if (token_.kind != Kind::Name) expected(what);
  return std::string(next().text);
}

int64_t Lexer::integer() {
  const bool negative = accept("-");
  if (token_.kind != Kind::Integer) expected("an integer");
  const std::string digits = (negative ? "-" : "") + std::string(token_.text);
  int64_t value = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc{}) {
    error("this integer does not fit in 64 bits");
  }
  scan();
  return value;
}

int64_t Lexer::integer(int64_t least, int64_t most) {
  const Position position = token_.position;
  const int64_t value = integer();
  if (value < least || value > most) error_at(position, fmt::format("expected {} to {}", least, most));
  return value;
}

double Lexer::real() {
  const double sign = accept("-") ? -1 : 1;
  if (accept("inf")) return sign * INFINITY;
  if (accept("nan")) return NAN;
  if (token_.kind != Kind::Integer && token_.kind != Kind::Real) expected("a number");
  double value = 0;
  if (std::from_chars(token_.text.data(), token_.text.data() + token_.text.size(), value).ec != std::errc{}) {
    error("this number does not fit in a float64");
  }
  scan();
  return sign * value;
}

std::string Lexer::string() {
  if (token_.kind != Kind::String) expected("a quoted string");
  const std::string_view text = next().text;
  std::string value;
  for (size_t i = 1; i + 1 < text.size(); ++i) value += text[text[i] == '\\' ? ++i : i];
  return value;
}

DType Lexer::dtype() {
  const auto type = dtype_named(token_.text);
  if (!type) expected("a type (bool, u8, i8, i16, i32, i64, e4m3, e4m3fnuz, e5m2, f16, bf16, f32 or f64)");
  scan();
  return *type;
}

void Lexer::end_line() {
  if (token_.kind != Kind::Newline && token_.kind != Kind::End) expected("the end of the line");
  while (token_.kind == Kind::Newline) scan();
}

void Lexer::error_at(Position position, std::string_view message) const {
  fail("{}:{}:{}: {}", origin_, position.line, position.column, message);
}

void Lexer::expected(std::string_view what) const {
  std::string found = fmt::format("'{}'", token_.text.substr(0, 40));
  if (token_.kind == Kind::Newline) found = "the end of the line";
  if (token_.kind == Kind::End) found = "the end of the text";
  error(fmt::format("expected {}, found {}", what, found));
}

Lexer::Nested::Nested(Lexer& lexer) : lexer_(lexer) {
  if (lexer.depth_ >= kMaxNesting) lexer.error(fmt::format("nesting is deeper than the limit of {}", kMaxNesting));
  ++lexer.depth_;
}

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return result + '"';
}

std::string real_text(double value) {
  if (std::isnan(value)) return "nan";
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

std::string identifier(std::string_view text) {
  std::string name = text.empty() || is_digit(text[0]) ? "t" : "";
  for (const char c : text) name += continues_name(c) ? c : '_';
  return name;
}

}  // namespace warpsmith
