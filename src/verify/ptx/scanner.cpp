#include "verify/ptx/scanner.h"

#include "ir/support/error.h"

namespace warpsmith::ptx {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$'; }
bool continues_name(char c) { return is_letter(c) || is_digit(c); }

}  // namespace

Scanner::Scanner(std::string_view text, std::string origin) : text_(text), origin_(std::move(origin)) {
  if (text_.starts_with("\xEF\xBB\xBF")) text_.remove_prefix(3);
  while (text_.ends_with('\0')) text_.remove_suffix(1);  // NVRTC counts the terminator
  scan();
}

Scanner::Token Scanner::next() {
  Token token = token_;
  scan();
  return token;
}

bool Scanner::accept(std::string_view text) {
  if (!at(text)) return false;
  scan();
  return true;
}

void Scanner::expect(std::string_view text) {
  if (!accept(text)) expected(fmt::format("'{}'", text));
}

std::string_view Scanner::expect(Kind kind, std::string_view what) {
  if (!at(kind)) expected(what);
  return next().text;
}

void Scanner::error(Position position, std::string_view message) const {
  fail("{}:{}:{}: {}", origin_, position.line, position.column, message);
}

void Scanner::expected(std::string_view what) const {
  if (at(Kind::End)) error(token_.position, fmt::format("expected {}, but the text ends", what));
  error(token_.position, fmt::format("expected {}, found '{}'", what, token_.text.substr(0, 60)));
}

void Scanner::limit_depth(int depth) const {
  if (depth > kMaxNesting) error(token_.position, fmt::format("nesting is deeper than {} levels", kMaxNesting));
}

void Scanner::advance() {
  if (text_[offset_++] == '\n') {
    position_ = {position_.line + 1, 1};
  } else {
    ++position_.column;
  }
}

void Scanner::skip_blanks() {
  while (offset_ < text_.size()) {
    if (look() == ' ' || (look() >= '\t' && look() <= '\r')) {
      advance();
    } else if (look() == '/' && look(1) == '/') {
      while (offset_ < text_.size() && look() != '\n') advance();
    } else if (look() == '/' && look(1) == '*') {
      size_t end = text_.find("*/", offset_ + 2);
      if (end == std::string_view::npos) error(position_, "this comment is never closed");
      while (offset_ < end + 2) advance();
    } else {
      return;
    }
  }
}

void Scanner::scan_number() {
  bool decimal = !(look() == '0' && is_letter(look(1)) && look(1) != 'e' && look(1) != 'E');
  while (continues_name(look()) || look() == '.') {
    bool exponent = decimal && (look() == 'e' || look() == 'E');
    advance();
    if (exponent && (look() == '+' || look() == '-')) advance();
  }
}

void Scanner::scan_string() {
  advance();
  while (look() != '"') {
    if (look() == '\\') advance();
    if (offset_ >= text_.size() || look() == '\n') error(token_.position, "this string is never closed");
    advance();
  }
  advance();
}

void Scanner::scan() {
  skip_blanks();
  size_t start = offset_;
  token_.position = position_;
  char first = look();
  if (offset_ >= text_.size()) {
    token_.kind = Kind::End;
  } else if (is_digit(first)) {
    token_.kind = Kind::Number;
    scan_number();
  } else if (first == '"') {
    token_.kind = Kind::String;
    scan_string();
    token_.text = text_.substr(start + 1, offset_ - start - 2);
    return;
  } else if (is_letter(first) || ((first == '%' || first == '.') && continues_name(look(1)))) {
    token_.kind = first == '.' ? Kind::Directive : Kind::Word;
    advance();
    while (true) {
      if (look() == ':' && look(1) == ':') {
        advance();
      } else if (!continues_name(look()) && !(look() == '.' && first != '.')) {
        break;
      }
      advance();
    }
  } else if (std::string_view("{}[]()<>,;:+-*/%&|^~!=@?").find(first) != std::string_view::npos) {
    token_.kind = Kind::Symbol;
    advance();
    if ((first == '<' || first == '>') && look() == first) advance();
  } else {
    error(position_, fmt::format("unexpected byte 0x{:02x}", static_cast<unsigned char>(first)));
  }
  token_.text = text_.substr(start, offset_ - start);
}

}  // namespace warpsmith::ptx
