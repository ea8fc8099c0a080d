#include "ir/derivatives.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "ir/support/ranges.h"
#include "ir/text.h"

namespace warpsmith {
namespace {

using Reals = std::vector<double>;

constexpr int64_t kOffsets[] = {0, 2, 2, 5};  // the sixth entry is in no row

/// `body` makes y from these.
Graph graph_with(const std::string& body) {
  return parse_graph(R"(warpsmith graph 1
size n in [2, 64]
offsets = input "offsets" i64[4]
x = input "x" f64[6, n]
zero = constant f64 0
)" + body + "\noutput \"y\" y\n");
}

Reals result_of(const Graph& graph, const Reals& x, const Reals& seed = {}) {
  std::vector<const void*> inputs = {kOffsets, x.data(), seed.data()};
  inputs.resize(graph.inputs().size());
  return evaluate(specialize(graph, {{"n", 4}}), inputs)[0].reals;
}

double dot(const Reals& a, const Reals& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

/// Forward mode against central differences, and reverse mode as its transpose.
void expect_right_derivatives(const std::string& body) {
  SCOPED_TRACE(body);
  std::mt19937 random(1);
  const auto drawn = [&](size_t count) {
    return transformed(Reals(count), [&](double) { return std::normal_distribution()(random); });
  };
  const Graph graph = graph_with(body);
  const Reals x = drawn(24);
  const Reals dx = drawn(24);
  const auto moved_by = [&](double step) {
    Reals moved = x;
    for (size_t i = 0; i < x.size(); ++i) moved[i] += step * dx[i];
    return result_of(graph, moved);
  };
  constexpr double kStep = 1e-6;
  const Reals above = moved_by(kStep);
  const Reals below = moved_by(-kStep);
  const Reals dy = result_of(jvp(graph), x, dx);
  for (size_t i = 0; i < dy.size(); ++i)
    EXPECT_NEAR(dy[i], above[i] == below[i] ? 0 : (above[i] - below[i]) / (2 * kStep), 1e-7) << "at " << i;
  const Reals g = drawn(dy.size());
  EXPECT_NEAR(dot(result_of(vjp(graph), x, g), dx), dot(g, dy), 1e-11);
}

TEST(Derivatives, OfEveryReducer) {
  for (const std::string field : {"sum", "prod", "max", "min", "softmax.max", "softmax.sum"})
    expect_right_derivatives("y = ragged " + field + " x by offsets");
  for (const std::string field : {"sum", "prod", "max", "min", "nanmin", "argmax.value", "argmin.value", "softmax.max",
                                  "softmax.sum", "moments.mean", "moments.m2", "moments.count"}) {
    for (const char* form : {"y = reduce {} x axes[0, 1]", "y = reduce {} x axes[0]", "y = scan {} x axes[1]"})
      expect_right_derivatives(std::string(form).replace(std::string_view(form).find("{}"), 2, field));
  }
}

TEST(Derivatives, OfLookups) {
  expect_right_derivatives("rows = view [3, n] x[2 * i0, i1]\ne = repeat rows by offsets to 5\ny = mul(e, e)");
  expect_right_derivatives("y = sort value x axes[0] descending first 2");
  const std::string lookups = "k = view [4, n] offsets[i0]\nu = gather (k: 6) x[5 - k0, n - 1 - i1]\n";
  for (const char* reducer : {"set", "sum", "prod", "max", "min"}) {
    for (const char* target : {"(k: 6) into x[k0, i1]", "(k: 6) into x[k0 + 1, i1 / 2] if k0 < 5"})
      expect_right_derivatives(lookups + "v = sin(u)\ny = scatter " + reducer + " v " + target);
  }
}

TEST(Derivatives, OfViewsAreViewsAndSumsAtAnySize) {
  for (const std::string view : {"[n, 6] x[i1, i0]", "[6 * n] x[i0 / n, i0 % n]", "[3, n - 1] x[2 * i0 + 1, i1 + 1]",
                                 "[6, n, 5] x[5 - i0, i1]", "[6, 2 * n] x[i0, i1 / 2]", "[12, n] x[(i0 + 1) % 6, i1]",
                                 "[6, n, 3] x[i0, i1 + i2 - 1] if i1 + i2 >= 1 && i1 + i2 <= n else zero"}) {
    expect_right_derivatives("y = view " + view);
    EXPECT_THAT(to_text(vjp(graph_with("y = view " + view))), testing::Not(testing::HasSubstr("scatter")));
  }
}

TEST(Derivatives, OfRandomViews) {
  std::mt19937 random(2);
  const auto pick = [&](int low, int high) { return std::to_string(std::uniform_int_distribution(low, high)(random)); };
  const auto coordinate = [&] {
    std::string sum = pick(0, 4);
    for (const char* axis : {"i0", "i1", "i2"}) sum += random() % 2 == 0 ? "" : " + (" + pick(-3, 4) + ") * " + axis;
    const std::string forms[] = {sum,
                                 sum,
                                 "(" + sum + ") / " + pick(2, 3),
                                 "(" + sum + ") % " + pick(2, 5),
                                 "min(" + sum + ", 3)",
                                 "(" + sum + ") / 2 + i1 % 2 + i0"};
    return forms[random() % std::size(forms)];
  };
  for (int trial = 0; trial < 300; ++trial) {
    const std::string row = coordinate();
    const std::string column = coordinate();
    expect_right_derivatives("y = view [" + pick(1, 7) + ", " + pick(1, 4) + ", " + pick(1, 4) + "] x[" + row + ", " +
                             column + "] if " + row + " >= 0 && " + row + " < 6 && " + column + " >= 0 && " + column +
                             " < n && i1 <= " + pick(1, 5) + " else zero");
  }
}

TEST(Derivatives, HoldASoftmaxsShiftFixedOnlyWhereItCancels) {
  const std::string fields = "m = reduce softmax.max x axes[0]\ns = reduce softmax.sum x axes[0]\nl = log(s)\n";
  const auto finds_maximum = [&](const std::string& rest) {
    expect_right_derivatives(fields + rest);
    return to_text(vjp(graph_with(fields + rest))).find("not_equal") != std::string::npos;
  };
  EXPECT_FALSE(finds_maximum("y = add(m, l)"));
  EXPECT_TRUE(finds_maximum("y = sub(m, l)"));
  EXPECT_TRUE(finds_maximum("other = view [n] m[n - 1 - i0]\ny = add(other, l)"));
}

}  // namespace
}  // namespace warpsmith
