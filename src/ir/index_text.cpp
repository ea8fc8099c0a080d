#include "ir/index_text.h"

#include <algorithm>

#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

constexpr int kMaxParsedSize = 4096;

std::string as_factor(const Index& index) {
  const Atom* atom = index.as_atom();
  const bool bare = atom != nullptr ? atom->kind == Atom::Kind::Variable : index.is_constant();
  return bare ? index.text() : "(" + index.text() + ")";
}

std::string atom_text(const Atom& atom) {
  const auto& operands = atom.operands;
  switch (atom.kind) {
    case Atom::Kind::Variable:
      return atom.name;
    case Atom::Kind::Divide:
      return as_factor(operands[0]) + " / " + as_factor(operands[1]);
    case Atom::Kind::Modulo:
      return as_factor(operands[0]) + " % " + as_factor(operands[1]);
    case Atom::Kind::Multiply:
      return join(operands, " * ", as_factor);
    case Atom::Kind::Min:
      return "min(" + text_of(operands) + ")";
    case Atom::Kind::Max:
      return "max(" + text_of(operands) + ")";
    case Atom::Kind::Negative: {
      const auto [left, right] = comparison_sides(operands[0]);
      const auto side = [](const Index& index) {
        const Atom* only = index.as_atom();
        return only != nullptr && only->kind >= Atom::Kind::Negative ? as_factor(index) : index.text();
      };
      return left.is_constant() ? side(right) + " >= " + (left + 1).text() : side(left) + " < " + side(right);
    }
    case Atom::Kind::All:
      return join(operands, " && ", [](const Index& operand) { return operand.text(); });
  }
  bug("unknown atom");
}

class IndexParser {
 public:
  IndexParser(Lexer& lexer, const Bindings& scope) : lexer_(lexer), scope_(scope) {}

  Index disjunction() {
    const Lexer::Nested nested(lexer_);
    Index value = conjunction();
    while (lexer_.accept("||")) value = combine(either, value, conjunction());
    return value;
  }

 private:
  using Binary = Index (*)(const Index&, const Index&);

  Index combine(Binary operation, const Index& a, const Index& b) {
    const bool product = operation == Binary{operator* };
    if (a.size() + b.size() > kMaxParsedSize || (product && a.size() * b.size() > kMaxParsedSize)) {
      lexer_.error(fmt::format("this expression has more than {} terms", kMaxParsedSize));
    }
    try {
      return operation(a, b);
    } catch (const InputError& error) {
      lexer_.error(error.what());
    }
  }

  Index conjunction() {
    Index value = comparison();
    while (lexer_.accept("&&")) value = combine(both, value, comparison());
    return value;
  }

  Index comparison() {
    Index left = sum();
    if (lexer_.accept("<")) return combine(less, left, sum());
    if (lexer_.accept("<=")) return combine(less_equal, left, sum());
    if (lexer_.accept(">")) return combine(less, sum(), left);
    if (lexer_.accept(">=")) return combine(less_equal, sum(), left);
    if (lexer_.accept("==")) return combine(equal, left, sum());
    if (lexer_.accept("!=")) return negate(combine(equal, left, sum()));
    return left;
  }

  Index sum() {
    Index value = product();
    while (lexer_.at("+") || lexer_.at("-")) {
      const Binary operation = lexer_.next().text == "+" ? Binary{operator+ } : Binary{operator- };
      value = combine(operation, value, product());
    }
    return value;
  }

  Index product() {
    Index value = factor();
    while (lexer_.at("*") || lexer_.at("/") || lexer_.at("%")) {
      const std::string_view symbol = lexer_.next().text;
      const Binary operation = symbol == "*" ? Binary{operator* } : symbol == "/" ? Binary{operator/ } : operator%;
      value = combine(operation, value, factor());
    }
    return value;
  }

  Index factor() {
    const Lexer::Nested nested(lexer_);
    if (lexer_.accept("-")) return combine(operator-, 0, factor());
    if (lexer_.accept("!")) return combine([](const Index& p, const Index&) { return negate(p); }, factor(), 0);
    if (lexer_.peek().kind == Lexer::Kind::Integer) return combine(operator+, lexer_.integer(), 0);
    if (lexer_.accept("(")) {
      Index value = disjunction();
      lexer_.expect(")");
      return value;
    }
    const Position position = lexer_.peek().position;
    const std::string name = lexer_.name("an index expression");
    if ((name == "min" || name == "max") && lexer_.accept("(")) {
      const Index first = disjunction();
      lexer_.expect(",");
      const Index second = disjunction();
      lexer_.expect(")");
      return combine(name == "min" ? min : max, first, second);
    }
    const auto variable = scope_.find(name);
    if (variable != scope_.end()) return variable->second;
    const std::string known = join(scope_, ", ", [](const auto& entry) { return entry.first; });
    lexer_.error_at(position, fmt::format("'{}' is not an index variable here; {}", name,
                                          known.empty() ? "there are none" : "these are: " + known));
  }

  Lexer& lexer_;
  const Bindings& scope_;
};

}  // namespace

std::vector<Index::Term> reading_order(const Index& index) {
  std::vector<Index::Term> terms = index.terms();
  std::ranges::stable_sort(terms, {}, [](const Index::Term& term) {
    return std::tuple(term.factor < 0, -std::abs(term.factor), std::string_view(term.atom->name));
  });
  return terms;
}

std::pair<Index, Index> comparison_sides(const Index& operand) {
  Index left;
  Index right;
  for (const auto& [factor, atom] : operand.terms()) {
    Index& side = factor > 0 ? left : right;
    side = side + Index::of(atom, std::abs(factor));
  }
  return left.is_constant() ? std::pair(left + operand.constant(), right) : std::pair(left, right - operand.constant());
}

std::string Index::text() const {
  if (const Atom* atom = as_atom()) return atom_text(*atom);
  std::string text;
  for (const auto& [factor, atom] : reading_order(*this)) {
    const bool first = text.empty();
    // Parentheses keep a leading minus sign from binding tighter than a division.
    const bool loose = atom->kind >= Atom::Kind::Negative || (first && factor < 0 && !atom->operands.empty());
    text += first ? (factor < 0 ? "-" : "") : (factor < 0 ? " - " : " + ");
    text += loose ? "(" + atom_text(*atom) + ")" : atom_text(*atom);
    if (std::abs(factor) != 1) text += fmt::format(" * {}", std::abs(factor));
  }
  if (text.empty()) return std::to_string(constant_);
  return constant_ == 0 ? text : fmt::format("{} {} {}", text, constant_ < 0 ? '-' : '+', std::abs(constant_));
}

std::string text_of(const std::vector<Index>& indices) {
  return join(indices, ", ", [](const Index& index) { return index.text(); });
}

Index parse_index(Lexer& lexer, const Bindings& scope) { return IndexParser(lexer, scope).disjunction(); }

std::vector<Index> parse_indices(Lexer& lexer, const Bindings& scope, std::string_view close) {
  std::vector<Index> indices;
  lexer.list(close, [&] { indices.push_back(parse_index(lexer, scope)); });
  return indices;
}

}  // namespace warpsmith
