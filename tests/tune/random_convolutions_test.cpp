#include <gtest/gtest.h>

#include <random>

#include "compiler/pipeline.h"
#include "frontend/lower.h"
#include "ir/text.h"
#include "tune/graphs.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

/// One as PyTorch's operator is lowered, of any rank, layout, stride, dilation, padding and grouping.
class RandomConvolution {
 public:
  explicit RandomConvolution(unsigned seed) : random_(seed) {}

  Graph make() {
    const auto rank = choose<size_t>({1, 2, 2, 2, 3});
    const auto groups = choose<int64_t>({1, 1, 1, 2});
    const auto from = choose<int64_t>({3, 4, 8, 16, 24});
    const auto to = choose<int64_t>({8, 16, 20, 40});
    const auto batch = choose<int64_t>({1, 2});
    transposed_ = choose({false, false, true});
    input_ = {batch, groups * from};
    result_ = {batch, groups * to};
    weight_ = transposed_ ? Extents{groups * from, to} : Extents{groups * to, from};
    for (size_t left = rank; left-- > 0;)
      add_axis(left > 0 ? choose<int64_t>({4, 5, 7}) : choose<int64_t>({8, 16, 20, 24}));

    const DType type = choose({DType::F32, DType::F32, DType::F16, DType::BF16});
    const bool channels_last = choose({false, false, false, true});
    Graph graph;
    const auto input = [&](const char* name, const Extents& shape, bool last) {
      return aten::Argument{aten::Argument::Value{graph.input(name, type, to_shape(shape), strides_of(shape, last))}};
    };
    aten::Operation call{"aten.convolution",
                         {{"input", input("x", input_, channels_last)},
                          {"weight", input("w", weight_, channels_last)},
                          {"bias", input("bias", {groups * to}, false)},
                          {"stride", {strides_}},
                          {"padding", {paddings_}},
                          {"dilation", {dilations_}},
                          {"transposed", {transposed_}},
                          {"groups", {groups}}},
                         {aten::ResultType{type, to_shape(result_)}}};
    call.tf32.convolution = true;
    NodeId y = aten::lower(graph, call)[0];
    const bool reduces_channels = groups == 1 && choose({false, false, true});
    if (reduces_channels) y = graph.reduce(Reducer::Min, y, {1});
    graph.output("y", y, reduces_channels ? Shape() : strides_of(result_, channels_last));
    return graph;
  }

 private:
  template <class T>
  T choose(std::initializer_list<T> options) {
    return options.begin()[random_() % options.size()];
  }

  static Shape strides_of(const Extents& shape, bool channels_last) {
    if (!channels_last) return {};
    Extents strides = contiguous_strides(shape);
    for (size_t d = 2; d < shape.size(); ++d) strides[d] *= shape[1];
    strides[1] = 1;
    return to_shape(strides);
  }

  void add_axis(int64_t length) {
    const auto stride = choose<int64_t>({1, 1, 2, 2, 3});
    const auto dilation = choose<int64_t>({1, 1, 1, 2});
    const int64_t taps = std::min(choose<int64_t>({1, 2, 3, 3, 4, 5}), ceil_div(length, dilation));
    const int64_t reach = (taps - 1) * dilation;
    const auto padding = choose<int64_t>({0, reach / 2, reach / 2, std::min<int64_t>(reach, 1)});
    const int64_t extra = choose<int64_t>({0, stride - 1});
    input_.push_back(length);
    weight_.push_back(taps);
    result_.push_back(1 + (transposed_ ? (length - 1) * stride + reach + extra - 2 * padding
                                       : (length + 2 * padding - reach - 1) / stride));
    strides_.push_back({stride});
    paddings_.push_back({padding});
    dilations_.push_back({dilation});
  }

  std::mt19937 random_;
  bool transposed_ = false;
  Extents input_, weight_, result_;
  aten::Argument::List strides_, paddings_, dilations_;
};

/// `--gtest_random_seed=N` tries others. Patches have the most cases, so they are tried wherever they apply.
TEST(RandomConvolutions, AgreeWithTheEvaluatorOnTheTensorCores) {
  const unsigned first = 1000 * GTEST_FLAG_GET(random_seed);
  constexpr int kOfEachKind = 10;
  int patched = 0;
  int others = 0;
  for (unsigned seed = first; seed < first + 1000 && std::min(patched, others) < kOfEachKind; ++seed) {
    const Graph graph = RandomConvolution(seed).make();
    Planning planning = plan_graph(graph, tested_target(small_gpu()));
    std::mt19937 random(seed);
    std::string plans;
    bool is_patched = false;
    for (Planning::Task& task : planning.tasks) {
      for (const char* wanted : {"patch_depth", "warpgroups"}) {
        const std::vector<size_t> matching = plans_with(task.plans, wanted);
        if (matching.empty()) continue;
        task.chosen = matching[random() % matching.size()];
        break;
      }
      plans += task.plans[task.chosen].description() + "\n";
      is_patched = is_patched || task.plans[task.chosen].parameters.has("patch_depth");
    }
    int& tried = is_patched ? patched : others;
    if (tried == kOfEachKind) continue;
    ++tried;
    EXPECT_EQ(disagreement(graph, planning.schedule(), seed, tested_target(small_gpu()), 2), "")
        << "seed " << seed << "\n"
        << to_text(graph) << plans;
  }
  EXPECT_EQ(patched, kOfEachKind);
  EXPECT_EQ(others, kOfEachKind);
}

}  // namespace
}  // namespace warpsmith
