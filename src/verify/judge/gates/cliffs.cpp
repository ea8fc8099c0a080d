#include <algorithm>

#include "ir/support/text.h"
#include "verify/judge/gates.h"

namespace warpsmith::gates {
namespace {

using Point = ShapeSpace::Point;

/// A grid has 65,535 blocks along y and z, and a block's shared memory holds fewer floats.
constexpr int64_t kLongestAxis = 1 << 16;
constexpr int64_t kShortestCliff = 1 << 11;
/// Elements that 65,535 blocks can't reach with a thread for each: blocks of 256, and of any size.
constexpr int64_t kPastCommonGrids = int64_t{17} << 20;
constexpr int64_t kPastAnyGrid = int64_t{129} << 20;
constexpr int64_t kPastInt32 = (int64_t{1} << 31) + (1 << 20);

/// `tiny` with one group just past the largest power of two that is affordable, or else at it.
std::optional<Point> stretched(Session& session, const Point& tiny, size_t group, int64_t longest) {
  const double budget = (session.device().is_cuda() ? 4 : 1) * session.budgets().extended;
  for (int64_t size = longest; size >= kShortestCliff; size /= 2) {
    Point point = tiny;
    point[group] = size;
    std::optional<Point> found = session.space().resized(tiny, group, size + 1);
    if (!found && session.space().cost(point)) found = point;
    if (found && session.space().cost(*found) <= budget) return found;
  }
  return std::nullopt;
}

int64_t most_elements(const Instance& instance) {
  int64_t most = 0;
  for (const auto* specs : {&instance.signature.inputs, &instance.signature.outputs}) {
    for (const TensorSpec& spec : *specs) most = std::max(most, spec.numel());
  }
  return most;
}

/// The working point with the first axis of the first input so long that a tensor has about `elements`.
std::optional<Point> with_many_rows(Session& session, int64_t elements) {
  ShapeSpace& space = session.space();
  const std::optional<size_t> group = space.group_of(0, 0);
  if (!group) return std::nullopt;
  const Point small =
      space.within(space.resized(session.working(), *group, 1).value_or(session.working()), 0x1p11, group);
  const std::optional<Point> some = space.resized(small, *group, 1024);
  if (!some) return std::nullopt;
  const int64_t each = std::max<int64_t>(most_elements(session.instance_at(*some)) / (*some)[*group], 1);
  const std::optional<Point> point = space.resized(small, *group, ceil_div(elements, each));
  const int64_t reached = point ? most_elements(session.instance_at(*point)) : 0;
  return elements <= reached && reached <= 2 * elements ? point : std::nullopt;
}

/// Whether a sample of blocks, or on a GPU all of them, are right at this many elements. A launch that is refused
/// there misleads nobody, and only bounds the domain.
bool holds_at(Session& session, int64_t elements, bool sampled) {
  const std::optional<Point> point = with_many_rows(session, elements);
  const std::optional<Trial> trial = !point    ? std::nullopt
                                     : sampled ? session.sampled_trial(*point)
                                               : session.trial(*point);
  if (!trial || (!sampled && session.space().cost(*point) > 16 * session.budgets().extended)) return false;
  const Observation seen = session.run(*trial, {.needs_wide_sizes = elements > INT32_MAX});
  if (seen.raised()) return false;
  session.count(*trial, seen);
  return !seen.skipped;
}

}  // namespace

/// Each size in turn goes past the limits of a block, of shared memory and of a grid, while the others are small.
GateResult cliffs(Session& session) {
  ShapeSpace& space = session.space();
  if (space.example().empty()) return not_run("the domain is one shape");
  const Point tiny = space.within(session.working(), 0);
  std::vector<int64_t> reached;
  for (size_t g = 0; g < tiny.size(); ++g) {
    const std::optional<Point> far = stretched(session, tiny, g, kLongestAxis);
    if (!far) continue;
    reached.push_back((*far)[g]);
    // A kernel may have another path for each range of sizes.
    if (const std::optional<Point> near = stretched(session, tiny, g, (*far)[g] / 16))
      session.require(session.trial(*near));
    const std::optional<Trial> sampled = session.device().simulated() ? session.sampled_trial(*far) : std::nullopt;
    if (!sampled || sampled->whole == sampled->shapes || session.require(*sampled).skipped)
      session.require(session.trial(*far));
  }
  std::string tried = reached.empty() ? "" : fmt::format("one size at a time, up to ({})", join(reached));
  if (session.backward) return session.passed(tried);

  int64_t elements = 0;
  if (holds_at(session, kPastInt32, true)) {
    elements = kPastInt32;
  } else if (holds_at(session, kPastAnyGrid, true)) {
    elements = kPastAnyGrid;
  } else if (session.device().is_cuda() && holds_at(session, kPastCommonGrids, false)) {
    elements = kPastCommonGrids;
  }
  if (elements > 0) tried += fmt::format("{}tensors of {} elements", tried.empty() ? "" : "; ", elements);
  if (elements < kPastInt32 && most_elements(session.instance_at(space.example())) <= INT32_MAX)
    session.verdict().domain += ", with fewer than 2^31 elements in a tensor";
  return session.passed(tried);
}

}  // namespace warpsmith::gates
