// Each layout and mapping on the simulator, with hazard detection, against the float64 evaluator on plain rows.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>

#include "apps/sparse/fit.h"
#include "apps/sparse/structure.h"
#include "apps/sparse/structures.h"
#include "compiler/fuse/fuse.h"
#include "tune/default_reference.h"
#include "verify/devices/open.h"

namespace warpsmith::sparse {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Kind = Format::Kind;
using Filter = std::function<bool(const Choice&)>;

TensorSpec tensor(std::string name, Extents shape, DType dtype = DType::F32) {
  return TensorSpec::contiguous(std::move(name), dtype, std::move(shape));
}

Operator matmul_of(const SharedStructure& structure, int64_t width, DType dtype = DType::F32,
                   const std::string& reduce = "sum") {
  const Extents shape = width == 0 ? Extents{structure->columns()} : Extents{structure->columns(), width};
  return make_operator("matmul", {structure},
                       {tensor("x", shape, dtype), tensor("values", {structure->entries()}, compute_type(dtype))},
                       {reduce});
}

/// The plans, after the judge has accepted them. They are drawn at random from the choices that `allowed` lets
/// through, in `count` runs, or as many as WARPSMITH_SPARSE_SAMPLES says. The small cache makes every matrix large.
std::string accepted(const Operator& op, const Filter& allowed = {}, int count = 1, Level level = Level::Quick) {
  const auto device = open_simulator({.target = {.l2_bytes = 4096}});
  const char* more = std::getenv("WARPSMITH_SPARSE_SAMPLES");
  std::string plans;
  for (int seed = 0; seed < (more == nullptr ? count : std::atoi(more)); ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](std::vector<Choice>& choices) {
      if (allowed) std::erase_if(choices, std::not_fn(allowed));
      choices = {choices.at(random() % std::max<size_t>(choices.size(), 1))};
    };
    const Fitted fitted = fit(op, device, {.level = level, .narrow = pick});
    std::string own;
    for (const TunedRegion& region : fitted.tuned.regions) own += region.plan + "\n";
    EXPECT_TRUE(fitted.tuned.verdict.accepted()) << own << fitted.tuned.verdict.reason();
    plans += own;
  }
  return plans;
}

Filter of_kind(Kind kind) {
  return [kind](const Choice& choice) { return choice.format.kind == kind; };
}

/// Few lanes and little patience, so that a row of a few thousand entries is cut.
bool impatient(const Choice& choice) {
  return choice.format.kind == Kind::Slices && choice.mapping.lanes == 1 && choice.mapping.warps == 4 &&
         choice.format.patience <= 64;
}

TEST(Layouts, RowsAsTheyLie) {
  accepted(matmul_of(skewed(70, 50, {90}), 0), of_kind(Kind::InPlace), 2);
  accepted(matmul_of(skewed(70, 50, {90}), 40, DType::BF16, "max"), of_kind(Kind::InPlace));
}

TEST(Layouts, MergePath) {
  EXPECT_THAT(accepted(matmul_of(skewed(3000, 50, {300, 900, 5000}), 0), of_kind(Kind::MergePath), 2),
              HasSubstr("rows cut"));
  accepted(matmul_of(skewed(1, 50, {2500}), 0, DType::F64, "min"), of_kind(Kind::MergePath));
}

TEST(Layouts, FullBlocksOfHalvesGoToTheTensorCores) {
  Rows rows(80);
  for (int32_t n = 0; n < 80 * 96; ++n) {
    if (n / 96 / 16 != 1 && (n / 96 / 16 + n % 96 / 16) % 3 != 0) rows[n / 96].insert(n % 96);
  }
  const SharedStructure structure = structure_of(rows, 96);
  for (const int64_t width : {24, 128}) {
    const std::vector operands = {tensor("x", {96, width}, DType::BF16),
                                  tensor("values", {structure->entries()}, DType::BF16), tensor("bias", {width})};
    accepted(make_operator("matmul", {structure}, operands), of_kind(Kind::TensorBlocks));
  }
}

TEST(Layouts, ClustersOfAMesh) {
  const auto clustered = [](const Choice& choice) { return choice.format.clustered; };
  accepted(matmul_of(banded(1700, {-41, -40, -39, -1, 0, 1, 39, 40, 41, -400, 400, -401, 401, -399, 399}), 16),
           clustered, 2);
}

TEST(Layouts, DiagonalsIgnoreTheirHoles) {
  accepted(matmul_of(banded(4500, {-300, -1, 0, 2, 290}), 0), of_kind(Kind::Diagonals));
  // The full level puts NaN and infinity in x, which a stored zero would let through.
  EXPECT_THAT(accepted(matmul_of(banded(150, {-13, -1, 0, 1, 13}), 0), of_kind(Kind::Diagonals), 1, Level::Full),
              HasSubstr("diagonals"));
  std::vector<int32_t> many(40);
  std::iota(many.begin(), many.end(), -25);
  accepted(matmul_of(banded(70, many), 12, DType::F64), of_kind(Kind::Diagonals));
}

TEST(Layouts, BlocksFullAndWithHoles) {
  const auto square = [](const Choice& choice) { return choice.format.block_columns == 3; };
  const auto tall = [](const Choice& choice) { return choice.format.block_rows > 3; };
  EXPECT_THAT(accepted(matmul_of(blocked(41, 0), 0), square), HasSubstr("x 3 blocks"));
  accepted(matmul_of(blocked(41, 20), 24, DType::F32, "min"), square);
  accepted(matmul_of(blocked(41, 0), 8, DType::F16), tall);
}

TEST(Layouts, SlicesOfEveryKind) {
  accepted(matmul_of(skewed(200, 300, {20}), 0), of_kind(Kind::Slices), 3);
  accepted(matmul_of(skewed(60, 30, {20}), 136, DType::F32, "mean"), of_kind(Kind::Slices), 2);
  accepted(matmul_of(banded(100, {-2, 0, 5}), 7), [](const Choice& choice) { return choice.format.uniform; });
}

TEST(Layouts, LongRowsGetMoreLanesAndTheLongestAreCut) {
  EXPECT_THAT(accepted(matmul_of(skewed(3000, 500, {100, 3000, 20000}), 0), impatient),
              AllOf(HasSubstr("a warp for long rows"), HasSubstr("a block for heavy rows"), HasSubstr("rows cut")));
  EXPECT_THAT(accepted(matmul_of(skewed(500, 40, {70, 2500}), 64, DType::F32, "max"), impatient),
              HasSubstr("rows cut"));
}

TEST(Layouts, IndicesAreAsNarrowAsEachSliceAllows) {
  const auto in_order = [](const Choice& choice) {
    return choice.format.kind == Kind::Slices && choice.format.window == 0 && !choice.format.renumbered &&
           choice.format.block_rows == 1;
  };
  EXPECT_THAT(accepted(matmul_of(banded(900, {-3, 0, 40}), 0), in_order), HasSubstr("columns of 8 bits"));
  EXPECT_THAT(accepted(matmul_of(skewed(100, 60000, {}), 0), in_order), HasSubstr("columns of 16 bits"));
}

TEST(Layouts, HotColumnsComeFirst) {
  const auto renumbered = [](const Choice& choice) { return choice.format.renumbered; };
  EXPECT_THAT(accepted(matmul_of(skewed(300, 100000, {200}), 0), renumbered), HasSubstr("hot columns first"));
}

TEST(Layouts, SampledMatmulsStoreEachEntry) {
  const SharedStructure structure = skewed(400, 30, {2200});
  const auto sampled = [&](int64_t depth) {
    return make_operator(
        "sampled", {structure},
        {tensor("left", {400, depth}), tensor("right", {30, depth}), tensor("values", {structure->entries()})});
  };
  EXPECT_THAT(accepted(sampled(40), impatient), HasSubstr("ragged sum"));
  accepted(sampled(3), of_kind(Kind::InPlace));
}

TEST(Layouts, ProductsOfSparseMatrices) {
  const SharedStructure left = skewed(40, 60, {50});
  const SharedStructure right = banded(60, {-9, 0, 1});
  const Operator op = make_operator("pairs", {spgemm_structure(*left, *right).pairs},
                                    {tensor("left", {left->entries()}), tensor("right", {right->entries()})});
  accepted(op, of_kind(Kind::Slices), 2);
}

Operator attention_of(const std::string& name, const SharedStructure& structure, int64_t heads, int64_t channels,
                      double dropout = 0) {
  const Extents rows = {structure->rows(), heads, channels};
  const Extents columns = {structure->columns(), heads, channels};
  std::vector<TensorSpec> operands =
      name.starts_with("gatv2")
          ? std::vector{tensor("source", columns), tensor("target", rows), tensor("weight", {heads, channels})}
          : std::vector{tensor("query", rows), tensor("key", columns), tensor("value", columns)};
  if (dropout > 0) operands.push_back(tensor("seed", {}, DType::I32));
  if (!name.ends_with("_gradient")) return make_operator(name, {structure}, operands, {.dropout = dropout});
  operands.insert(operands.end(), {tensor("out", rows), tensor("log_sum", {rows[0], heads}), tensor("gradient", rows)});
  return make_operator(name, {structure, transposed(*structure)}, operands, {.dropout = dropout});
}

TEST(Layouts, AttentionJoinsThePiecesOfASoftmax) {
  EXPECT_THAT(accepted(attention_of("gatv2", skewed(300, 20, {60, 1100}), 3, 12), impatient), HasSubstr("rows cut"));
  accepted(attention_of("transformer", skewed(30, 20, {40}), 1, 40, 0.5), {}, 2);
}

TEST(Layouts, AttentionGradients) {
  accepted(attention_of("gatv2_gradient", skewed(30, 20, {40}), 2, 8, 0.25));
  accepted(attention_of("transformer_gradient", skewed(30, 20, {40}), 3, 5));
}

// On a GPU, the reference of a large operator is its own graph in float64, planned with no knowledge of its rows.
TEST(Layouts, TheReferenceOfALargeOperatorIsRight) {
  const Graph wide = widened(attention_of("gatv2_gradient", skewed(12, 9, {20}), 2, 4, 0.25).graph);
  const Tuned tuned = tune(wide, open_simulator({}));
  EXPECT_TRUE(tuned.verdict.accepted()) << tuned.verdict.reason();
  EXPECT_THAT(tuned.verdict.warnings, testing::IsEmpty());
}

TEST(Fusion, AttentionIsOnePassAndKeepsNothingForEachEdge) {
  const SharedStructure structure = skewed(50, 50, {5000});
  for (const auto& [name, loops] :
       {std::pair{"gatv2", 1}, {"transformer", 1}, {"gatv2_gradient", 2}, {"transformer_gradient", 2}}) {
    for (const double dropout : {0.0, 0.5}) {
      const Fusion fusion = fuse(attention_of(name, structure, 4, 8, dropout).graph);
      for (size_t n = fusion.inputs; n < fusion.tensors.size(); ++n) {
        const auto uses = [&](const Fusion::Part& part) { return std::ranges::count(part.tensors, n) > 0; };
        EXPECT_TRUE(fusion.tensors[n].numel() <= 50 * 4 * 8 || std::ranges::none_of(fusion.parts, uses)) << name;
      }
      int passes = 0;
      for (const Fusion::Part& part : fusion.parts) {
        if (const auto form = strategy::ragged::form_of(part.region)) passes += form->passes();
      }
      EXPECT_EQ(passes, loops) << name;
    }
  }
}

}  // namespace
}  // namespace warpsmith::sparse
