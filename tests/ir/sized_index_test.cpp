#include <gtest/gtest.h>

#include <random>

#include "ir/bounds.h"
#include "ir/sizes.h"

namespace warpsmith {
namespace {

const Index kRows = Index::variable("m", {1, 6});
const Index kColumns = Index::variable("n", {2, 9});

TEST(SizedIndex, ReshapesCancel) {
  const Index odd = (kColumns - 1) / 2 + 1;
  for (const Shape& shape : {Shape{kRows, kColumns, 8}, {3, kColumns + 1, kRows}, {kRows, 4, odd, odd + kRows}}) {
    const Index position = Index::axis("p", element_count(shape));
    EXPECT_EQ(flatten(unflatten(position, shape), shape), position);
    std::vector<Index> point;
    for (const Index& length : shape) point.push_back(Index::axis("i" + std::to_string(point.size()), length));
    EXPECT_EQ(unflatten(flatten(point, shape), shape), point);
    EXPECT_TRUE(within(flatten(point, shape), element_count(shape)).is(1));
  }
}

/// A random expression, beside a way to compute it that simplifies nothing.
struct Drawn {
  Index index;
  std::function<int64_t(const std::map<std::string, int64_t>&)> value;
};

class Drawer {
 public:
  Drawn any(int depth) {
    if (depth == 0) return pick({kRows, kColumns, Index(3), Index(-2), axes_[0], axes_[1], axes_[2], axes_[2]});
    const Drawn a = any(depth - 1);
    const uint32_t kind = random_() % 9;
    const Drawn b = kind < 4
                        ? any(depth - 1)
                        : pick({kRows, kColumns, kRows * kColumns, kColumns + 1, kRows * 4, Index(4), kColumns / 2});
    const auto of = [=](Index index, int64_t (*operation)(int64_t, int64_t)) {
      return Drawn{std::move(index), [=](const auto& at) { return operation(a.value(at), b.value(at)); }};
    };
    if (kind == 0) return of(a.index - b.index, [](int64_t x, int64_t y) { return x - y; });
    if (kind == 1) return of(min(a.index, b.index), [](int64_t x, int64_t y) { return std::min(x, y); });
    if (kind < 4) return of(a.index + b.index, [](int64_t x, int64_t y) { return x + y; });
    if (kind < 6) return of(a.index * b.index, [](int64_t x, int64_t y) { return x * y; });
    if (kind == 6) return of(a.index / b.index, floor_div);
    if (kind == 7) return of(a.index % b.index, floor_mod);
    return of(less(a.index, b.index), [](int64_t x, int64_t y) -> int64_t { return x < y; });
  }

  /// Half of the axes are at an end.
  std::map<std::string, int64_t> point() {
    const auto below = [&](int64_t length) -> int64_t {
      return random_() % 2 == 0 ? (random_() % 2) * (length - 1) : random_() % length;
    };
    const int64_t m = 1 + below(6);
    const int64_t n = 2 + below(8);
    return {{"m", m}, {"n", n}, {"row", below(m)}, {"column", below(n)}, {"p", below(m * n * 4)}};
  }

 private:
  Drawn pick(const std::vector<Index>& choices) {
    const Index& index = choices[random_() % choices.size()];
    return {index,
            [=](const auto& at) { return index.evaluate([&](const std::string& name) { return at.at(name); }); }};
  }

  std::mt19937 random_{1};
  Shape axes_ = {Index::axis("row", kRows), Index::axis("column", kColumns), Index::axis("p", kRows* kColumns * 4)};
};

TEST(SizedIndex, SimplificationsAndProofsAreSound) {
  Drawer drawer;
  int proofs = 0;
  for (int n = 0; n < 1500; ++n) {
    const Drawn drawn = drawer.any(2 + n % 4);
    const Drawn fact = drawer.any(2);
    const bool proved = never_negative(drawn.index - fact.index, less(0, fact.index));
    proofs += proved ? 1 : 0;
    for (int tries = 0; tries < 12; ++tries) {
      const auto at = drawer.point();
      ASSERT_EQ(drawn.index.evaluate([&](const std::string& name) { return at.at(name); }), drawn.value(at))
          << drawn.index.text();
      ASSERT_FALSE(proved && fact.value(at) > 0 && drawn.value(at) < fact.value(at))
          << drawn.index.text() << " >= " << fact.index.text();
    }
  }
  EXPECT_GT(proofs, 75);
}

}  // namespace
}  // namespace warpsmith
