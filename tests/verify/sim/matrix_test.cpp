// Tensor-core instructions, with operands laid out here from the manual's formulas.
#include <fmt/core.h>

#include "verify/sim/harness.h"
#include "verify/sim/isa/floats.h"

namespace warpsmith::sim {
namespace {

struct TestMatrix {
  TestMatrix(Type type, int rows, int columns, uint32_t seed)
      : type(type),
        columns(columns),
        values(small_integers(rows * columns, is_signed(type) || is_float(type) ? -4 : 0, type == Type::B1 ? 1 : 4,
                              seed)) {}

  float at(int row, int column) const { return values[row * columns + column]; }

  /// Writes one element at a bit offset into zeroed memory.
  void put(std::vector<uint8_t>& bytes, size_t bit, int row, int column) const {
    float value = at(row, column);
    uint64_t bits = is_float(type) ? float_bits(value, type) : static_cast<int64_t>(value);
    for (int i = 0; i < bits_of(type); ++i) bytes.at((bit + i) / 8) |= (bits >> i & 1) << (bit + i) % 8;
  }

  Type type;
  int columns;
  std::vector<float> values;
};

/// `b` holds B's transpose.
float dot(const TestMatrix& a, const TestMatrix& b, int m, int n) {
  float sum = 0;
  for (int k = 0; k < a.columns; ++k) sum += a.at(m, k) * b.at(n, k);
  return sum;
}

double element_at(const uint8_t* bytes, Type type, size_t index) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes + index * bytes_of(type), bytes_of(type));
  return is_float(type) ? float_value(bits, type) : static_cast<int32_t>(bits);
}

/// Each thread has 256 bytes of the buffer at %rd0: a quarter for each of A and B, and half for the result.
constexpr size_t kThreadBytes = 256;
constexpr const char* kPrologue =
    ".reg .b32 a<8>, b<8>, c<32>; .reg .b64 wa<8>, wb<8>, wc<8>; mad.wide.u32 %rd0, %r15, 256, %rd15;";

struct Registers {
  Registers(const char* name, int count, int offset, bool wide = false) {
    for (int i = 0; i < count; ++i) {
      std::string one = fmt::format("{}{}{}", wide ? "w" : "", name, i);
      std::string place = fmt::format("[%rd0+{}]", offset + i * (wide ? 8 : 4));
      list += (i == 0 ? "{" : ",") + one + (i + 1 == count ? "}" : "");
      load += fmt::format("ld.b{} {}, {};", wide ? 64 : 32, one, place);
      store += fmt::format("st.b{} {}, {};", wide ? 64 : 32, place, one);
    }
  }
  std::string list, load, store;
};

void put_a_fragments(std::vector<uint8_t>& bytes, const TestMatrix& a, int threads) {
  int run = std::max(1, 32 / bits_of(a.type));
  for (int t = 0; t < threads; ++t) {
    for (int i = 0; i < a.columns / 2; ++i) {
      a.put(bytes, t * kThreadBytes * 8 + i * bits_of(a.type), t / 32 * 16 + t % 32 / 4 + i / run % 2 * 8,
            i / run / 2 * 4 * run + t % 4 * run + i % run);
    }
  }
}

void expect_accumulators(const uint8_t* bytes, Type type, const TestMatrix& a, const TestMatrix& b, int threads, int n,
                         float scale) {
  for (int t = 0; t < threads; ++t) {
    for (int i = 0; i < n / 2; ++i) {
      ASSERT_EQ(element_at(bytes + t * kThreadBytes + 128, type, i),
                scale * dot(a, b, t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8, i / 4 * 8 + t % 4 * 2 + i % 2))
          << "thread " << t << " element " << i;
    }
  }
}

struct ProductTypes {
  Type a, b, d;
  int k;
};

TEST(Matrices, MmaInEveryType) {
  using enum Type;
  for (auto [a_type, b_type, d_type, k] : std::initializer_list<ProductTypes>{{F16, F16, F32, 16},
                                                                              {F16, F16, F16, 8},
                                                                              {BF16, BF16, F32, 16},
                                                                              {TF32, TF32, F32, 8},
                                                                              {TF32, TF32, F32, 4},
                                                                              {E4M3, E5M2, F32, 32},
                                                                              {S8, U8, S32, 32},
                                                                              {U4, S4, S32, 64},
                                                                              {B1, B1, S32, 256},
                                                                              {F64, F64, F64, 8}}) {
    TestMatrix a(a_type, 16, k, 1);
    TestMatrix b(b_type, 8, k, 2);
    int run = std::max(1, 32 / bits_of(a_type));
    std::vector<uint8_t> bytes(32 * kThreadBytes);
    put_a_fragments(bytes, a, 32);
    for (int t = 0; t < 32; ++t) {
      for (int i = 0; i < k / 4; ++i) {
        b.put(bytes, (t * kThreadBytes + 64) * 8 + i * bits_of(b_type), t / 4,
              i / run * 4 * run + t % 4 * run + i % run);
      }
    }
    bool wide = a_type == F64;
    Registers ra("a", k / 2 / run, 0, wide);
    Registers rb("b", k / 4 / run, 64, wide);
    Registers rc("c", d_type == F16 ? 2 : 4, 128, wide);
    std::string mma =
        fmt::format("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{3}.{1}{4} {5}, {6}, {7}, {5};", k, name_of(d_type),
                    name_of(a_type), name_of(b_type), a_type == B1 ? ".and.popc" : "", rc.list, ra.list, rb.list);
    SCOPED_TRACE(mma);
    Module module = ptx_kernel(kPrologue + ra.load + rb.load + rc.load + mma + mma + rc.store);
    Call call(module, "k", 1, 32);
    uint8_t* result = call.buffer(bytes);
    call.run_clean();
    expect_accumulators(result, d_type, a, b, 32, 8, 2);
  }
}

constexpr int kLeading = 2048, kStride = 1024, kOperandBytes = 16384;

/// The manual's canonical layouts, for a swizzle of `span` bytes.
void put_shared_operand(std::vector<uint8_t>& bytes, size_t start, const TestMatrix& matrix, int rows, int span,
                        bool transposed) {
  int bits = bits_of(matrix.type);
  for (int row = 0; row < rows; ++row) {
    for (int k = 0; k < matrix.columns; ++k) {
      int along = (transposed ? row : k) * bits / 8;
      int across = transposed ? k : row;
      bool swaps_strides = transposed && span == 16;
      int address = along % span + along / span * (swaps_strides ? kStride : kLeading * (transposed ? 1 : 4)) +
                    across % 8 * span + across / 8 * (swaps_strides ? kLeading * 4 : kStride);
      address ^= (address >> 7) % (span / 16) << 4;
      matrix.put(bytes, (start + address) * 8 + (transposed ? 0 : k * bits % 8), row, k);
    }
  }
}

void check_wgmma(const ProductTypes& types, int span, bool transposed, bool a_in_registers) {
  constexpr int kN = 48;
  constexpr size_t kImage = 128 * kThreadBytes;
  TestMatrix a(types.a, 64, types.k, 3);
  TestMatrix b(types.b, kN, types.k, 4);
  std::vector<uint8_t> bytes(kImage + 2 * kOperandBytes);
  put_a_fragments(bytes, a, 128);
  put_shared_operand(bytes, kImage, a, 64, span, transposed);
  put_shared_operand(bytes, kImage + kOperandBytes, b, kN, span, transposed);

  uint64_t mode = span == 16 ? 0 : span == 128 ? 1 : span == 64 ? 2 : 3;
  uint64_t descriptor = mode << 62 | uint64_t{kStride / 16} << 32 | (span == 16 ? 4 : 1) * kLeading / 16 << 16;
  Registers ra("a", 4, 0);
  Registers rc("c", kN * bits_of(types.d) / 64, 128);
  std::string tail = is_float(types.d) ? ", -1, 1" : "";
  for (int i = a_in_registers; bits_of(types.a) == 16 && i < 2; ++i) tail += transposed ? ", 1" : ", 0";
  auto wgmma = [&](int adds) {
    return fmt::format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{}{} {}, {}, %rd2, {}{};", kN, types.k,
                       name_of(types.d), name_of(types.a), name_of(types.b), types.a == Type::B1 ? ".and.popc" : "",
                       rc.list, a_in_registers ? ra.list : "%rd1", adds, tail);
  };
  SCOPED_TRACE(fmt::format("span {}: {}", span, wgmma(1)));
  Module module = ptx_kernel(
      kPrologue + ra.load +
          fmt::format(
              "mov.u32 %r1, tiles; mad.lo.u32 %r2, %r15, 256, %r1; mov.u32 %r3, 0; mov.u64 %rd3, %rd0;"
              "COPY: cp.async.cg.shared.global [%r2], [%rd3+{}], 16; add.u32 %r2, %r2, 16; add.u64 %rd3, %rd3, 16;"
              "add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 16; @%p0 bra COPY; cp.async.wait_all; fence.proxy.async; "
              "bar.sync 0;"
              "shr.u32 %r1, %r1, 4; mad.wide.u32 %rd1, %r1, 1, {}; add.u64 %rd2, %rd1, {}; wgmma.fence.sync.aligned;",
              kImage, descriptor, kOperandBytes / 16) +
          wgmma(1) + wgmma(0) + wgmma(1) + "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" +
          rc.store,
      ".shared .align 1024 .b8 tiles[32768];");
  Call call(module, "k", 1, 128);
  uint8_t* result = call.buffer(bytes);
  call.run_clean();
  expect_accumulators(result, types.d, a, b, 128, kN, is_float(types.d) ? -2 : 2);
}

TEST(Matrices, WgmmaInEverySwizzleAndMajor) {
  for (int span : {16, 32, 64, 128}) {
    for (bool transposed : {false, true}) check_wgmma({Type::BF16, Type::BF16, Type::F32, 16}, span, transposed, false);
  }
}

TEST(Matrices, WgmmaInEveryTypeWithAFromRegistersOrMemory) {
  using enum Type;
  for (const ProductTypes& types : std::initializer_list<ProductTypes>{
           {F16, F16, F16, 16}, {TF32, TF32, F32, 8}, {E5M2, E4M3, F32, 32}, {U8, S8, S32, 32}, {B1, B1, S32, 256}}) {
    for (bool a_in_registers : {false, true}) check_wgmma(types, 64, false, a_in_registers);
  }
}

TEST(Matrices, WmmaInEveryShapeAndLayout) {
  for (auto [m, n] : {std::pair{16, 16}, {32, 8}, {8, 32}}) {
    for (bool row_major : {true, false}) {
      TestMatrix a(Type::F16, m, 16, 5);
      TestMatrix b(Type::F16, n, 16, 6);
      std::vector<uint8_t> bytes(4096 + 32 * 40 * 4);
      for (int k = 0; k < 16; ++k) {
        for (int i = 0; i < m; ++i) a.put(bytes, 16 * (row_major ? i * 32 + k : k * 32 + i), i, k);
        for (int i = 0; i < n; ++i) b.put(bytes, 16 * (1024 + (row_major ? k * 32 + i : i * 32 + k)), i, k);
      }
      Module module = ptx_kernel(
          kPrologue + fmt::format("wmma.load.a.sync.aligned.{0}.{1}.global.f16 {2}, [%rd15], 32; "
                                  "wmma.load.b.sync.aligned.{0}.{1}.f16 {3}, [%rd15+2048], 32;"
                                  "wmma.load.c.sync.aligned.{0}.{1}.f32 {4}, [%rd15+4096]; "
                                  "wmma.mma.sync.aligned.{0}.{0}.{1}.f32.f32 {4}, {2}, {3}, {4};"
                                  "wmma.store.d.sync.aligned.{0}.{1}.f32 [%rd15+4096], {4}, 40;",
                                  row_major ? "row" : "col", fmt::format("m{}n{}k16", m, n), Registers("a", 8, 0).list,
                                  Registers("b", 8, 0).list, Registers("c", 8, 0).list));
      Call call(module, "k", 1, 32);
      uint8_t* result = call.buffer(bytes) + 4096;
      call.run_clean();
      for (int i = 0; i < m * n; ++i) {
        ASSERT_EQ(element_at(result, Type::F32, row_major ? i / n * 40 + i % n : i % n * 40 + i / n),
                  dot(a, b, i / n, i % n));
      }
    }
  }
}

TEST(Matrices, StmatrixThenTransposedLdmatrix) {
  Module module = ptx_kernel(
      "mov.u32 %r1, tile; mad.lo.u32 %r1, %r15, 16, %r1; mad.lo.u32 %r2, %r15, 0x20002, 0x10000; add.u32 %r3, %r2, "
      "0x400040;"
      "stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r1], {%r2, %r3}; ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 "
      "{%r4, %r5}, [%r1];"
      "movmatrix.sync.aligned.m8n8.trans.b16 %r6, %r3; mov.u32 %r1, tile; mad.lo.u32 %r1, %r15, 4, %r1; ld.shared.u32 "
      "%r7, [%r1];"
      "mad.wide.u32 %rd0, %r15, 16, %rd15; st.global.v4.u32 [%rd0], {%r4, %r5, %r6, %r7};",
      ".shared .align 16 .b8 tile[256];");
  Call call(module, "k", 1, 32);
  auto* y = call.output<uint16_t>(32 * 8);
  call.run_clean();
  for (int lane = 0; lane < 32; ++lane, y += 8) {
    int first = lane % 4 * 16 + lane / 4;
    EXPECT_THAT(std::vector(y, y + 8), testing::ElementsAre(first, first + 8, first + 64, first + 72, first + 64,
                                                            first + 72, 2 * lane, 2 * lane + 1));
  }
}

}  // namespace
}  // namespace warpsmith::sim
