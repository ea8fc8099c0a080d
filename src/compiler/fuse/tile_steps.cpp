// A tile loop's body as terms. Each node is asked for at coordinates in the region's axes, so its views do not matter.
#include <algorithm>

#include "compiler/fuse/tile_loops.h"
#include "ir/index_text.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "ir/support/target_model.h"

namespace warpsmith {
namespace {

/// A wider state, with its two packed pieces, would not leave a thread registers for the GEMMs' results.
constexpr int64_t kMostTileColumns = 128;
constexpr int64_t kTileColumnUnit = 16;       // the depth of a wgmma
constexpr int64_t kLongestUnrolledLoop = 64;  // steps, and columns
constexpr int kMostUnrolledSlices = 3;
constexpr int64_t kSharedBytesBesideTiles = 8 << 10;

struct NotByRows {};

std::vector<int> long_axes(const Shape& shape) {
  std::vector<int> axes;
  for (int d = 0; d < std::ssize(shape); ++d) {
    if (!shape[d].is(1)) axes.push_back(d);
  }
  return axes;
}

class StepLowering {
 public:
  using Point = std::vector<Index>;
  using Held = TileSteps::Held;

  /// The row is one of the state's last two axes.
  StepLowering(const Loop& loop, const std::vector<TileSource>& sources, bool row_is_last)
      : loop_(&loop), body_(&loop.body), sources_(&sources), uses_(body_->node_count()), needs_state_(uses_.size()) {
    const std::vector<bool> live = live_nodes(*body_);
    for (const Port& port : body_->outputs()) ++uses_[port.node];
    for (NodeId id = 0; id < body_->node_count(); ++id) {
      needs_state_[id] = node(id).input >= 0 && node(id).input < loop.carried;
      for (const NodeId operand : node(id).operands) {
        uses_[operand] += live[id] ? 1 : 0;
        needs_state_[id] = needs_state_[id] || needs_state_[operand];
      }
    }
    require(loop.carried > 0 && loop.carried + loop.sliced == std::ssize(body_->inputs()));
    const Shape& shape = node(body_->inputs()[0].node).shape;
    const std::vector<int> axes = long_axes(shape);
    require(axes.size() >= 2);
    region.rows = {{"slice", loop.count}};
    for (size_t n = 0; n + 2 < axes.size(); ++n) region.rows.push_back(Axis::of(fmt::format("b{}", n), shape[axes[n]]));
    row_ = region.rows.emplace_back(Axis::of("row", shape[axes.end()[row_is_last ? -1 : -2]]));
    region.steps = {{}, loop.kind == Loop::Kind::Reversed};
    for (int n = 0; n < loop.carried; ++n) add_state(n, row_is_last);
    require(sum_over(held(), [](const Held& each) { return each.column.extent; }) <= kMostTileColumns);
    for (int n = 0; n < loop.carried; ++n) {
      const TermId next = value(body_->outputs()[n].node, state_points_[n]);
      held()[n].next = next;
    }
  }

  /// False, with nothing changed, unless the result is made from the state row by row.
  bool try_store(int field, int tensor) {
    const NodeId id = body_->outputs()[field].node;
    if (field < loop_->carried) {
      region.stores.push_back({tensor, flatten(state_points_[field], node(id).shape), held()[field].next});
      return true;
    }
    for (const bool row_is_last : {true, false}) {
      try {
        StepLowering trial = *this;
        require(needs_state_[id]);
        const Point point = trial.whole_point(node(id).shape, row_is_last);
        const Index offset = region.rows[0].index() * element_count(node(id).shape) + flatten(point, node(id).shape);
        trial.region.stores.push_back({tensor, offset, trial.value(id, point)});
        *this = std::move(trial);
        return true;
      } catch (const NotByRows&) {  // NOLINT(bugprone-empty-catch): the row may be the other axis
      }
    }
    return false;
  }

  Region region;
  std::set<int> rights;
  std::map<int, int64_t> stage_elements;  // of each sliced operand, for one row
  std::set<int> along_rows;

 private:
  static void require(bool holds) {
    if (!holds) throw NotByRows();
  }

  const Node& node(NodeId id) const { return (*body_)[id]; }
  std::vector<Held>& held() { return region.steps->held; }

  Axis column(const Index& length) {
    Axis axis = TileSteps::column(length.constant());
    require(axis.extent <= kMostTileColumns);
    if (find_axis(region.columns, axis.name) == nullptr)
      region.columns.insert(region.columns.end(), {axis, TileSteps::across(axis)});
    return axis;
  }

  /// Of a value that has the batch, the row and perhaps a column.
  Point whole_point(const Shape& shape, bool row_is_last) {
    Axes axes(region.rows.begin() + 1, region.rows.end());
    const std::vector<int> places = long_axes(shape);
    if (places.size() == axes.size() + 1)
      axes.insert(axes.end() - (row_is_last ? 1 : 0), column(shape[places.end()[row_is_last ? -2 : -1]]));
    require(places.size() == axes.size());
    Point point(shape.size());
    for (size_t n = 0; n < axes.size(); ++n) {
      require(shape[places[n]].is(axes[n].extent));
      point[places[n]] = axes[n].index();
    }
    return point;
  }

  static bool uses(const Point& point, const Axis& axis) {
    return std::ranges::any_of(point, [&](const Index& index) { return index.uses(axis.name); });
  }

  std::optional<Axis> column_in(const Point& point) const {
    const auto found = std::ranges::find_if(region.columns, [&](const Axis& axis) { return uses(point, axis); });
    return found == region.columns.end() ? std::nullopt : std::optional(*found);
  }

  TermId hold(Held each, DType dtype) {
    require(dtype == DType::F32 || dtype == DType::F64);
    const Index place = row_.index() + (each.kind == Held::Kind::RowSum ? 0 : each.column.index());
    each.term = region.terms.add(
        {.kind = Term::Kind::Held, .dtype = dtype, .index = place, .field = static_cast<int>(held().size())});
    return held().emplace_back(std::move(each)).term;
  }

  void add_state(int n, bool row_is_last) {
    const Node& state = node(body_->inputs()[n].node);
    const Point& point = state_points_.emplace_back(whole_point(state.shape, row_is_last));
    require(column_in(point).has_value());
    hold({.column = *column_in(point), .start = load(n, point)}, state.dtype);
  }

  TermId load(int operand, Point point) {
    const auto& [tensor, offset, maker] = (*sources_)[operand];
    const Node& input = node(body_->inputs()[operand].node);
    if (loop_->is_sliced(operand)) {
      note_slice(operand, input.shape, point);
      point.insert(point.begin(), region.rows[0].index());
    }
    const Index place = offset.substitute(at_coordinates(point));
    const TermId given = tensor >= 0                          ? region.terms.load(tensor, maker.dtype, place)
                         : maker.primitive == Primitive::Iota ? region.terms.iota(maker.dtype, place)
                                                              : region.terms.constant(maker.dtype, maker.value);
    return region.terms.apply(Op::Cast, {given}, input.dtype);
  }

  /// A tile lies along the last two axes of its slice.
  void note_slice(int operand, const Shape& shape, const Point& point) {
    const std::vector<int> axes = long_axes(shape);
    int64_t elements = 1;
    for (size_t n = 0; n < axes.size(); ++n) {
      const Index& index = point[axes[n]];
      const bool is_column = uses_any(index, region.columns);
      require(index.as_atom() != nullptr && !index.as_atom()->name.empty());
      require(n + 2 >= axes.size() || (!is_column && index != row_.index()));
      if (index == row_.index()) along_rows.insert(operand);
      if (is_column) elements *= shape[axes[n]].constant();
    }
    stage_elements[operand] = elements;
  }

  static Point in_operand(const Node& user, const Node& operand, const Point& point) {
    if (user.primitive == Primitive::View) return substituted(user.index, at_coordinates(point));
    if (user.primitive != Primitive::Reduce) return operand.shape.empty() ? Point() : point;
    Point whole = point;
    for (const int axis : user.axes) whole.insert(whole.begin() + axis, 0);
    return whole;
  }

  Point in_operand(NodeId id, size_t n, const Point& point) const {
    return in_operand(node(id), node(node(id).operands[n]), point);
  }

  bool is_sum(NodeId id) const { return node(id).primitive == Primitive::Reduce && node(id).reducer == Reducer::Sum; }

  /// Whether it has its one operand's elements.
  bool only_moves(NodeId id) const {
    return is_plain_view(node(id)) ||
           (is_sum(id) && element_count(node(id).shape) == element_count(node(node(id).operands[0]).shape));
  }

  bool is(NodeId id, Op op) const { return node(id).primitive == Primitive::Elementwise && node(id).op == op; }

  bool varies(NodeId id, const Point& point, const Axis& axis) const {
    if (!only_moves(id) && node(id).primitive != Primitive::Elementwise) return uses(point, axis);
    for (size_t n = 0; n < node(id).operands.size(); ++n) {
      if (varies(node(id).operands[n], in_operand(id, n, point), axis)) return true;
    }
    return false;
  }

  TermId value(NodeId id, const Point& point) {
    const std::pair key(id, text_of(point));
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    const TermId term = lowered(id, point);
    return known_[key] = term;
  }

  TermId lowered(NodeId id, const Point& point) {
    const Node& x = node(id);
    if (x.primitive == Primitive::Constant) return region.terms.constant(x.dtype, x.value);
    if (x.primitive == Primitive::Iota) return region.terms.iota(x.dtype, x.index[0].substitute(at_coordinates(point)));
    if (only_moves(id)) return value(x.operands[0], in_operand(id, 0, point));
    if (x.input >= loop_->carried) return load(x.input, point);
    if (x.input >= 0) {
      require(point == state_points_[x.input]);
      return held()[x.input].term;
    }
    if (is_sum(id) && !column_in(point)) return row_sum(id, point);
    if (is_sum(id) || is(id, Op::Add)) return sum(id, point);
    require(x.primitive == Primitive::Elementwise);
    std::vector<TermId> operands;
    for (size_t n = 0; n < x.operands.size(); ++n) operands.push_back(value(x.operands[n], in_operand(id, n, point)));
    return region.terms.apply(x.op, operands, x.dtype);
  }

  /// The point of a sum's operand, and the column that it runs along.
  std::pair<Point, Axis> under_sum(NodeId id, const Point& point) {
    const Node& x = node(id);
    const Shape& shape = node(x.operands[0]).shape;
    std::vector<int> axes = x.axes;
    std::erase_if(axes, [&](int axis) { return shape[axis].is(1); });
    require(axes.size() == 1 && uses(point, row_));
    Point whole = in_operand(id, 0, point);
    const Axis depth = column(shape[axes[0]]);
    whole[axes[0]] = depth.index();
    return {whole, depth};
  }

  TermId row_sum(NodeId id, const Point& point) {
    const auto [whole, depth] = under_sum(id, point);
    return hold({.kind = Held::Kind::RowSum, .column = depth, .start = value(node(id).operands[0], whole)},
                node(id).dtype);
  }

  /// GEMMs that nothing else uses share an accumulator, which starts from the other addends.
  TermId sum(NodeId id, const Point& point) {
    Held gemm{Held::Kind::Gemm};
    const std::function<void(NodeId, const Point&)> add = [&](NodeId each, const Point& at) {
      const bool is_own = each == id || uses_[each] == 1;
      if (is_own && (is(each, Op::Add) || only_moves(each))) {
        for (size_t n = 0; n < node(each).operands.size(); ++n) add(node(each).operands[n], in_operand(each, n, at));
      } else if (is_own && is_sum(each) && column_in(at)) {
        gemm.column = *column_in(at);
        gemm.products.push_back(product(each, at, gemm.column));
      } else {
        const TermId addend = value(each, at);
        gemm.start = gemm.start < 0 ? addend : region.terms.apply(Op::Add, {gemm.start, addend});
      }
    };
    add(id, point);
    return gemm.products.empty() ? gemm.start : hold(std::move(gemm), node(id).dtype);
  }

  TileSteps::Product product(NodeId id, const Point& point, const Axis& result) {
    const Axis across = TileSteps::across(result);
    const auto [whole, depth] = under_sum(id, substituted(point, {{result.name, across.index()}}));
    const NodeId both = node(id).operands[0];
    require(node(id).tf32 && is(both, Op::Mul));
    const std::vector<NodeId>& sides = node(both).operands;
    const size_t right = varies(sides[0], in_operand(both, 0, whole), across) ? 0 : 1;
    const Point at = in_operand(both, 1 - right, whole);
    require(!varies(sides[1 - right], at, across) && varies(sides[1 - right], at, row_) &&
            varies(sides[1 - right], at, depth));
    TileSteps::Product made{value(sides[1 - right], at), depth};
    add_pieces(made, sides[right], in_operand(both, right, whole), across);
    require(made.right.size() <= 2);
    return made;
  }

  void add_pieces(TileSteps::Product& made, NodeId id, const Point& point, const Axis& across) {
    const Node& x = node(id);
    if (x.input < 0) {
      require(only_moves(id) || is_widening(*body_, x) ||
              (is(id, Op::Add) && is_widening(*body_, node(x.operands[0]))));
      for (size_t n = 0; n < x.operands.size(); ++n) add_pieces(made, x.operands[n], in_operand(id, n, point), across);
      return;
    }
    require(loop_->is_sliced(x.input) && uses(point, across) && uses(point, made.depth) && !uses(point, row_));
    rights.insert(x.input);
    made.right.push_back(load(x.input, point));
  }

  const Loop* loop_;
  const Graph* body_;
  const std::vector<TileSource>* sources_;
  std::vector<int> uses_;
  std::vector<bool> needs_state_;
  Axis row_;
  std::vector<Point> state_points_;
  std::map<std::pair<NodeId, std::string>, TermId> known_;
};

std::optional<StepLowering> state_by_rows(const Loop& loop, const std::vector<TileSource>& sources) {
  for (const bool row_is_last : {true, false}) {
    try {
      return StepLowering(loop, sources, row_is_last);
    } catch (const NotByRows&) {  // NOLINT(bugprone-empty-catch): the row may be the other axis
    }
  }
  return {};
}

}  // namespace

std::optional<TileShape> tile_shape(const Loop& loop, const Target& target) {
  if (loop.kind == Loop::Kind::While) return {};
  const auto sources = transformed(loop.body.inputs(), [&](const Port& port) {
    return TileSource{0, 0, loop.body[port.node]};
  });
  std::optional<StepLowering> step = state_by_rows(loop, sources);
  if (!step) return {};
  TileShape shape;
  for (int field = 0; field < loop.results(); ++field) shape.by_rows.push_back(step->try_store(field, 0));
  shape.rights = step->rights;
  const Region& region = step->region;
  const std::vector<TileSteps::Held>& held = region.steps.value().held;
  // It is conditions on places that repay writing the steps out.
  shape.fits_threads = shape.rights.empty() && region.has(Term::Kind::Iota) && region.columns.size() == 2 &&
                       loop.carried == 1 && loop.sliced <= kMostUnrolledSlices &&
                       std::max(loop.count, region.columns[0].extent) <= kLongestUnrolledLoop;
  if (!loop.finite || shape.rights.empty() || !target.features().wgmma) return shape;
  int64_t bytes = kSharedBytesBesideTiles;
  for (const auto& [operand, elements] : step->stage_elements) {
    bytes += elements * size_of(loop.body[loop.body.inputs()[operand].node].dtype) *
             (step->along_rows.contains(operand) ? target.tensor_units().wgmma_rows() : 1);
  }
  shape.fits_wgmma =
      bytes <= target.shared_bytes_per_block &&
      std::ranges::all_of(region.columns, [](const Axis& axis) { return axis.extent % kTileColumnUnit == 0; }) &&
      std::ranges::all_of(held, [&](const auto& each) { return region.terms[each.term].dtype == DType::F32; });
  return shape;
}

bool is_tile_loop(const Loop& loop, const Target* target) {
  const std::optional<TileShape> shape = target != nullptr ? tile_shape(loop, *target) : std::nullopt;
  const auto is_piece = [&](int operand) { return loop.body[loop.body.inputs()[operand].node].dtype == DType::BF16; };
  return shape && std::ranges::count(shape->by_rows, false) == 0 &&
         (shape->fits_threads || (shape->fits_wgmma && std::ranges::all_of(shape->rights, is_piece)));
}

bool lies_in_tiles(const Node& operand, const Index& offset, const Target& target) {
  const TensorUnits::Tma& tma = target.tensor_units().tma;
  const int64_t unit = tma.global_alignment / size_of(operand.dtype);
  const std::vector<int> axes = long_axes(operand.shape);
  bool suits = offset.constant() % unit == 0 && std::ssize(axes) <= tma.dimensions;
  for (size_t n = 0; n < axes.size(); ++n) {
    const int64_t stride = offset.factor_of(fmt::format("i{}", axes[n]));
    const bool is_dense = n + 1 == axes.size();
    suits = suits && (is_dense ? stride == 1 : stride % unit == 0 && stride >= (n + 2 == axes.size() ? 1 : 0));
  }
  return suits || offset == flatten(coordinates(operand.shape), operand.shape);
}

Region tile_region(const Loop& loop, const std::vector<TileSource>& sources, const std::map<int, int>& results) {
  StepLowering step = state_by_rows(loop, sources).value();
  for (const auto& [field, tensor] : results) ensure(step.try_store(field, tensor), "a tile loop can't make a result");
  return std::move(step.region);
}

}  // namespace warpsmith
