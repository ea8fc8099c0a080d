#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "compiler/codegen/cuda/kernel.h"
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
    " while xor xor_eq linux unix errno stdin stdout stderr assert math_errhandling ws"
    " L_ctermid L_cuserid L_tmpnam P_tmpdir ";

class CudaSpelling : public Spelling {
 public:
  /// Macros have several capitals, or are in the list.
  std::string name(const std::string& name) const override {
    const auto is_capital = [](char c) { return c >= 'A' && c <= 'Z'; };
    const bool is_word = (name[0] >= 'a' && name[0] <= 'z') ||
                         (is_capital(name[0]) && std::none_of(name.begin() + 1, name.end(), is_capital));
    const bool plain = is_word && !name.starts_with("ws_") && !name.starts_with("cuda") &&
                       kReserved.find(" " + name + " ") == std::string::npos && !name.ends_with("Idx");
    return plain ? name : "ws_name_" + name;
  }

  std::string_view type(DType type) const override {
    constexpr std::string_view kTypes[] = {"bool",     "ws::u8",   "ws::i8",       "ws::i16",  "int",
                                           "ws::i64",  "ws::e4m3", "ws::e4m3fnuz", "ws::e5m2", "ws::f16",
                                           "ws::bf16", "float",    "double"};
    return kTypes[static_cast<int>(type)];
  }

  std::string literal(DType type, Scalar value) const override {
    if (type == DType::Bool) return value.integer != 0 ? "true" : "false";
    if (!is_float(type) && value.integer == INT64_MIN) return "ws::i64(1ULL << 63)";
    if (!is_float(type)) return std::to_string(value.integer) + (type == DType::I64 ? "LL" : "");
    if (!std::isfinite(value.real)) {
      return fmt::format("__uint_as_float({:#x} /* {} */)", std::bit_cast<uint32_t>(static_cast<float>(value.real)),
                         value.real);
    }
    if (type == DType::F64) return real_text(value.real);
    const std::string digits = fmt::format("{}", static_cast<float>(value.real));
    return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
  }

  std::string application(Op op, const Words& operands, DType from, DType to, bool approximate,
                          bool pinned) const override {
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
    if (op == Op::Neg && is_float(from)) return operands[0][0] == '-' ? operands[0].substr(1) : "-" + operands[0];
    if (op == Op::QuickExp2) return from == DType::F64 ? call("", "exp2") : call("ws::approximate", "flushed_exp2");
    if (op == Op::Round) return call("", "rint");
    if (op == Op::CopySign) return call("", "copysign");
    const bool in_cuda = info(op).takes == OpInfo::Takes::Floats && op != Op::Reciprocal && op != Op::Sigmoid;
    if (in_cuda) return call("", std::string(name) + (from == DType::F64 ? "" : "f"));
    return call("ws", name);
  }

  std::string helper(std::string_view name, const Words& constants, const Words& /*deduced*/) const override {
    return "ws::" + instance(name, constants);
  }
  std::string method(const std::string& /*type*/, const std::string& object, std::string_view name,
                     const Words& constants) const override {
    return object + "." + instance(name, constants) + "(";
  }
  std::string object(const std::string& type, const Words& fields) const override {
    return type + "{" + join(fields) + "}";
  }
  std::string empty_states(const std::string& /*type*/, int64_t /*count*/) const override { return ""; }
  bool is_strict() const override { return false; }
  std::string unroll(std::optional<int> times) const override {
    return times ? fmt::format("#pragma unroll {}", *times) : "#pragma unroll";
  }

 private:
  static std::string instance(std::string_view name, const Words& constants) {
    return std::string(name) + (constants.empty() ? "" : "<" + join(constants) + ">");
  }

  std::string conversion(Op op, const std::string& operand, DType from, DType to) const {
    if (op == Op::Bitcast) return fmt::format("ws::bitcast<{}, {}>({})", type(to), type(from), operand);
    if (op == Op::RoundTo && is_narrow_float(to)) return fmt::format("ws::round_to<{}>({})", type(to), operand);
    return compute_type(from) == compute_type(to) ? operand : fmt::format("ws::cast<{}>({})", value_type(to), operand);
  }
};

}  // namespace

const Spelling& cuda_spelling() {
  static const CudaSpelling spelling;
  return spelling;
}

}  // namespace warpsmith::codegen
