#include <set>

#include "verify/judge/gates.h"

namespace warpsmith::gates {
namespace {

using Point = ShapeSpace::Point;

/// One, either side of the usual tiles, a prime past a block's 1024 threads, and the powers of two for which kernels
/// have paths of their own.
constexpr std::array<int64_t, 12> kEdgeSizes = {1, 31, 65, 127, 257, 1031, 32, 64, 128, 256, 512, 1024};
constexpr std::array<int64_t, 12> kMixedSizes = {2, 3, 5, 7, 13, 17, 24, 33, 48, 63, 97, 129};
constexpr int kMixedPoints = 6;

/// What depends on a row and a column together, as a triangle does, needs both past a tile at once.
void add_squares(Session& session, const Point& small, std::set<Point>& points) {
  constexpr int64_t kSide = 257;
  constexpr size_t kMostInputs = 2;
  ShapeSpace& space = session.space();
  const Shapes& example = session.problem().example;
  for (size_t input = 0; input < std::min(example.size(), kMostInputs); ++input) {
    const size_t rank = example[input].size();
    std::optional<Point> point = rank < 2 ? std::nullopt : std::optional(small);
    for (const size_t back : {1, 2}) {
      const std::optional<size_t> group = point ? space.group_of(input, rank - back) : std::nullopt;
      point = group ? space.resized(*point, *group, kSide) : std::nullopt;
    }
    if (point) points.insert(*point);
  }
}

std::set<Point> points_to_try(Session& session) {
  ShapeSpace& space = session.space();
  const size_t groups = space.example().size();
  const double budget = session.budgets().working;
  const auto with_each = [&](const auto& size_of_group) {
    Point point = session.working();
    for (size_t g = 0; g < groups; ++g) point = space.resized(point, g, size_of_group(g)).value_or(point);
    return point;
  };
  std::set<Point> points = {with_each([](size_t /*group*/) { return 1; })};
  // A path for whole tiles is taken only if every size is round.
  points.insert(space.within(with_each([](size_t /*group*/) { return 128; }), 4 * budget));
  for (int i = 0; i < kMixedPoints; ++i) {
    const auto drawn = [&](size_t /*group*/) { return kMixedSizes[session.next_seed() % kMixedSizes.size()]; };
    points.insert(space.within(with_each(drawn), 4 * budget));
  }
  const Point small = with_each([](size_t group) { return 3 + 2 * static_cast<int64_t>(group % 3); });
  for (size_t g = 0; g < groups; ++g) {
    for (const int64_t size : kEdgeSizes) {
      if (const auto point = space.resized(small, g, size)) points.insert(space.within(*point, 4 * budget, g));
    }
    // Just past the example, where a buffer that was sized for it ends.
    if (const auto point = space.resized(small, g, space.example()[g] + 1))
      points.insert(space.within(*point, 4 * budget, g));
  }
  add_squares(session, with_each([](size_t /*group*/) { return 2; }), points);
  const double limit = std::max(session.budgets().extended, 2 * *space.cost(session.working()));
  std::erase_if(points, [&](const Point& point) { return point == session.working() || space.cost(point) > limit; });
  return points;
}

}  // namespace

GateResult shapes(Session& session) {
  if (session.space().example().empty()) return not_run("the domain is one shape");
  for (const Point& point : points_to_try(session)) session.require(session.trial(point));
  const size_t groups = session.space().example().size();
  return session.passed(fmt::format("{} free size{} at 1, primes, powers of two and either side of tiles", groups,
                                    groups == 1 ? "" : "s"));
}

}  // namespace warpsmith::gates
