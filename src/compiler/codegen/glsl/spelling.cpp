#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "compiler/codegen/glsl/kernel.h"
#include "ir/support/text.h"

namespace warpsmith::codegen {
namespace {

constexpr std::string_view kGlslKeywords =
    " active asm atomic_uint attribute bool break buffer case cast centroid class coherent common const continue"
    " default demote devicecoherent discard do double else enum extern external false filter fixed flat float for goto"
    " half highp if in inline inout input int interface invariant layout long lowp main mediump namespace noinline"
    " nonprivate noperspective out output packed partition patch precise precision public queuefamilycoherent readonly"
    " resource restrict return sample shadercallcoherent shared short sizeof smooth static struct subgroupcoherent"
    " subroutine superp switch template this true typedef uint uniform union unsigned using varying void volatile"
    " while workgroupcoherent writeonly ws ";

class GlslSpelling : public Spelling {
 public:
  /// The many names of types have a capital, end in "_t", or have "vec" or "mat" before a digit.
  std::string name(const std::string& name) const override {
    const auto is_plain = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_'; };
    const auto has = [&](std::string_view part) { return contains(name, part); };
    const bool is_type = name.ends_with("_t") || name == "sampler" ||
                         std::ranges::any_of(std::array{"vec2", "vec3", "vec4", "mat2", "mat3", "mat4"}, has);
    const bool is_reserved = name.starts_with("ws_") || name.starts_with("gl_") || name.starts_with("spirv_") ||
                             name[0] == '_' || contains(kGlslKeywords, " " + name + " ");
    return std::ranges::all_of(name, is_plain) && !is_type && !is_reserved ? name : "ws_name_" + name;
  }

  /// The narrow floats are no types of GLSL's. They only choose among helpers.
  std::string_view type(DType type) const override {
    constexpr std::string_view kTypes[] = {"bool",     "uint8_t", "int8_t", "int16_t", "int",   "int64_t", "e4m3",
                                           "e4m3fnuz", "e5m2",    "f16",    "bf16",    "float", "double"};
    return kTypes[static_cast<int>(type)];
  }

  std::string literal(DType stored, Scalar value) const override {
    if (stored == DType::Bool) return value.integer != 0 ? "true" : "false";
    if (stored == DType::I64) return value.integer == INT64_MIN ? "(1l << 63)" : std::to_string(value.integer) + "l";
    if (stored == DType::I32) return std::to_string(value.integer);
    if (!is_float(stored)) return fmt::format("{}({})", type(stored), value.integer);
    // glslang reads digits as a double, and takes what is near the ends of a type's range for zero or infinity.
    const double size = std::abs(value.real);
    if (size != 0 && !(size > 1e-37 && size < 1e38)) {
      if (stored == DType::F64)
        return fmt::format("uint64BitsToDouble({:#x}ul /* {} */)", std::bit_cast<uint64_t>(value.real), value.real);
      const auto single = static_cast<float>(value.real);
      return fmt::format("uintBitsToFloat({:#x}u /* {} */)", std::bit_cast<uint32_t>(single), single);
    }
    const std::string digits =
        stored == DType::F64 ? fmt::format("{}", value.real) : fmt::format("{}", static_cast<float>(value.real));
    return digits + (digits.find_first_of(".e") == std::string::npos ? ".0" : "") + (stored == DType::F64 ? "lf" : "");
  }

  std::string application(Op op, const Words& operands, DType from, DType to, bool approximate,
                          bool pinned) const override {
    if (converts(op)) return conversion(op, operands[0], from, to);
    if (op == Op::Where) return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
    const auto call = [&](std::string_view prefix) {
      return fmt::format("ws::{}{}<{}>({})", prefix, info(op).name, value_type(from), join(operands));
    };
    if (pinned && is_float(from) && op <= Op::Mul) return call("pinned_");
    for (const Op fast : {Op::Div, Op::Exp, Op::Exp2, Op::Reciprocal, Op::Sqrt, Op::Sigmoid, Op::Tanh}) {
      if (op == fast && approximate && from != DType::F64) return call("approximate_");
    }
    static const std::map<Op, std::string_view> symbols = {
        {Op::Add, "+"}, {Op::Sub, "-"},    {Op::Mul, "*"},       {Op::And, "&"},  {Op::Or, "|"},
        {Op::Xor, "^"}, {Op::Equal, "=="}, {Op::NotEqual, "!="}, {Op::Less, "<"}, {Op::LessEqual, "<="}};
    // A compiler may take a value to be equal to itself, which NaN is not.
    const bool is_wide_order = from == DType::I64 && (op == Op::Less || op == Op::LessEqual);
    if (symbols.contains(op) && from != DType::Bool && !is_wide_order && !(is_float(from) && info(op).gives_bool))
      return fmt::format("{} {} {}", operands[0], symbols.at(op), operands[1]);
    return call("");
  }

  std::string helper(std::string_view name, const Words& constants, const Words& deduced) const override {
    Words all = constants;
    all.insert(all.end(), deduced.begin(), deduced.end());
    return fmt::format("ws::{}{}", name, all.empty() ? "" : "<" + join(all) + ">");
  }
  std::string method(const std::string& type, const std::string& object, std::string_view name,
                     const Words& constants) const override {
    return fmt::format("{}({}{}", helper(fmt::format("state_{}", name), constants, {type}), object,
                       name == "mean_or_nan" ? "" : ", ");
  }
  std::string object(const std::string& type, const Words& fields) const override {
    return fields.empty() ? "ws::empty<" + type + ">()" : type + "(" + join(fields) + ")";
  }
  std::string empty_states(const std::string& type, int64_t count) const override {
    return fmt::format(" = ws::empty<{}, {}>()", type, count);
  }
  bool is_strict() const override { return true; }
  std::string unroll(std::optional<int> times) const override {
    return !times ? "[[unroll]]" : *times == 1 ? "[[dont_unroll]]" : fmt::format("[[partial_count({})]]", *times);
  }

 private:
  std::string conversion(Op op, const std::string& operand, DType from, DType to) const {
    if (op == Op::Bitcast) return fmt::format("ws::widen<{}>(ws::narrow<{}>({}))", type(to), type(from), operand);
    const std::string cast = compute_type(from) == compute_type(to)
                                 ? operand
                                 : fmt::format("ws::cast<{}, {}>({})", value_type(to), value_type(from), operand);
    return op == Op::RoundTo && is_narrow_float(to) ? fmt::format("ws::round_to<{}>({})", type(to), cast) : cast;
  }
};

}  // namespace

const Spelling& glsl_spelling() {
  static const GlslSpelling spelling;
  return spelling;
}

}  // namespace warpsmith::codegen
