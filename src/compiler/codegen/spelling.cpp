#include "compiler/codegen/spelling.h"

#include <bit>
#include <climits>
#include <cmath>
#include <map>

#include "ir/index_text.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith::codegen {
namespace {

constexpr std::string_view kReserved =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl"
    " concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default"
    " delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long"
    " mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this"
    " thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t"
    " while xor xor_eq linux unix errno stdin stdout stderr assert math_errhandling ws ";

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
  explicit IndexSpeller(const std::function<std::string(const std::string&)>& variable) : variable_(variable) {}

  std::string sum(const Index& index, bool wide = false) const {
    wide = wide || needs_64_bits(index);
    const char* suffix = wide ? "LL" : "";
    std::string text;
    for (const auto& [factor, atom] : reading_order(index)) {
      text += text.empty() ? (factor < 0 ? "-" : "") : (factor < 0 ? " - " : " + ");
      const bool alone = index.as_atom() != nullptr;
      const std::string term = atom->kind >= Atom::Kind::Negative && !alone ? "(" + of(*atom) + ")" : of(*atom);
      if (std::abs(factor) != 1) {
        text += fmt::format("{} * {}{}", term, std::abs(factor), suffix);
      } else {
        text += wide ? "ws::i64(" + term + ")" : term;
      }
    }
    const int64_t constant = index.constant();
    if (text.empty()) return fmt::format("{}{}", constant, suffix);
    return constant == 0 ? text : fmt::format("{} {} {}{}", text, constant < 0 ? '-' : '+', std::abs(constant), suffix);
  }

 private:
  std::string call(std::string_view function, const Atom& atom) const {
    const bool wide = needs_64_bits(atom.operands[0]) || needs_64_bits(atom.operands[1]);
    const std::string_view type = wide ? "ws::i64" : "int";
    const std::string operands = sum(atom.operands[0], wide) + ", " + sum(atom.operands[1], wide);
    if (function == "quot" || function == "rem") {
      return fmt::format("ws::{}({})", function, wide || is_int(atom.operands[0]) ? operands : narrowed(atom));
    }
    return fmt::format("ws::{}<{}>({})", function, type, operands);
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
      return only != nullptr && only->kind >= Atom::Kind::Negative ? "(" + sum(index) + ")" : sum(index);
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
        return (fits_int(atom.range) ? "" : "1LL * ") + join(operands, " * ", grouped);
      case Atom::Kind::Min:
        return call("minimum", atom);
      case Atom::Kind::Max:
        return call("maximum", atom);
      case Atom::Kind::Negative: {
        const auto [left, right] = comparison_sides(operands[0]);
        return left.is_constant() ? grouped(right) + " >= " + sum(left + 1) : grouped(left) + " < " + grouped(right);
      }
      case Atom::Kind::All:
        return join(operands, " && ", [&](const Index& operand) { return sum(operand); });
    }
    bug("unknown atom");
  }

  const std::function<std::string(const std::string&)>& variable_;
};

std::string conversion(Op op, const std::string& operand, DType from, DType to) {
  if (op == Op::Bitcast) return fmt::format("ws::bitcast<{}, {}>({})", stored_type(to), stored_type(from), operand);
  if (op == Op::RoundTo && is_narrow_float(to)) return fmt::format("ws::round_to<{}>({})", stored_type(to), operand);
  return compute_type(from) == compute_type(to) ? operand : fmt::format("ws::cast<{}>({})", value_type(to), operand);
}

}  // namespace

std::string cuda_name(const std::string& name) {
  const bool plain = name[0] >= 'a' && name[0] <= 'z' && !name.starts_with("ws_") && !name.starts_with("cuda") &&
                     kReserved.find(" " + name + " ") == std::string::npos && !name.ends_with("Idx");
  return plain ? name : "ws_name_" + name;
}

std::string_view stored_type(DType type) {
  constexpr std::string_view kTypes[] = {"bool",     "ws::u8",   "ws::i8",  "ws::i16",  "int",   "ws::i64",
                                         "ws::e4m3", "ws::e5m2", "ws::f16", "ws::bf16", "float", "double"};
  return kTypes[static_cast<int>(type)];
}

std::string_view value_type(DType type) { return stored_type(compute_type(type)); }

std::string_view index_type(Range range) { return fits_int(range) ? "int" : "ws::i64"; }

std::string literal(DType type, Scalar value) {
  if (type == DType::Bool) return value.integer != 0 ? "true" : "false";
  if (!is_float(type)) return value.integer == INT64_MIN ? "ws::i64(1ULL << 63)" : std::to_string(value.integer);
  if (!std::isfinite(value.real)) {
    return fmt::format("__uint_as_float({:#x})", std::bit_cast<uint32_t>(static_cast<float>(value.real)));
  }
  if (type == DType::F64) return real_text(value.real);
  const std::string digits = fmt::format("{}", static_cast<float>(value.real));
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
}

std::string expression(const Index& index, const std::function<std::string(const std::string&)>& variable) {
  return IndexSpeller(variable).sum(index);
}

std::string application(Op op, const std::vector<std::string>& operands, DType from, DType to, bool approximate,
                        bool pinned) {
  if (converts(op)) return conversion(op, operands[0], from, to);
  if (op == Op::Where) return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
  const auto call = [&](std::string_view scope, std::string_view name) {
    return fmt::format("{}::{}({})", scope, name, join(operands));
  };
  const std::string_view name = info(op).name;
  if (pinned && is_float(from) && op <= Op::Mul)
    return call("", fmt::format("__{}{}_rn", from == DType::F64 ? 'd' : 'f', name));
  for (const Op fast :
       {Op::Div, Op::Exp, Op::Exp2, Op::Reciprocal, Op::Sqrt, Op::Sigmoid, Op::Tanh, Op::Erf, Op::Log1p}) {
    if (op == fast && approximate && from != DType::F64) return call("ws::approximate", name);
  }
  static const std::map<Op, std::string_view> symbols = {
      {Op::Add, "+"}, {Op::Sub, "-"},    {Op::Mul, "*"},       {Op::Div, "/"},  {Op::And, "&"},       {Op::Or, "|"},
      {Op::Xor, "^"}, {Op::Equal, "=="}, {Op::NotEqual, "!="}, {Op::Less, "<"}, {Op::LessEqual, "<="}};
  const bool wraps = !is_float(from) && op <= Op::Mul;
  if (symbols.contains(op) && !wraps) return fmt::format("{} {} {}", operands[0], symbols.at(op), operands[1]);
  if (op == Op::Neg && is_float(from)) return "-" + operands[0];
  if (op == Op::QuickExp2) return from == DType::F64 ? call("", "exp2") : call("ws::approximate", "flushed_exp2");
  if (op == Op::Round) return call("", "rint");
  if (op == Op::CopySign) return call("", "copysign");
  const bool in_cuda = info(op).takes == OpInfo::Takes::Floats && op != Op::Reciprocal && op != Op::Sigmoid;
  if (in_cuda) return call("", std::string(name) + (from == DType::F64 ? "" : "f"));
  return call("ws", name);
}

}  // namespace warpsmith::codegen
