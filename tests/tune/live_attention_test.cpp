// Attention with masks from data, pages and wide heads. The integers that the simulator is given are 0 to 3.
#include <gtest/gtest.h>

#include <regex>

#include "compiler/pipeline.h"
#include "ir/text.h"
#include "tune/graphs.h"
#include "tune/simulate.h"

namespace warpsmith {
namespace {

/// Four sequences of two heads, which share their keys and values. In the texts, S is the shape of the scores.
struct Heads {
  int queries = 2;
  int keys = 600;
  int depth = 16;
  int features = depth;
  int batch = 4;

  std::string dense() const {
    return fmt::format("k = input \"k\" bf16[{0}, {1}, {2}]\nv = input \"v\" bf16[{0}, {1}, {3}]\n", batch, keys, depth,
                       features);
  }

  /// The values are the first of the keys.
  std::string paged(int page) const {
    return fmt::format(R"(pool = input "pool" bf16[4, {3}, {2}]
table = input "table" i32[{0}, {4}]
tables = view [{0}, {4}, {3}, {2}] table[i0, i1]
pages = gather (tables: 4) pool[k0, i2, i3]
k = view [{0}, {1}, {2}] pages[i0, i1 / {3}, i1 % {3}, i2]
v = view [{0}, {1}, {5}] k[i0, i1, i2]
)",
                       batch, keys, depth, page, keys / page, features);
  }

  /// `cache` defines `k` and `v`, and `masking` turns `scaled` into `scores`.
  std::string text(const std::string& cache, const std::string& masking) const {
    const std::string shape = fmt::format("{}, 2, {}, {}", batch, queries, keys);
    return cache + fmt::format(R"(q = input "q" bf16[{1}, 2, {2}, {4}]
qs = view [{0}, {4}] q[i0, i1, i2, i4]
ks = view [{0}, {4}] k[i0, i3, i4]
wide_qs = cast(qs, f32)
wide_ks = cast(ks, f32)
qk = mul(wide_qs, wide_ks)
products = reduce sum qk axes[4] tf32
factor = constant f32 0.0625
scaled = mul(products, factor)
zero = constant f32 0
hidden = constant f32 -inf
least = constant f32 -3e38
query = iota i32[{0}] i2
key = iota i32[{0}] i3
{6}{7}weights = round_to(p, bf16)
ws = view [{1}, 2, {2}, {5}, {3}] weights[i0, i1, i2, i4]
vs = view [{1}, 2, {2}, {5}, {3}] v[i0, i4, i3]
wv = mul(ws, vs)
y = reduce sum wv axes[4]
output "y" y
)",
                               shape, batch, queries, keys, depth, features,
                               std::regex_replace(masking, std::regex("\\bS\\b"), shape),
                               softmax_text(shape, "i0, i1, i2", 3, "scores", "p"));
  }

  /// Defines `seen` by lengths of 0 to 3 times `unit`.
  std::string lengths(int unit) const {
    return fmt::format(R"(units = input "units" i32[{}]
unit = constant i32 {}
length = mul(units, unit)
lengths = view [S] length[i0]
seen = less(key, lengths)
)",
                       batch, unit);
  }
};

const std::string kHidden = "scores = where(seen, scaled, hidden)\n";
const std::string kAddLeast = "mask = where(seen, zero, least)\nscores = add(scaled, mask)\n";

TEST(LiveAttention, LengthsOfFewQueries) {
  const Heads heads;
  const std::string text = heads.text(heads.dense(), heads.lengths(190) + kHidden);
  expect_plans_agree(text, "wgmma_attention live_tiles longest_first", 2, small_gpu());
  expect_plans_agree(text, "wgmma_attention live_tiles split_kv", 1);
  expect_plans_agree(text, "warp_attention live_tiles split_kv", 2, {.capability = 80, .multiprocessors = 4});
}

TEST(LiveAttention, OneQueryWithKeysOfItsOwn) {
  const Heads heads{.queries = 1, .keys = 320};
  const std::string grouped = heads.text(heads.paged(16), heads.lengths(100) + kAddLeast);
  const std::string text = std::regex_replace(grouped, std::regex("\\[4, 2, 1,"), "[4, 1, 1,");
  expect_plans_agree(text, "wgmma_attention live_tiles", 2, small_gpu());
  expect_plans_agree(text, "wgmma_attention live_tiles split_kv", 1);
}

TEST(LiveAttention, CausalDocuments) {
  const Heads heads{.queries = 390, .keys = 390, .batch = 1};
  const std::string masking = R"(steps = input "steps" i32[3]
sums = scan sum steps axes[0]
document = view [390] sums[i0 / 130]
of_query = view [S] document[i2]
of_key = view [S] document[i3]
same = equal(of_query, of_key)
earlier = less_equal(key, query)
seen = bit_and(same, earlier)
faint = constant f32 -65504
mask = where(seen, zero, faint)
scores = add(scaled, mask)
)";
  expect_plans_agree(heads.text(heads.dense(), masking), "live_tiles longest_first", 1, small_gpu());
}

TEST(LiveAttention, ABlockTakesHeadsInTurn) {
  const Heads heads{.queries = 128, .keys = 300, .batch = 2};
  const std::string grouped = heads.lengths(99) + R"(late = iota i32[S] i2 + 150
earlier = less_equal(key, late)
shown = bit_and(seen, earlier)
scores = where(shown, scaled, hidden)
)";
  expect_plans_agree(heads.text(heads.dense(), grouped), "live_tiles heads=2", 1, small_gpu());
  const Heads causal{.queries = 128, .keys = 150};
  const char* masking = "scores = view [S] scaled[i0, i1, i2, i3] if i3 <= i2 else hidden\n";
  expect_plans_agree(causal.text(causal.dense(), masking), "heads=4", 1, small_gpu());
}

TEST(LiveAttention, ATensorOfBlocks) {
  const Heads heads{.queries = 70, .keys = 384, .batch = 2};
  const std::string masking = R"(blocks = input "blocks" bool[2, 2, 3]
covered = view [S] blocks[i1, i2 / 64, i3 / 128]
scores = where(covered, hidden, scaled)
)";
  expect_plans_agree(heads.text(heads.dense(), masking), "live_tiles", 2, small_gpu());
}

TEST(LiveAttention, AConditionOnPlacesThatIsNotLinear) {
  const Heads heads{.queries = 40, .keys = 500, .batch = 1};
  const char* masking = "scores = view [S] scaled[i0, i1, i2, i3] if i3 < 4 || i3 > i2 + 400 else hidden\n";
  expect_plans_agree(heads.text(heads.dense(), masking), "live_tiles", 1);
}

// A row whose keys all have the type's minimum added weighs them alike.
TEST(LiveAttention, AFiniteMaskOverWholeRows) {
  const Heads heads{.queries = 20, .keys = 400};
  const std::string left_padded = heads.lengths(130) + R"(late = iota i32[S] i2 + 250
earlier = less_equal(key, late)
is_token = bit_not(seen)
shown = bit_and(is_token, earlier)
mask = where(shown, zero, least)
scores = add(scaled, mask)
)";
  expect_plans_agree(heads.text(heads.dense(), left_padded), "wgmma_attention live_tiles", 1);
  const Heads few{.keys = 400};
  expect_plans_agree(few.text(few.dense(), few.lengths(130) + kAddLeast), "warp_attention live_tiles", 1);
  expect_plans_agree(few.text(few.dense(), few.lengths(130) + "scores = where(seen, scaled, least)\n"),
                     "wgmma_attention live_tiles", 1);
}

// The first queries' only keys are far from the last live ones. In the second mask, the last query has none.
TEST(LiveAttention, FiniteMasksWhoseRowsDiffer) {
  const Heads heads{.queries = 5, .keys = 900, .batch = 1};
  for (const char* start : {"i2 * 200", "i2 * 250"}) {
    const std::string band = fmt::format(R"(offset = iota i32[S] i3 - {}
far = constant i32 30
none = constant i32 -1
from = less(none, offset)
to = less(offset, far)
seen = bit_and(from, to)
)",
                                         start);
    expect_plans_agree(heads.text(heads.dense(), band + kAddLeast), "warp_attention live_tiles", 1);
  }
}

TEST(LiveAttention, PagesSmallerAndLargerThanATile) {
  for (const auto& [page, keys] : {std::pair{16, 400}, {256, 512}}) {
    const Heads heads{.keys = keys};
    const std::string text = heads.text(heads.paged(page), heads.lengths(150) + kHidden);
    const Planning planning = plan_graph(parse_graph("warpsmith graph 1\n" + text), {});
    EXPECT_TRUE(planning.region(planning.tasks.back()).has(Term::Kind::Lookup));
    EXPECT_TRUE(plans_with(planning.tasks.back().plans, "packed").empty());
    expect_plans_agree(text, "wgmma_attention live_tiles", 2, small_gpu());
    expect_plans_agree(text, "warp_attention live_tiles", 1, small_gpu());
  }
}

TEST(LiveAttention, PagesThatManyQueriesReadMayBePacked) {
  const Heads heads{.queries = 512, .keys = 288, .batch = 1};
  expect_plans_agree(heads.text(heads.paged(16), heads.lengths(90) + kHidden), "wgmma_attention live_tiles packed", 1);
}

TEST(LiveAttention, PagesOfAnOddSize) {
  const Heads heads{.keys = 300, .batch = 2};
  const std::string text = heads.text(heads.paged(3), "scores = add(scaled, zero)\n");
  expect_plans_agree(text, "warp_attention", 1);
  expect_plans_agree(text, "wgmma_attention packed", 1);
}

TEST(WideAttention, PagedKeysServeAsValues) {
  const Heads heads{.queries = 4, .keys = 256, .depth = 576, .features = 512, .batch = 2};
  expect_plans_agree(heads.text(heads.paged(32), heads.lengths(75) + kHidden), "keys_as_values live_tiles keys=64", 1,
                     {.multiprocessors = 4});
}

TEST(WideAttention, ValuesOfTheirOwn) {
  const Heads heads{.queries = 36, .keys = 150, .depth = 48, .features = 296, .batch = 1};
  const char* causal = "scores = view [S] scaled[i0, i1, i2, i3] if i3 <= i2 + 100 else hidden\n";
  expect_plans_agree(heads.text(heads.dense(), causal), "wide_attention", 2, small_gpu());
}

}  // namespace
}  // namespace warpsmith
