#include <cmath>
#include <numeric>

#include "runtime/device/device.h"
#include "runtime/device/random_fill.h"
#include "runtime/device/sweep.h"
#include "verify/devices/open.h"
#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;

class Programs : public OnEachDevice {
 protected:
  /// Runs a source on x = 0, 1, 2, ..., in a CUDA graph where there is a GPU.
  std::vector<float> result_of(const std::string& text, int64_t length = 64) {
    const auto program = device->load(compile(on_vectors(text, length), device->compile_options()));
    std::vector<float> counting(length);
    std::iota(counting.begin(), counting.end(), 0.F);
    const Memory x = device->allocate(4 * length);
    const Memory y = device->allocate(4 * length);
    const Memory workspace = device->allocate(program->executable().workspace_bytes);
    device->upload(x.get(), counting.data(), 4 * length);
    device->fill(workspace.get(), 0xff, program->executable().workspace_bytes);
    const auto run = [&](Stream stream) {
      program->run(std::array<const void*, 1>{x.get()}, std::array{y.get()}, workspace.get(), stream);
    };
    run(nullptr);
    if (!device->simulated()) {
      device->fill(y.get(), 0xff, 4 * length);
      const auto stopwatch = device->stopwatch();
      EXPECT_GT(stopwatch->microseconds(stopwatch->capture(run)), 0);
    }
    device->synchronize();
    return downloaded<float>(*device, y.get(), length);
  }
};
ON_EACH_DEVICE(Programs);

TEST_P(Programs, PassNumbersScratchAndDependentLaunches) {
  const auto y = result_of(R"(
    // scratch: total f32[1] zeroed
    // launch: add_up<<<2, 32>>>(in0, total)
    // launch: add_up<<<0, 32>>>(in0, total)
    // launch: spread<<<1, dim3(8, 8), 100000>>>(total, out0, 2, -0.25, -3) dependent
    __global__ void add_up(const float* x, float* total) { atomicAdd(total, x[blockIdx.x * 32 + threadIdx.x]); }
    __global__ void spread(const float* total, float* y, float scale, double shift, signed char step) {
      extern __shared__ float far[];
      asm volatile("griddepcontrol.wait;" ::: "memory");
      const int i = threadIdx.y * 8 + threadIdx.x;
      far[24900 + i] = *total * scale + shift + step * i;
      __syncthreads();
      y[i] = far[24963 - i];
    })");
  EXPECT_EQ(y[63], 4031.75F);
  EXPECT_EQ(y[0], 4031.75F - 189);
}

TEST_P(Programs, LaunchClustersOfSixteen) {
  if (!device->target().features().clusters) GTEST_SKIP() << "no clusters";
  const auto y = result_of(R"(
    // launch: rank<<<64, 1>>>(out0)
    __global__ void __cluster_dims__(16) rank(float* y) {
      unsigned r;
      asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(r));
      y[blockIdx.x] = r;
    })");
  EXPECT_EQ(y[47], 15);
}

TEST_P(Programs, EncodeTensorMaps) {
  if (!device->target().features().clusters) GTEST_SKIP() << "no TMA";
  const auto y = result_of(R"(
    // launch: tile<<<1, 1>>>(tensor_map(in0, sizes(8, 7), strides(1, 8), box(4, 2), offset(32)), out0)
    struct alignas(64) Map { char bytes[128]; };
    __global__ void tile(const __grid_constant__ Map map, float* y) {
      __shared__ alignas(128) float box[8];
      __shared__ alignas(8) long long barrier;
      const unsigned to = __cvta_generic_to_shared(box), bar = __cvta_generic_to_shared(&barrier);
      asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(bar) : "memory");
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 32;" ::"r"(bar) : "memory");
      asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                   ::"r"(to), "l"(&map), "r"(4), "r"(6), "r"(bar) : "memory");
      asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }" ::"r"(bar) : "memory");
      for (int i = 0; i < 64; ++i) y[i] = box[i % 8];
    })");
  EXPECT_THAT(std::vector(y.begin(), y.begin() + 8), testing::ElementsAre(60, 61, 62, 63, 0, 0, 0, 0));
}

TEST_P(Programs, RefuseTheWrongPointers) {
  const auto program =
      device->load(compile(on_vectors("// launch: k<<<1, 1>>>()\n__global__ void k() {}"), device->compile_options()));
  const Memory memory = device->allocate(512);
  const std::array<const void*, 1> odd = {static_cast<char*>(memory.get()) + 4};
  EXPECT_THAT(error_of([&] { program->run({}, {}, nullptr, nullptr); }), HasSubstr("take 1 inputs and 1 outputs"));
  EXPECT_THAT(error_of([&] { program->run(odd, std::array{memory.get()}, nullptr, nullptr); }),
              HasSubstr("x that is aligned to 16"));
  EXPECT_THAT(error_of<Undecided>([&] { device->allocate(int64_t{1} << 50); }), HasSubstr("has no room for"));
}

TEST_P(Programs, MeetHazardsOnTheSimulator) {
  if (!device->simulated()) GTEST_SKIP() << "only the simulator finds hazards";
  const auto fault_of = [&](const std::string& body) {
    return error_of<KernelFault>(
        [&] { result_of("// launch: k<<<1, 64>>>(in0, out0)\n__global__ void k(float* x, float* y) {" + body + "}"); });
  };
  EXPECT_THAT(fault_of("y[threadIdx.x + 1] = 0;"), HasSubstr("out-of-bounds"));
  EXPECT_THAT(fault_of("y[0] = threadIdx.x;"), HasSubstr("race"));
}

TEST(Devices, AreOpenedByName) {
  EXPECT_EQ(open_device()->simulated(), !has_gpu());
  EXPECT_EQ(error_of([] { open_device("cuda:x"); }),
            "unknown device 'cuda:x'; use auto, cuda, cuda:N, vulkan, vulkan:N or sim");
  EXPECT_THAT(error_of<Undecided>([] { open_device("cuda:999"); }), HasSubstr("no GPU"));
}

std::vector<char> filled(Device& device, const TensorSpec& spec, Pattern pattern, const InputRule& rule = {}) {
  const Memory memory = device.allocate(spec.bytes());
  random_fill(device, memory.get(), spec, rule, pattern, 7);
  return downloaded<char>(device, memory.get(), spec.bytes());
}

TEST_P(Programs, FillTheSameBytesAsTheHost) {
  const auto host = open_device("sim");
  const auto kernels = device->simulated() ? open_simulator({.sweeps_as_kernels = true}) : device;
  for (int type = 0; type <= static_cast<int>(DType::F64); ++type) {
    const TensorSpec spec = tensor("x", {3, 201}, static_cast<DType>(type));
    for (int pattern = 0;
         pattern <= static_cast<int>(spec.dtype == DType::F32 || spec.dtype == DType::I32 ? kLastPattern
                                     : is_float(spec.dtype)                               ? Pattern::Subnormal
                                                                                          : Pattern::Signed);
         ++pattern) {
      EXPECT_EQ(filled(*kernels, spec, static_cast<Pattern>(pattern)),
                filled(*host, spec, static_cast<Pattern>(pattern)))
          << spec.type_text() << " " << name_of(static_cast<Pattern>(pattern));
    }
  }
}

TEST(RandomFill, IsSignedWithUnitVarianceAndKeepsRanges) {
  const auto host = open_device("sim");
  const std::vector<char> reals = filled(*host, tensor("x", {20000}, DType::BF16), Pattern::Signed);
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < 20000; ++i) {
    sum += read_real(DType::BF16, reals.data(), i);
    squares += std::pow(read_real(DType::BF16, reals.data(), i), 2);
  }
  EXPECT_NEAR(sum / 20000, 0, 0.03);
  EXPECT_NEAR(squares / 20000, 1, 0.04);

  const std::vector<char> indices = filled(*host, tensor("i", {200}, DType::I64), Pattern::Large, {.range = {{-1, 2}}});
  std::set<int64_t> seen;
  for (int i = 0; i < 200; ++i) seen.insert(read_integer(DType::I64, indices.data(), i));
  EXPECT_THAT(seen, testing::ElementsAre(-1, 0, 1, 2));
}

TEST(Elements, ConvertAsTheEvaluatorDoes) {
  for (const DType type : {DType::F16, DType::BF16}) {
    uint16_t ours = 0;
    uint16_t theirs = 0;
    const sweeps::Array array = array_of(&ours, type);
    for (unsigned bits = 0; bits < 65536; bits += 3) {
      const double value = read_real(type, &bits, 0);
      if (std::isnan(value)) continue;
      ASSERT_EQ(array.real_of(bits), value) << bits;
      for (const double factor : {1.0, 1 + 0x1p-11, 1 + 0x1p-8, 1.3}) {
        array.set_real(0, static_cast<float>(value * factor));
        write_real(type, &theirs, 0, static_cast<float>(value * factor));
        ASSERT_EQ(ours, theirs) << value * factor;
      }
    }
  }
}

TEST(Elements, HaveOffsetsBeyondTwoBillion) {
  const TensorSpec transposed = {"x", DType::U8, {70000, 1, 70000}, {1, 5, 70000}};
  EXPECT_EQ(layout_of(transposed).offset(int64_t{69999} * 70000 + 69998), int64_t{69998} * 70000 + 69999);
  EXPECT_EQ(layout_of(tensor("x", {70000, 3, 70000})).rank, 1);
}

}  // namespace
}  // namespace warpsmith
