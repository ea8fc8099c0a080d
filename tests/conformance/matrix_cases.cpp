// Tensor cores. Shared memory is full of random elements, so any wrong address or fragment layout changes the result.
#include <bit>

#include "conformance/case.h"

namespace warpsmith::conformance {
namespace {

int element_bits(std::string_view type) {
  const FloatFormat format(type);
  return format.exponent_bits > 0 ? format.bits() : std::stoi(std::string(type.substr(1)));
}

/// Declares `count` registers for a thread, and fills them from the input at `offset` or writes them to the output.
std::string load_registers(std::string_view name, int count, int bits, int offset) {
  std::string text = ptx(".reg .b$0 $1<$2>; mad.wide.u32 %d0, %t, $3, %in;\n", bits, name, count, count * bits / 8);
  for (int i = 0; i < count; ++i) text += ptx("ld.global.b$0 $1$2, [%d0+$3];\n", bits, name, i, offset + i * bits / 8);
  return text;
}

std::string store_registers(std::string_view name, int count, int bits) {
  std::string text = ptx("mad.wide.u32 %d0, %t, $0, %out;\n", count * bits / 8);
  for (int i = 0; i < count; ++i) text += ptx("st.global.b$0 [%d0+$3], $1$2;\n", bits, name, i, i * bits / 8);
  return text;
}

struct Mma {
  int m, n, k;
  std::string a, b, sum;

  std::string shape() const { return ptx("m$0n$1k$2", m, n, k); }
  int register_bits() const { return sum == "f64" ? 64 : 32; }
};

/// A, B and the accumulator, each in `bytes`. Real elements show the precision of the sums, and whole ones all else.
std::function<std::string(Random&)> three_operands(const Mma& mma, int bytes, bool real) {
  return [=](Random& random) {
    std::string data;
    for (const std::string& type : {mma.a, mma.b, mma.sum})
      data += (real ? real_elements : exact_elements)(type, bytes, random);
    return data;
  };
}

/// The manual promises single precision and no order or rounding: one unit in the last place of the largest possible
/// sum, for each term.
Tolerance sum_of_terms(int k) { return {.absolute = (k + 1) * (k + 1) * 0x1p-23}; }

void add_mma(Cases& cases, const Mma& p, std::string_view options = "", bool real = false) {
  constexpr int kBytes = 2048;
  const int bits = p.register_bits();
  const int a = p.m * p.k * element_bits(p.a) / 32 / bits;
  const int b = p.n * p.k * element_bits(p.b) / 32 / bits;
  const int c = p.m * p.n * element_bits(p.sum) / 32 / bits;
  const std::string opcode = ptx("mma.sync.aligned.$0.row.col.$1.$2.$3.$1$4", p.shape(), p.sum, p.a, p.b, options);
  cases.push_back({.name = opcode + (real ? "/real" : ""),
                   .body = load_registers("a", a, bits, 0) + load_registers("b", b, bits, kBytes) +
                           load_registers("c", c, bits, 2 * kBytes) +
                           ptx("$0 $1, $2, $3, $1;\n", opcode, register_list("c", c), register_list("a", a),
                               register_list("b", b)) +
                           store_registers("c", c, bits),
                   .input = three_operands(p, kBytes, real),
                   .output_bytes = 32 * c * bits / 8,
                   .result = p.sum,
                   .tolerance = real && p.sum != "f64" ? sum_of_terms(p.k) : Tolerance{},
                   .threads = 32});
}

void add_warp_mmas(Cases& cases) {
  for (const int k : {8, 16}) {
    for (const std::string& sum : words("f16 f32")) add_mma(cases, {16, 8, k, "f16", "f16", sum});
    add_mma(cases, {16, 8, k, "bf16", "bf16", "f32"});
    add_mma(cases, {16, 8, k / 2, "tf32", "tf32", "f32"});
    add_mma(cases, {16, 8, k, "f64", "f64", "f64"});
    add_mma(cases, {k, 8, 4, "f64", "f64", "f64"});
  }
  for (const std::string& type : words("f16 bf16 tf32"))
    add_mma(cases, {16, 8, 256 / element_bits(type), type, type, "f32"}, "", true);
  for (const std::string& rounding : words(".rn .rz .rm .rp"))
    add_mma(cases, {8, 8, 4, "f64", "f64", "f64"}, rounding, true);
  for (const std::string& a : words("e4m3 e5m2")) {
    for (const std::string& b : words("e4m3 e5m2")) add_mma(cases, {16, 8, 32, a, b, "f32"});
  }
  add_mma(cases, {16, 8, 32, "e4m3", "e5m2", "f16"});
  for (const auto& [m, k] : {std::pair{8, 16}, std::pair{16, 16}, std::pair{16, 32}}) {
    for (const std::string& a : words("u s")) {
      for (const std::string& b : words("u s")) add_mma(cases, {m, 8, k, a + "8", b + "8", "s32"});
      add_mma(cases, {m, 8, 2 * k, a + "4", "s4", "s32"});
    }
    add_mma(cases, {m, 8, k, "s8", "u8", "s32"}, ".satfinite");
    for (const std::string& operation : words(".and.popc .xor.popc"))
      add_mma(cases, {m, 8, 8 * k, "b1", "b1", "s32"}, operation);
  }
}

/// Fragments are opaque, so only what is stored counts.
void add_wmma(Cases& cases, const Mma& p, const std::string& a_layout, const std::string& b_layout) {
  constexpr int kBytes = 12288;
  constexpr int kStride = 64;
  const int bits = p.register_bits();
  const auto fragment = [&](std::string_view name, int elements, const std::string& type) {
    const int count = type == "f16" && name != "c" ? 8 : elements * element_bits(type) / 32 / bits;
    return std::pair{ptx(".reg .b$0 $1<$2>; ", bits, name, count), register_list(name, count)};
  };
  const auto [declare_a, a] = fragment("a", p.m * p.k, p.a);
  const auto [declare_b, b] = fragment("b", p.n * p.k, p.b);
  const auto [declare_c, c] = fragment("c", p.m * p.n, p.sum);
  const std::string types = p.a == "f16" ? ptx("$0.$0", p.sum) : ptx("$0.$1.$2.$0", p.sum, p.a, p.b);
  const std::string opcode = ptx("wmma.mma.sync.aligned.$0.$1.$2.$3", a_layout, b_layout, p.shape(), types);
  const std::string_view load = "wmma.load.$0.sync.aligned.$1.$2.global.$3 $4, [%in+$5], $6;\n";
  cases.push_back({.name = opcode,
                   .body = declare_a + declare_b + declare_c + ptx(load, "a", a_layout, p.shape(), p.a, a, 0, kStride) +
                           ptx(load, "b", b_layout, p.shape(), p.b, b, kBytes, kStride) +
                           ptx(load, "c", b_layout, p.shape(), p.sum, c, 2 * kBytes, kStride) +
                           ptx("$0 $1, $2, $3, $1;\nwmma.store.d.sync.aligned.$4.$5.global.$6 [%out], $1;", opcode, c,
                               a, b, a_layout, p.shape(), p.sum),
                   .input = three_operands(p, kBytes, false),
                   .output_bytes = p.m * p.n * element_bits(p.sum) / 8,
                   .result = p.sum,
                   .threads = 32});
}

void add_wmmas(Cases& cases) {
  for (const std::string& a : words("row col")) {
    for (const std::string& b : words("row col")) {
      for (const auto& [m, n] : {std::pair{16, 16}, std::pair{32, 8}, std::pair{8, 32}}) {
        add_wmma(cases, {m, n, 16, "f16", "f16", a == b ? "f32" : "f16"}, a, b);
        add_wmma(cases, {m, n, 16, "bf16", "bf16", "f32"}, a, b);
        add_wmma(cases, {m, n, 16, a == b ? "s8" : "u8", a == b ? "s8" : "u8", "s32"}, a, b);
      }
      add_wmma(cases, {16, 16, 8, "tf32", "tf32", "f32"}, a, b);
      add_wmma(cases, {8, 8, 4, "f64", "f64", "f64"}, a, b);
    }
  }
  add_wmma(cases, {8, 8, 32, "s4", "s4", "s32"}, "row", "col");
}

void add_matrix_moves(Cases& cases) {
  constexpr int kBytes = 4096;
  const auto input = [](Random& random) { return random_bytes(2 * kBytes, random); };
  const std::string row = "mul.lo.u32 %r0, %lane, 37; and.b32 %r0, %r0, 255; mad.lo.u32 %r0, %r0, 16, %tile;\n";
  for (const int count : {1, 2, 4}) {
    for (const std::string& form : expand(ptx("matrix.sync.aligned.m8n8.x$0(|.trans).shared.b16", count))) {
      const std::string start = stage_input(kBytes) + row + load_registers("a", count, 32, kBytes);
      const std::string list = register_list("a", count);
      cases.push_back({.name = "ld" + form,
                       .body = start + ptx("ld$0 $1, [%r0];\n", form, list) + store_registers("a", count, 32),
                       .input = input,
                       .output_bytes = 128 * 4 * count,
                       .shared_bytes = kBytes});
      cases.push_back({.name = "st" + form,
                       .body = start + ptx("st$0 [%r0], $1;\n", form, list) + dump_tile(kBytes),
                       .input = input,
                       .output_bytes = kBytes,
                       .shared_bytes = kBytes});
    }
  }
  add_lanewise(cases, "movmatrix.sync.aligned.m8n8.trans.b16", "", "b32 b32");
}

constexpr int kOperandBytes = 16384;

/// An operand in shared memory, as its descriptor has it.
struct SharedOperand {
  int swizzle = 128;
  bool transposed = false;  // M- or N-major
  int start = 0;
  int base_offset = 0;
  int spread = 1;  // multiplies both strides

  std::string name() const { return ptx("$0-major-swizzle$1", transposed ? "mn" : "k", swizzle); }

  /// Sets the register for an operand that lies `offset` bytes into shared memory.
  std::string describe(std::string_view target, int offset) const {
    const uint64_t leading = spread * (swizzle == 0 ? 128 : 16 * swizzle);
    const uint64_t stride = spread * (swizzle == 0 ? 256 : 8 * swizzle);
    const uint64_t mode = swizzle == 0 ? 0 : 8 - std::countr_zero(static_cast<unsigned>(swizzle));
    const uint64_t fields =
        mode << 62 | static_cast<uint64_t>(base_offset) << 49 | stride >> 4 << 32 | leading >> 4 << 16;
    return ptx("add.u32 %r0, %tile, $1; bfe.u32 %r0, %r0, 4, 14; cvt.u64.u32 $0, %r0; or.b64 $0, $0, $2U;\n", target,
               offset + start, fields);
  }
};

struct Wgmma {
  Mma mma;
  SharedOperand a, b;
  bool a_in_registers = false;
  std::string scales = "1, 1, 1";
  bool real = false;
  std::string options;
};

Case wgmma_case(const Wgmma& g, std::string_view variant) {
  const Mma& p = g.mma;
  const int count = p.n * element_bits(p.sum) / 64;
  const std::string opcode = ptx("wgmma.mma_async.sync.aligned.$0.$1.$2.$3$4", p.shape(), p.sum, p.a, p.b, g.options);
  std::string operands =
      ptx("$0, $1, %d2, $2", register_list("c", count), g.a_in_registers ? "{a0, a1, a2, a3}" : "%d1",
          p.sum == "s32" ? g.scales.substr(0, 1) : g.scales);
  if (element_bits(p.a) == 16)
    operands += ptx(g.a_in_registers ? ", $1" : ", $0, $1", int{g.a.transposed}, int{g.b.transposed});
  const int sum_bytes = 128 * count * 4;
  return {.name = ptx("$0/a-$1/b-$2$3", opcode, g.a_in_registers ? "registers" : g.a.name(), g.b.name(), variant),
          .body = stage_input(2 * kOperandBytes) + g.a.describe("%d1", 0) + g.b.describe("%d2", kOperandBytes) +
                  load_registers("a", 4, 32, 0) + load_registers("c", count, 32, 2 * kOperandBytes) +
                  ptx("wgmma.fence.sync.aligned;\n$0 $1;\n", opcode, operands) +
                  "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;\n" +
                  store_registers("c", count, 32),
          .input =
              [=](Random& random) {
                const auto make = g.real ? real_elements : exact_elements;
                std::string data = make(p.a, kOperandBytes, random);
                data += make(p.b, kOperandBytes, random);
                return data + make(p.sum, sum_bytes, random);
              },
          .output_bytes = sum_bytes,
          .result = p.sum,
          .tolerance = g.real ? sum_of_terms(p.k) : Tolerance{},
          .shared_bytes = 2 * kOperandBytes};
}

/// One step of a wgmma whose operands come by TMA, laid out as the descriptors of `SharedOperand` expect.
void add_loaded_wgmma(Cases& cases, int swizzle, bool transposed) {
  const SharedOperand operand = {swizzle, transposed};
  Case loaded = wgmma_case({{64, 64, 16, "bf16", "bf16", "f32"}, operand, operand}, "/by-tma");
  const int across = std::max(swizzle, 16) / 2;
  Executable::TensorMap map{.dtype = DType::BF16, .swizzle = swizzle};
  // The input is a matrix of 256 rows of 64 elements; the last dimension chooses between A and B.
  map.sizes = transposed ? Extents{across, 16, 64 / across, 1, 2} : Extents{across, 8, swizzle == 0 ? 2 : 1, 8, 2};
  map.strides = {1, 64, across, 512, kOperandBytes / 2};
  map.box = map.sizes;
  map.box.back() = 1;
  const int64_t bytes = 2 * map.box[0] * map.box[1] * map.box[2] * map.box[3];
  const std::string_view copy =
      "@%p0 cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%tile+$0], [%map, {0, 0, 0, 0, $1}], [%barrier];\n";
  loaded.body = make_barrier(1) + ptx("@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%barrier], $0;\n", 2 * bytes) +
                ptx(copy, 0, 0) + ptx(copy, kOperandBytes, 1) + wait_for_phase(0) +
                loaded.body.substr(stage_input(2 * kOperandBytes).size());
  loaded.maps = {map};
  cases.push_back(std::move(loaded));
}

void add_group_layouts(Cases& cases, int swizzle) {
  const Mma halves = {64, 80, 16, "f16", "f16", "f32"};
  const Mma narrow = {64, 16, 16, "bf16", "bf16", "f32"};
  for (const bool a_transposed : {false, true}) {
    for (const bool b_transposed : {false, true})
      cases.push_back(wgmma_case({halves, {swizzle, a_transposed}, {swizzle, b_transposed}}, ""));
    const auto add = [&](SharedOperand operand, std::string_view variant) {
      operand.swizzle = swizzle;
      operand.transposed = a_transposed;
      cases.push_back(wgmma_case({narrow, operand, operand}, variant));
    };
    add({.spread = 2}, "/spread");
    add({.start = 1024 + (swizzle > 32 && !a_transposed ? swizzle - 32 : 0)}, "/advanced");
    if (swizzle > 0) add({.start = 384}, "/unaligned-start");
    if (swizzle > 0) add({.start = 384, .base_offset = 3}, "/base-offset");
    cases.push_back(wgmma_case({narrow, {}, {swizzle, a_transposed}, true}, ""));
    add_loaded_wgmma(cases, swizzle, a_transposed);
  }
  for (const Mma& p : {Mma{64, 24, 8, "tf32", "tf32", "f32"}, Mma{64, 24, 32, "e4m3", "e5m2", "f32"},
                       Mma{64, 24, 32, "s8", "u8", "s32"}}) {
    cases.push_back(wgmma_case({p, {swizzle}, {swizzle}}, ""));
  }
}

void add_wgmmas(Cases& cases) {
  for (const int swizzle : {0, 32, 64, 128}) add_group_layouts(cases, swizzle);
  for (const Mma& p : {Mma{64, 8, 16, "f16", "f16", "f16"}, Mma{64, 256, 16, "bf16", "bf16", "f32"},
                       Mma{64, 32, 8, "tf32", "tf32", "f32"}, Mma{64, 32, 32, "e5m2", "e4m3", "f16"},
                       Mma{64, 32, 32, "e4m3", "e4m3", "f32"}, Mma{64, 32, 32, "u8", "s8", "s32"}}) {
    for (const bool in_registers : {false, true}) cases.push_back(wgmma_case({p, {64}, {64}, in_registers}, ""));
  }
  cases.push_back(wgmma_case({.mma = {64, 16, 256, "b1", "b1", "s32"}, .options = ".and.popc"}, ""));
  cases.push_back(wgmma_case({.mma = {64, 16, 32, "s8", "s8", "s32"}, .options = ".satfinite"}, ""));
  for (const std::string& scales : expand("(0|1),(1|-1),(1|-1)"))
    cases.push_back(wgmma_case({.mma = {64, 8, 16, "bf16", "bf16", "f32"}, .scales = scales}, "/scales" + scales));
  for (const std::string& type : words("f16 bf16 tf32"))
    cases.push_back(wgmma_case({.mma = {64, 8, 256 / element_bits(type), type, type, "f32"}, .real = true}, "/real"));
}

}  // namespace

void add_matrix_cases(Cases& cases) {
  add_warp_mmas(cases);
  add_wmmas(cases);
  add_matrix_moves(cases);
  add_wgmmas(cases);
}

}  // namespace warpsmith::conformance
