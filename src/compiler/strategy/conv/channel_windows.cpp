// Reductions over a window that slides across dense channels, as in channels-last pooling, depthwise convolution and
// its gradients. A thread takes a few channels, a run of results and a row of the window, and loads each line under
// them once. A block takes several rows of results, which find each other's lines in L1.
#include <algorithm>

#include "compiler/strategy/accesses.h"
#include "compiler/strategy/tiling.h"
#include "ir/reducer_state.h"

namespace warpsmith::strategy {
namespace {

constexpr int64_t kLongestWindowRun = 16;  // of results or of taps, all of which are unrolled
constexpr int64_t kLeastLinePitch = 8;     // nearer lines are a sliding window's
constexpr int64_t kMostHeldValues = 144;

/// A row axis and a column axis that step over the same lines of one load.
struct Overlap {
  Axis row;
  Axis column;
  int64_t row_pitch;
  int64_t column_pitch;
};

std::optional<Overlap> find_overlap(const Region& region, const Axis& channel) {
  std::optional<Overlap> best;
  for (const Access& access : accesses_of(region)) {
    if (access.stores || access.offset.factor_of(channel.name) != 1) continue;
    for (const Axis& row : region.rows) {
      for (const Axis& column : region.columns) {
        const Overlap each{row, column, access.offset.factor_of(row.name), access.offset.factor_of(column.name)};
        const bool row_is_near = each.row_pitch < std::abs(each.column_pitch);
        const int64_t near = std::min(each.row_pitch, std::abs(each.column_pitch));
        const int64_t far = std::max(each.row_pitch, std::abs(each.column_pitch));
        if (near < kLeastLinePitch || far % near != 0 || far / near >= (row_is_near ? row : column).extent) continue;
        if (!best || each.row_pitch < best->row_pitch) best = each;
      }
    }
    if (best) break;
  }
  return best;
}

bool depends_on_order(const Region& region) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].reduces_columns() && finds_index(region.terms[id].reducer)) return true;
  }
  return false;
}

/// The whole of a short axis; or else the runs that divide it, and failing those one that leaves a guard.
std::vector<int64_t> runs_along(const Axis& axis) {
  if (!axis.sized && axis.extent <= kLongestWindowRun / 2) return {axis.extent};
  std::vector<int64_t> runs;
  for (int64_t run = kLongestWindowRun; run >= 3; --run) {
    if (divisible(axis.length(), run) && (runs.empty() || 3 * run <= 2 * runs.back())) runs.push_back(run);
  }
  return runs;
}

class ChannelWindows {
 public:
  ChannelWindows(const Region& region, const Overlap& overlap, const Context& context, Plans& plans)
      : region_(region), overlap_(overlap), context_(context), plans_(plans), order_(in_memory_order(region)) {}

  void offer_all() {
    std::vector<int64_t> results = runs_along(overlap_.row);
    if (results.empty()) results = {std::min(overlap_.row.extent, kLongestWindowRun / 2)};
    // Along a whole row, it is known which lines are padding.
    if (!overlap_.row.sized && overlap_.row.extent > kLongestWindowRun) results.push_back(overlap_.row.extent);
    const int64_t widest = dividing_vector(channel_.length(), vector_length(accesses_of(region_), context_.target));
    for (const int64_t run : results) {
      for (const int64_t taps : runs_along(overlap_.column)) {
        for (int64_t vector = widest; vector >= std::max<int64_t>(widest / 4, 1); vector /= 2) {
          if (2 * (run + taps) * vector <= kMostHeldValues && run * taps * vector <= kMostUnrolledTerms / 8)
            offer_tile(run, taps, vector);
        }
      }
    }
  }

 private:
  /// Cuts `inner` elements off an axis, if that divides it, and leaves the rest ahead of the rows of results.
  Axis cut(const Axis& axis, int64_t inner, Axes& rows, Bindings& values) const {
    std::erase(rows, axis);
    if (axis.sized || axis.extent == inner || axis.extent % inner != 0) return axis;
    const Axes parts = {{axis.name + "_outer", axis.extent / inner}, {axis.name, inner}};
    rows.insert(rows.end() - (rows.empty() ? 0 : 1), parts[0]);
    values[axis.name] = position_in(parts);
    return parts[1];
  }

  void offer_tile(int64_t run, int64_t taps, int64_t vector) {
    Tiling tiling = order_;
    Bindings values;
    // The taps of a data gradient run against the results.
    if (overlap_.column_pitch < 0)
      values[overlap_.column.name] = overlap_.column.length() - 1 - overlap_.column.index();
    std::erase(tiling.rows, overlap_.row);
    const int64_t line = context_.target.memories().line_bytes / accesses_of(region_)[0].element_bytes;
    const Axis channel = cut(channel_, channel_.extent % line == 0 ? line : line / 2, tiling.rows, values);
    tiling.side = cut(overlap_.row, run, tiling.rows, values);
    tiling.rows.push_back(channel);
    std::erase(tiling.columns, overlap_.column);
    tiling.columns.push_back(overlap_.column);
    tiling.row_vector = vector;
    tiling.side_vector = run;
    tiling.column_vector = taps;
    const Region region = rebound(region_, tiling.rows + Axes{tiling.side}, tiling.columns, values);
    for (const int64_t threads : {kSmallBlock, kLargeBlock}) {
      tiling.row_threads = threads;
      offer(tiled_plan(region, tiling, context_), context_, plans_);
    }
    // A small window's loads are all in flight together.
    const int64_t lines = volume(tiling.columns) / taps;
    if (lines == 1 || (run + taps) * vector * lines > kMostHeldValues) return;
    tiling.row_threads = kSmallBlock;
    tiling.column_unroll = lines;
    if (length_of(tiling.columns).is_constant()) offer(tiled_plan(region, tiling, context_), context_, plans_);
  }

  const Region& region_;
  Overlap overlap_;
  const Context& context_;
  Plans& plans_;
  Tiling order_;
  Axis channel_ = order_.rows.back();
};

}  // namespace

void offer_channel_windows(const Region& region, const Context& context, Plans& plans) {
  if (region.columns.empty() || region.rows.size() < 2 || region.has(Term::Kind::Scan) || has_gemm(region)) return;
  const std::optional<Overlap> overlap = find_overlap(region, in_memory_order(region).rows.back());
  if (overlap && (overlap->column_pitch > 0 || !depends_on_order(region)))
    ChannelWindows(region, *overlap, context, plans).offer_all();
}

}  // namespace warpsmith::strategy
