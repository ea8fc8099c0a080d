#include "runtime/device/launch_lines.h"

#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<TensorSpec> line_inputs() { return {tensor("x", {6, 40}, DType::BF16), tensor("layers.0.weight", {40})}; }
std::vector<TensorSpec> line_outputs() { return {tensor("y", {6, 40})}; }
LaunchLines lines_in(const std::string& text) { return LaunchLines(source_named("k.cu", text)); }
Executable bound_lines(const std::string& text) { return lines_in(text).bind(line_inputs(), line_outputs()); }

TEST(LaunchLines, EvaluateTheirArguments) {
  const Executable executable = bound_lines(
      "\xEF\xBB\xBF// scratch: partial f32[in0.size(0), 2] zeroed\r\n"
      "  //launch: k<half, 2><<<dim3(ceil_div(x.size(-1), 32), 2 + 3 * 4 % 5), min(64, out0.numel()), 4 * (1 + 1)>>>"
      "(layers.0.weight, layers.0.weight.size(0), partial, i32[3], 1.0f / in0.stride(0), -7 / 2, multiprocessors); // "
      "why\r\n");
  const Executable::Launch& launch = executable.launches.at(0);
  EXPECT_EQ(launch.kernel, "k<half, 2>");
  EXPECT_THAT(launch.grid, ElementsAre(2, 4, 1));
  EXPECT_THAT(launch.block, ElementsAre(64, 1, 1));
  EXPECT_EQ(launch.shared_bytes, 8);
  EXPECT_EQ(executable.spec(std::get<Executable::Buffer>(launch.arguments[0])).name, "layers.0.weight");
  EXPECT_EQ(std::get<int64_t>(launch.arguments[1]), 40);
  EXPECT_EQ(executable.spec(std::get<Executable::Buffer>(launch.arguments[2])).type_text(), "f32[6, 2]");
  EXPECT_EQ(executable.spec(std::get<Executable::Buffer>(launch.arguments[3])).type_text(), "i32[3]");
  EXPECT_EQ(std::get<double>(launch.arguments[4]), 0.025);
  EXPECT_EQ(std::get<int64_t>(launch.arguments[5]), -3);
  EXPECT_EQ(std::get<int64_t>(launch.arguments[6]), 132);
  validate(executable);
}

TEST(LaunchLines, NarrowTheDomain) {
  const auto admits = [](const std::string& condition) {
    return lines_in("// requires: " + condition).admits(line_inputs(), line_outputs());
  };
  EXPECT_TRUE(admits("in0.size(1) % 8 == 0 && !(in0.size(0) >= 7)"));
  EXPECT_FALSE(admits("in0.size(1) % 16 == 0"));
  EXPECT_FALSE(admits("in0.dim() == 3 && in0.size(2) == 1"));
  EXPECT_TRUE(admits("in0.is_contiguous() || 1 / 0"));
}

TEST(LaunchLines, MakeTensorsContiguousUnlessTheyAsk) {
  const auto strides_after = [](const std::string& text) {
    std::vector<TensorSpec> inputs = line_inputs();
    std::vector<TensorSpec> outputs = line_outputs();
    inputs[0].strides = {1, 6};
    lines_in(text).lay_out(inputs, outputs);
    return inputs[0].strides;
  };
  EXPECT_THAT(strides_after("// launch: k<<<1, 1>>>(in0)"), ElementsAre(40, 1));
  EXPECT_THAT(strides_after("// launch: k<<<1, 1>>>(in0, in0.stride(0))"), ElementsAre(1, 6));
  EXPECT_THAT(strides_after("// layout: in0 strides(in0.size(1) + 8, 1)\n// launch: k<<<1, 1>>>(in0.stride(0))"),
              ElementsAre(48, 1));
}

TEST(LaunchLines, ReadBackWhatIsPrinted) {
  const std::string text =
      "// requires: in0.dim() == 2 && in0.size(0) == 6 && in0.size(1) == 40\n"
      "// requires: in1.dim() == 1 && in1.size(0) == 40\n"
      "// layout: out0 strides(1, 6)\n"
      "// scratch: scratch0 i32[4] zeroed\n"
      "// launch: a<<<dim3(2, 3, 1), 128, 512>>>(tensor_map(in0, bf16, sizes(40, 6), strides(1, 40), box(16, 2), "
      "steps(1, 2), "
      "swizzle(32), offset(16)), scratch0, -inf, 2.0, -9223372036854775807 - 1)\n"
      "// launch: b<<<1, 32>>>(in1, out0) dependent\n";
  std::vector<TensorSpec> inputs = line_inputs();
  std::vector<TensorSpec> outputs = line_outputs();
  lines_in(text).lay_out(inputs, outputs);
  EXPECT_TRUE(lines_in(text).admits(inputs, outputs));
  EXPECT_EQ(launch_lines_of(lines_in(text).bind(inputs, outputs)), text);
}

TEST(LaunchLines, PointAtTheirMistakes) {
  const auto mistake = [](const std::string& line) {
    return error_of([&] { validate(bound_lines("\n// launch: " + line)); });
  };
  EXPECT_EQ(mistake("k<<<1, 1>>>(in2)"),
            "k.cu:2:24: there is no tensor 'in2'; there are in0 (x), in1 (layers.0.weight), out0 (y)");
  EXPECT_EQ(mistake("k<<<in0.size(2), 1>>>()"), "k.cu:2:16: x is bf16[6, 40] and has no axis 2");
  EXPECT_EQ(mistake("k<<<1 / 0, 1>>>()"), "k.cu:2:18: division by zero");
  EXPECT_EQ(mistake("k<<<-1, 1>>>()"), "k.cu:2:16: the grid's size is -1; it must be from 0 to 4294967295");
  EXPECT_EQ(mistake("k<<<1.5, 1>>>()"), "k.cu:2:16: expected an integer, found a real number");
  EXPECT_EQ(mistake("k(in0)"), "k.cu:2:12: expected NAME<<<GRID, BLOCK>>>(ARGUMENTS)");
  EXPECT_THAT(mistake("k<<<1, 1>>>(in0"), HasSubstr("expected ')'"));
  EXPECT_THAT(mistake("k<<<1, 1>>>(4000000000 * 4000000000)"), HasSubstr("does not fit in 64 bits"));
  EXPECT_THAT(mistake("k<<<1, 1>>>(f32[100000000, 100000000])"), HasSubstr("too large"));
  EXPECT_THAT(mistake("k<<<1, 1>>>(" + std::string(5000, '(')), HasSubstr("nesting is deeper"));
  EXPECT_THAT(mistake("k<<<1, 1>>>(tensor_map(in0, box(4, 2)))"), HasSubstr("box is 8 bytes wide"));
  EXPECT_THAT(error_of([] { bound_lines("__global__ void k() {}"); }), HasSubstr("there is no launch line"));
}

}  // namespace
}  // namespace warpsmith
