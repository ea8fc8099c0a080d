#pragma once

#include <string>
#include <string_view>

#include "ir/support/lexer.h"

namespace warpsmith::ptx {

/// PTX's tokens. A word keeps its dots ("ld.global.f32", "%tid.x"); a directive is a dot and one name.
class Scanner {
 public:
  enum class Kind { Word, Directive, Number, String, Symbol, End };
  struct Token {
    Kind kind = Kind::End;
    std::string_view text;
    Position position;
  };

  Scanner(std::string_view text, std::string origin);

  const Token& peek() const { return token_; }
  bool at(Kind kind) const { return token_.kind == kind; }
  bool at(std::string_view text) const { return token_.kind != Kind::String && token_.text == text; }
  Token next();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string_view expect(Kind kind, std::string_view what);

  [[noreturn]] void error(Position position, std::string_view message) const;
  [[noreturn]] void expected(std::string_view what) const;
  /// Refuses nesting that would overflow the stack.
  void limit_depth(int depth) const;

 private:
  char look(size_t ahead = 0) const { return offset_ + ahead < text_.size() ? text_[offset_ + ahead] : '\0'; }
  void advance();
  void skip_blanks();
  void scan();
  void scan_number();
  void scan_string();

  std::string_view text_;
  std::string origin_;
  size_t offset_ = 0;
  Position position_ = {1, 1};
  Token token_;
};

}  // namespace warpsmith::ptx
