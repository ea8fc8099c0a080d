#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/support/dtype.h"

namespace warpsmith {

/// Limits on every text form.
constexpr size_t kMaxTextBytes = size_t{16} << 20;
constexpr int kMaxNesting = 200;

struct Position {
  int line = 0;
  int column = 0;
};

/// Tokens of the line-oriented text forms. `#` starts a comment; CRLF and a byte-order mark are accepted.
/// Every error is an InputError that starts with "origin:line:column: ".
class Lexer {
 public:
  enum class Kind { Name, Integer, Real, String, Symbol, Newline, End };
  struct Token {
    Kind kind = Kind::End;
    std::string_view text;
    Position position;
  };

  /// `text` must outlive the lexer. `start` is where it begins in its file.
  Lexer(std::string_view text, std::string origin, Position start = {1, 1});

  const Token& peek() const { return token_; }
  bool at(std::string_view text) const { return token_.kind != Kind::String && token_.text == text; }
  bool at_end() const { return token_.kind == Kind::End; }
  Token next();
  /// Consumes the name or symbol `text` if it comes next.
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string name(std::string_view what = "a name");
  /// An integer, with an optional minus sign.
  int64_t integer();
  int64_t integer(int64_t least, int64_t most);
  /// Any number, `inf` or `nan`, with an optional minus sign.
  double real();
  /// A double-quoted string, in which a backslash escapes the next character.
  std::string string();
  DType dtype();
  /// Consumes the end of a line and any blank lines after it.
  void end_line();

  /// Calls `item` for each comma-separated item up to `close`, which it consumes.
  template <class Item>
  void list(std::string_view close, Item item) {
    if (accept(close)) return;
    do {
      item();
    } while (accept(","));
    expect(close);
  }

  [[noreturn]] void error(std::string_view message) const { error_at(token_.position, message); }
  [[noreturn]] void error_at(Position position, std::string_view message) const;
  [[noreturn]] void expected(std::string_view what) const;

  /// Held while a parser recurses, so that deep nesting is an error and not a crash.
  class Nested {
   public:
    explicit Nested(Lexer& lexer);
    ~Nested() { --lexer_.depth_; }
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;

   private:
    Lexer& lexer_;
  };

 private:
  void scan();
  size_t scan_number(size_t at, Kind& kind) const;

  std::string_view text_;
  std::string origin_;
  size_t offset_ = 0;
  Position position_;
  Token token_;
  int depth_ = 0;
};

/// `text` as a string that Lexer::string reads back. Control characters become spaces.
std::string quoted(std::string_view text);
/// The shortest text that Lexer::real reads back as `value`, always with a point or an exponent.
std::string real_text(double value);
/// `text` with every character that can't be in a name replaced by an underscore.
std::string identifier(std::string_view text);

}  // namespace warpsmith
