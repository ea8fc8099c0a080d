#include "ir/index.h"

#include <gmock/gmock.h>

#include <random>

#include "ir/index_text.h"
#include "ir/support/error.h"

namespace warpsmith {
namespace {

const Bindings& test_variables() {
  static const Bindings scope = {{"a", Index::axis("a", 100)}, {"b", Index::axis("b", 12)}, {"v", Index::axis("v", 8)}};
  return scope;
}

Index read_index(const std::string& text) {
  Lexer lexer(text, "test");
  return parse_index(lexer, test_variables());
}

TEST(Index, Simplifies) {
  const std::pair<const char*, const char*> cases[] = {
      {"(a * 8 + v) / 8", "a"},
      {"(a * 8 + v) % 128", "a % 16 * 8 + v"},
      {"(a * 8 + v) / 128", "a / 16"},
      {"a * 8 + v < 128", "a < 16"},
      {"a / 5 / 4", "a / 20"},
      {"a % 5 + a / 5 * 5", "a"},
      {"a % 5 + a / 5 % 4 * 5 + a / 20 * 20", "a"},
      {"(a * 12 + b) % 5 + (a * 12 + b) / 5 % 4 * 5 + (a * 12 + b) / 20 * 20", "a * 12 + b"},
      {"a % 20 % 5", "a % 5"},
      {"min(v, 9) + max(b, -1)", "b + v"},
      {"v < 3 && v >= 3", "0"},
      {"!(v < 3)", "v >= 3"},
  };
  for (const auto& [text, simple] : cases) EXPECT_EQ(read_index(text).text(), simple) << text;
}

/// An expression beside its value at a few points, computed with plain integers.
struct Sampled {
  Index index;
  std::vector<int64_t> values;
};

class RandomIndices {
 public:
  static constexpr int kPoints = 24;

  explicit RandomIndices(unsigned seed) : random_(seed) {
    for (const auto& [name, variable] : test_variables()) {
      for (int i = 0; i < kPoints; ++i) points[name].push_back(pick(variable.range().high + 1));
    }
  }

  Sampled make(int depth) {
    if (depth == 0) {
      const auto variable = std::next(test_variables().begin(), pick(3));
      return {variable->second, points[variable->first]};
    }
    const Sampled x = make(depth - 1);
    const Sampled y = make(static_cast<int>(pick(depth)));
    const int64_t k = std::array{1, 2, 3, 4, 6, 8, 12, 16, 24, 96}[pick(10)];
    const auto result = [&](const Index& index, auto oracle) {
      Sampled sampled{index};
      for (int i = 0; i < kPoints; ++i) sampled.values.push_back(oracle(x.values[i], y.values[i]));
      return sampled;
    };
    switch (pick(10)) {
      case 0:
        return result(x.index * k + y.index, [&](int64_t p, int64_t q) { return p * k + q; });
      case 1:
        return result(x.index - y.index * k + 5, [&](int64_t p, int64_t q) { return p - q * k + 5; });
      case 2:
      case 3:
        return result(x.index / k, [&](int64_t p, int64_t) { return floor_div(p, k); });
      case 4:
      case 5:
        return result(x.index % k, [&](int64_t p, int64_t) { return floor_mod(p, k); });
      case 6:
        return result(x.index % k + (x.index / k + y.index) % 3 * k,
                      [&](int64_t p, int64_t q) { return floor_mod(p + q * k, 3 * k); });
      case 7:
        return result(min(x.index, y.index) + max(x.index, k),
                      [&](int64_t p, int64_t q) { return std::min(p, q) + std::max(p, k); });
      case 8:
        return result(either(less(x.index, y.index), equal(x.index, k)),
                      [&](int64_t p, int64_t q) { return p < q || p == k ? 1 : 0; });
      default:
        return result(x.index * (y.index % 3), [&](int64_t p, int64_t q) { return p * floor_mod(q, 3); });
    }
  }

  std::map<std::string, std::vector<int64_t>> points;

 private:
  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % count); }
  std::mt19937 random_;
};

TEST(Index, AgreesWithPlainArithmeticAndReadsBack) {
  for (unsigned seed = 0; seed < 3000; ++seed) {
    RandomIndices random(seed);
    const Sampled sampled = random.make(1 + static_cast<int>(seed % 4));
    const Index reread = read_index(sampled.index.text());
    for (int i = 0; i < RandomIndices::kPoints; ++i) {
      const auto value_of = [&](const std::string& name) { return random.points[name][i]; };
      const int64_t expected = sampled.values[i];
      ASSERT_EQ(sampled.index.evaluate(value_of), expected) << seed << ": " << sampled.index.text();
      ASSERT_EQ(reread.evaluate(value_of), expected) << seed << ": " << sampled.index.text();
      ASSERT_TRUE(sampled.index.range().low <= expected && expected <= sampled.index.range().high) << seed;
    }
  }
}

TEST(Index, ReshapingThereAndBackIsTheIdentity) {
  const Index position = Index::axis("p", 720);
  for (const std::vector<Index>& shape : {std::vector<Index>{6, 120}, {2, 3, 4, 5, 6}, {1, 16, 1, 45}, {9, 8, 10}}) {
    EXPECT_EQ(flatten(unflatten(position, shape), shape), position);
  }
}

TEST(Index, RefusesBadExpressions) {
  const auto refused = [](const std::string& text, const char* message) {
    EXPECT_THAT([&] { read_index(text); }, testing::ThrowsMessage<InputError>(testing::HasSubstr(message))) << text;
  };
  refused("a / 0", "not positive");
  refused("a + c", "test:1:5: 'c' is not an index variable here; these are: a, b, v");
  refused("4000000000000 * 4000000000000", "limit of 2^62");
  refused("a && b", "used as a condition");
  refused(std::string(5000, '('), "nest");
}

}  // namespace
}  // namespace warpsmith
