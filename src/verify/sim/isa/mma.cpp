// A warp's MMAs: mma.sync and wmma.mma.
#include <cmath>

#include "verify/sim/isa/fragment.h"
#include "verify/sim/isa/table.h"

namespace warpsmith::sim {
namespace {

constexpr uint32_t kMaxOperandElements = 16 * 256;
constexpr uint32_t kMaxResultElements = 256;

/// `op.shape` is M, N and K; `op.from` the types of A, B and C; `op.list` the registers of D, A, B and C.
struct MmaFragments {
  explicit MmaFragments(const Op& op)
      : d{Fragment::Matrix::Accumulator, op.type, op.shape[0], op.shape[1]},
        a{Fragment::Matrix::A, op.from[0], op.shape[0], op.shape[2]},
        b{Fragment::Matrix::B, op.from[1], op.shape[1], op.shape[2]},
        c{Fragment::Matrix::Accumulator, op.from[2], op.shape[0], op.shape[1]} {}

  std::array<std::span<const Reg>, 4> registers(std::span<const Reg> list) const {
    return {list.first(d.registers()), list.subspan(d.registers(), a.registers()),
            list.subspan(d.registers() + a.registers(), b.registers()), list.last(c.registers())};
  }

  Fragment d, a, b, c;
};

/// `op.mode` asks for the count of differing bits, not of common ones.
void run_mma(Warp& warp, const Op& op, Mask lanes) {
  require_whole_warp(warp, op, lanes);
  MmaFragments fragments(op);
  auto [d, a, b, c] = fragments.registers(op.list);
  auto [m, n, k] = op.shape;
  std::array<float, kMaxOperandElements> left;
  std::array<float, kMaxOperandElements> right;
  std::array<float, kMaxResultElements> product;
  read_fragment(warp, fragments.a, a, left.data(), k, 1);
  read_fragment(warp, fragments.b, b, right.data(), 1, n);
  multiply_matrices(left.data(), right.data(), product.data(), m, n, k);
  for (uint32_t at = 0; op.mode != 0 && at < m * n; ++at) {
    product[at] *= -2;
    for (uint32_t i = 0; i < k; ++i) product[at] += left[at / n * k + i] + right[i * n + at % n];
  }
  accumulate(warp, fragments.d, d, fragments.c.type, c, product.data(), op.saturate);
}

void run_double_mma(Warp& warp, const Op& op, Mask lanes) {
  require_whole_warp(warp, op, lanes);
  MmaFragments fragments(op);
  std::array<std::span<const Reg>, 4> registers = fragments.registers(op.list);
  auto read = [&](const Fragment& fragment, std::span<const Reg> from) {
    std::vector<double> values(fragment.rows * fragment.columns);
    fragment.for_each([&](uint32_t holder, int, int lane, Fragment::Position at) {
      values[at.row * fragment.columns + at.column] = lane_value<double>(warp.rows + from[holder], lane);
    });
    return values;
  };
  std::vector<double> a = read(fragments.a, registers[1]);
  std::vector<double> b = read(fragments.b, registers[2]);
  std::vector<double> c = read(fragments.c, registers[3]);
  HostRounding rounding(op.rounding);
  uint32_t k = op.shape[2];
  fragments.d.for_each([&](uint32_t holder, int, int lane, Fragment::Position at) {
    double sum = c[at.row * op.shape[1] + at.column];
    for (uint32_t i = 0; i < k; ++i) sum = std::fma(a[at.row * k + i], b[at.column * k + i], sum);
    warp.write64(registers[0][holder], lane, std::bit_cast<uint64_t>(sum));
  });
}

bool types_agree(const Op& op) {
  auto [a, b, c] = op.from;
  auto accumulates_floats = [](Type type) { return type == Type::F16 || type == Type::F32; };
  if (a == Type::F64) return b == a && c == a && op.type == a;
  if (bits_of(a) != bits_of(b) || is_float(a) != is_float(b)) return false;
  return is_float(a) ? accumulates_floats(c) && accumulates_floats(op.type) : c == Type::S32 && op.type == Type::S32;
}

template <bool kWmma>
void translate_mma(Translator& t) {
  Op& op = t.op;
  take_warp_wide(t);
  op.shape = t.shape();
  // wmma's layouts matter only to its loads.
  int a_layout = t.require({"row", "col"});
  int b_layout = t.require({"row", "col"});
  if (!kWmma && (a_layout != 0 || b_layout != 1)) t.unsupported("a layout other than .row.col");
  op.saturate = t.take("satfinite");
  t.rounding();
  if (t.take("popc")) op.mode = t.require({"and", "xor"});

  auto accumulator_type = [&] { return t.type({Type::F16, Type::F32, Type::F64, Type::S32}); };
  auto operand_type = [&] {
    return t.type({Type::F16, Type::BF16, Type::TF32, Type::F64, Type::E4M3, Type::E5M2, Type::U8, Type::S8, Type::U4,
                   Type::S4, Type::B1});
  };
  op.type = accumulator_type();
  if (kWmma && (t.peek_type() == Type::F16 || t.peek_type() == Type::F32)) {
    op.from = {Type::F16, Type::F16, accumulator_type()};
  } else {
    op.from = {operand_type(), operand_type(), accumulator_type()};
  }
  MmaFragments fragments(op);
  auto [m, n, k] = op.shape;
  if (!types_agree(op) || !fragments.a.is_whole() || !fragments.b.is_whole() || m * n > kMaxResultElements ||
      std::max(m, n) * k > kMaxOperandElements) {
    t.unsupported("this shape with these types");
  }

  t.list_results(0, fragments.d.register_type(), fragments.d.registers());
  for (size_t index : {1, 2}) {
    const Fragment& fragment = index == 1 ? fragments.a : fragments.b;
    size_t end = op.list.size() + fragment.registers();
    t.list_sources(index, fragment.register_type(), kWmma ? fragment.wmma_registers() : fragment.registers());
    op.list.resize(end);
  }
  t.list_sources(3, fragments.c.register_type(), fragments.c.registers());
  t.emit(op.type == Type::F64 ? run_double_mma : run_mma);
}

}  // namespace

InstructionTable mma_instructions() { return {{"mma", translate_mma<false>}, {"wmma.mma", translate_mma<true>}}; }

}  // namespace warpsmith::sim
