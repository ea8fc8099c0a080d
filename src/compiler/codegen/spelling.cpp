#include "compiler/codegen/spelling.h"

#include <climits>
#include <cmath>

#include "ir/index_text.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith::codegen {
namespace {

bool fits_int(Range range) { return range.low > INT_MIN && range.high < INT_MAX; }

/// Whether some partial sum of the terms may pass 32 bits.
bool needs_64_bits(const Index& index) {
  double largest = std::abs(static_cast<double>(index.constant()));
  for (const auto& [factor, atom] : index.terms()) {
    largest +=
        std::abs(static_cast<double>(factor)) * static_cast<double>(std::max(-atom->range.low, atom->range.high));
  }
  return largest >= INT_MAX;
}

class IndexSpeller {
 public:
  IndexSpeller(const Spelling& spelling, const Spelling::Variables& variable)
      : spelling_(spelling), variable_(variable) {}

  std::string number(const Index& index) const { return as_int(sum(index), needs_64_bits(index), index.range()); }

  std::string condition(const Index& index) const {
    if (!spelling_.is_strict()) return sum(index);
    if (index.is_constant()) return index.is(0) ? "false" : "true";
    const Atom* only = index.as_atom();
    return only != nullptr && only->kind >= Atom::Kind::Negative ? of(*only) : sum(index) + " != 0";
  }

 private:
  /// A strict language gets every number whose range allows it as an int.
  std::string as_int(const std::string& text, bool is_wide, Range range) const {
    return spelling_.is_strict() && is_wide && fits_int(range) ? "int(" + text + ")" : text;
  }

  std::string sum(const Index& index, bool wide = false) const {
    wide = wide || needs_64_bits(index);
    const auto literal = [&](int64_t x) { return spelling_.literal(wide ? DType::I64 : DType::I32, {0, x}); };
    std::string text;
    for (const auto& [factor, atom] : reading_order(index)) {
      const bool alone = index.as_atom() != nullptr;
      std::string term = of(*atom);
      if (atom->kind >= Atom::Kind::Negative && (spelling_.is_strict() || !alone))
        term = fmt::format("{}({})", spelling_.is_strict() ? "int" : "", term);
      if (term == "0") continue;
      text += text.empty() ? (factor < 0 ? "-" : "") : (factor < 0 ? " - " : " + ");
      if (std::abs(factor) != 1) {
        text += term + " * " + literal(std::abs(factor));
      } else {
        text += wide ? fmt::format("{}({})", spelling_.type(DType::I64), term) : term;
      }
    }
    const int64_t constant = index.constant();
    if (text.empty()) return literal(constant);
    return constant == 0 ? text : text + (constant < 0 ? " - " : " + ") + literal(std::abs(constant));
  }

  std::string call(std::string_view function, const Atom& atom) const {
    const bool wide = needs_64_bits(atom.operands[0]) || needs_64_bits(atom.operands[1]);
    const std::string type(spelling_.type(wide ? DType::I64 : DType::I32));
    const std::string operands = sum(atom.operands[0], wide) + ", " + sum(atom.operands[1], wide);
    if (function == "quot" || function == "rem") {
      const std::string given = wide || is_int(atom.operands[0]) ? operands : narrowed(atom);
      return as_int(fmt::format("{}({})", spelling_.helper(function, {}, {type}), given), wide, atom.range);
    }
    return as_int(fmt::format("{}({})", spelling_.helper(function, {type}), operands), wide, atom.range);
  }

  /// Whether the text of a small expression has the type int, which a remainder of a large number does not.
  static bool is_int(const Index& index) {
    bool small = true;
    index.for_each_atom([&](const Atom& atom) {
      for (const Index& operand : atom.operands) small = small && !needs_64_bits(operand);
    });
    return small;
  }

  std::string narrowed(const Atom& atom) const {
    return "int(" + sum(atom.operands[0]) + "), " + sum(atom.operands[1]);
  }

  std::string of(const Atom& atom) const {
    const auto& operands = atom.operands;
    const auto grouped = [&](const Index& index) {
      const Atom* only = index.as_atom();
      return only != nullptr && only->kind >= Atom::Kind::Negative ? "(" + sum(index) + ")" : number(index);
    };
    switch (atom.kind) {
      case Atom::Kind::Variable:
        return variable_(atom.name);
      case Atom::Kind::Divide:
      case Atom::Kind::Modulo: {
        const bool plain = operands[0].range().low >= 0 && operands[1].range().low > 0;
        return call(std::string(plain ? "" : "floor_") + (atom.kind == Atom::Kind::Divide ? "quot" : "rem"), atom);
      }
      case Atom::Kind::Multiply:
        return (fits_int(atom.range) ? "" : spelling_.literal(DType::I64, {0, 1}) + " * ") +
               join(operands, " * ", grouped);
      case Atom::Kind::Min:
        return call("minimum", atom);
      case Atom::Kind::Max:
        return call("maximum", atom);
      case Atom::Kind::Negative: {
        const auto [left, right] = comparison_sides(operands[0]);
        return left.is_constant() ? grouped(right) + " >= " + sum(left + 1) : grouped(left) + " < " + grouped(right);
      }
      case Atom::Kind::All:
        return join(operands, " && ", [&](const Index& operand) { return condition(operand); });
    }
    bug("unknown atom");
  }

  const Spelling& spelling_;
  const Spelling::Variables& variable_;
};

}  // namespace

std::string_view Spelling::index_type(Range range) const { return type(fits_int(range) ? DType::I32 : DType::I64); }

std::string Spelling::expression(const Index& index, const Variables& variable) const {
  return IndexSpeller(*this, variable).number(index);
}

std::string Spelling::condition(const Index& index, const Variables& variable) const {
  return IndexSpeller(*this, variable).condition(index);
}

}  // namespace warpsmith::codegen
